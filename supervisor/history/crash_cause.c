#include "supervisor/history/crash_cause.h"

#include <ctype.h>
#include <inttypes.h>
#include <regex.h>
#include <signal.h>
#include <string.h>

#include "supervisor/base/hash.h"

/* Stderr may end with an old error that the app handled. A rule therefore applies only to the kind of exit
 * that its message causes. */
enum exit_kind { EXIT_BY_CODE = 1 << 0, EXIT_BY_FAULT = 1 << 1 };

#define LINE "[^\n]*"
#define LINE_START "(^|\n)"
#define INDENTED_LINES "(\n[ \t]" LINE ")*"

/* The first rule whose pattern matches stderr applies. The reason is `prefix`, then the subexpression
 * `message_group`. A group of 0 is none. */
/* clang-format off */
static const struct cause_rule {
    const char *cause, *prefix, *pattern;
    unsigned exit_kinds;
    int message_group, stack_group;
    const char *stack_pattern; /* instead of stack_group: its first match after the message is the stack */
} rules[] = {
    { "heap_exhausted", "V8 heap exhaustion: JavaScript heap out of memory; see --max-old-space-size",
      "JavaScript heap out of memory|Fatal JavaScript out of memory|OOMErrorHandler|FatalProcessOutOfMemory",
      EXIT_BY_FAULT },
    { "missing_directory", "its directory is missing: ",
      LINE_START "drover: enter (" LINE "): No such file or directory\n$", EXIT_BY_CODE, 2 },
    { "spawn_failed", "could not be started: cannot ", LINE_START "drover: (" LINE ")\n$", EXIT_BY_CODE, 2 },
    /* Node prints the source line, carets, the exception, its stack and properties, and its version. The
     * leading .* selects the last carets. */
    { "exception", "uncaught exception: ",
      "^.*\n *\\^+\n\n*([^\n]+)\n(.*\n)?Node\\.js v" LINE "\n$",
      EXIT_BY_CODE, 1, .stack_pattern = "(\n    at " LINE ")+" },
    /* The same, if the tail has lost the carets or the app prints the exception itself. */
    { "exception", "uncaught exception: ",
      LINE_START "([A-Za-z]*Error" LINE ")((\n    at " LINE ")+)" INDENTED_LINES "(\n})?\n*(Node\\.js v" LINE "\n)?$",
      EXIT_BY_CODE, 2, 3 },
    /* Python */
    { "exception", "uncaught exception: ",
      "Traceback \\(most recent call last\\):((\n " LINE ")+)\n([^ \n]" LINE ")\n*$", EXIT_BY_CODE, 3, 1 },
    /* Java */
    { "exception", "uncaught exception: ",
      "Exception in thread \"main\" (" LINE ")((\n\t" LINE "|\nCaused by: " LINE ")*)\n$", EXIT_BY_CODE, 1, 2 },
    /* Go */
    { "panic", "", LINE_START "((panic|fatal error): " LINE ")\n(.*\n)?goroutine [0-9]+ ",
      EXIT_BY_CODE | EXIT_BY_FAULT, 2, .stack_pattern = "\ngoroutine [0-9]+ " LINE "(\n[^\n]+)*" },
    /* Rust */
    { "panic", "", LINE_START "thread " LINE " (panicked at " LINE "\n" LINE ")\n(note: " LINE "\n)?$",
      EXIT_BY_CODE | EXIT_BY_FAULT, 2 },
    /* C and C++ */
    { "abort", "aborted: ",
      LINE_START "(" LINE "Assertion " LINE " failed\\.|terminate called " LINE "(\n  what" LINE ")?)\n$",
      EXIT_BY_FAULT, 2 },
};
/* clang-format on */

constexpr size_t MAX_GROUPS = 10;
constexpr int MAX_MESSAGE_LENGTH = 500;
constexpr int SHELL_SIGNAL_BASE = 128;

static unsigned get_exit_kind(const json_t *record)
{
    json_int_t code = json_get_integer(record, "code");
    json_int_t signal_number = json_get_integer(record, "signal") ?: code - SHELL_SIGNAL_BASE;
    if (signal_number == SIGABRT || signal_number == SIGILL || signal_number == SIGTRAP ||
        signal_number == SIGSEGV)
        return EXIT_BY_FAULT;
    return code > 0 ? EXIT_BY_CODE : 0;
}

static bool match_pattern(const char *pattern, const char *text, regmatch_t groups[MAX_GROUPS])
{
    regex_t regex;
    if (regcomp(&regex, pattern, REG_EXTENDED) != 0)
        return false;
    bool is_match = regexec(&regex, text, MAX_GROUPS, groups, 0) == 0;
    regfree(&regex);
    return is_match;
}

static void append_message(struct buffer *reason, const char *text, regmatch_t match)
{
    for (int i = match.rm_so; i < MIN(match.rm_eo, match.rm_so + MAX_MESSAGE_LENGTH); i++)
        buffer_append(reason, text[i] == '\n' ? " " : text + i, 1);
}

static void append_stack(struct buffer *stack, const char *text, regmatch_t match)
{
    if (match.rm_eo <= match.rm_so)
        return;
    match.rm_so += text[match.rm_so] == '\n';
    /* Node opens the list of an error's properties on the line of its last frame. */
    if (match.rm_eo - match.rm_so >= 2 && memcmp(text + match.rm_eo - 2, " {", 2) == 0)
        match.rm_eo -= 2;
    buffer_append(stack, text + match.rm_so, (size_t)(match.rm_eo - match.rm_so));
}

/* Returns the cause, or nullptr if no rule applies. */
static const char *parse_stderr(const json_t *record, struct buffer *reason, struct buffer *stack)
{
    const char *text = json_get_string(record, "stderr") ?: "";
    regmatch_t groups[MAX_GROUPS];
    for (const struct cause_rule *rule = rules; rule < rules + countof(rules); rule++) {
        if (!(rule->exit_kinds & get_exit_kind(record)) || !match_pattern(rule->pattern, text, groups))
            continue;
        buffer_puts(reason, rule->prefix);
        if (rule->message_group)
            append_message(reason, text, groups[rule->message_group]);
        const char *rest = text + groups[rule->message_group].rm_eo;
        if (rule->stack_group)
            append_stack(stack, text, groups[rule->stack_group]);
        else if (rule->stack_pattern && match_pattern(rule->stack_pattern, rest, groups))
            append_stack(stack, rest, groups[0]);
        return rule->cause;
    }
    return nullptr;
}

/* Uses the primary's description, without its "(pid N) ". */
static const char *describe_exit(const json_t *record, struct buffer *reason)
{
    const char *description = json_get_string(record, "description") ?: "", *end = strstr(description, ") ");
    buffer_puts(reason, strncmp(description, "(pid ", 5) == 0 && end ? end + 2 : description);
    if (json_object_get(record, "signal"))
        return "signal";
    if (json_object_get(record, "code"))
        return "exit";
    return json_object_get(record, "pid") ? "unresponsive" : "spawn_failed";
}

/* Omits the words that contain a digit: ids, addresses, line numbers and release directories. */
static void append_stable_words(struct buffer *signature, const char *text)
{
    while (*text) {
        size_t length = 0;
        bool has_digit = false;
        for (; isalnum((unsigned char)text[length]); length++)
            has_digit |= isdigit((unsigned char)text[length]) != 0;
        if (!has_digit)
            buffer_append(signature, text, MAX(length, 1));
        text += MAX(length, 1);
    }
}

void crash_add_cause(json_t *record)
{
    AUTO_BUFFER struct buffer reason = {};
    AUTO_BUFFER struct buffer stack = {};
    AUTO_BUFFER struct buffer signature = {};
    const char *cause = "oom_killer";
    if (json_get_bool(record, "is_oom"))
        buffer_puts(&reason, "out of memory: the kernel's OOM killer sent SIGKILL");
    else
        cause = parse_stderr(record, &reason, &stack) ?: describe_exit(record, &reason);
    buffer_printf(&signature, "%lld %lld ", json_get_integer(record, "code"),
                  json_get_integer(record, "signal"));
    append_stable_words(&signature, buffer_get_text(&reason));
    append_stable_words(&signature, buffer_get_text(&stack));
    json_object_set_new(record, "cause", json_string(cause));
    json_object_set_new(record, "reason", json_from_text(buffer_get_text(&reason)));
    json_object_set_new(record, "stack", json_from_text(stack.data));
    json_object_set_new(record, "signature",
                        json_sprintf("%016" PRIx64, hash_bytes(HASH_OFFSET_BASIS, buffer_get_text(&signature),
                                                               signature.length)));
}
