/* Commands that operate on registered apps and need no config. */
#include <limits.h>
#include <string.h>

#include "supervisor/base/terminal.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/worker_replacement.h"
#include "supervisor/client/format.h"

static bool is_name_in_list(const char *name, const char *list)
{
    for (const char *cursor = list; *cursor; cursor += strspn(cursor, ", ")) {
        size_t length = strcspn(cursor, ", ");
        if (length == strlen(name) && strncmp(cursor, name, length) == 0)
            return true;
        cursor += length;
    }
    return strcmp(name, list) == 0;
}

static int stop_or_delete_apps(struct selection *selection, const struct invocation *invocation,
                               const char *request_name, const char *success_message, struct error *err)
{
    if (selection_open(selection, BRIEF_REPORT, invocation->argv, invocation->argc, err) < 0)
        return -err->code;
    const char *only = invocation_get_flag(invocation, "only");
    for (size_t i = json_array_size(selection->apps); only && i-- > 0;)
        if (!is_name_in_list(get_text_member(json_array_get(selection->apps, i), "name"), only))
            json_array_remove(selection->apps, i);
    return selection_run_worker_operation(selection, json_pack("{ss}", "do", request_name), success_message,
                                          err);
}

static int run_stop(const struct invocation *invocation, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    return stop_or_delete_apps(&selection, invocation, "stop", "stopped", err);
}

static int run_delete(const struct invocation *invocation, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    int result = stop_or_delete_apps(&selection, invocation, "delete", "deleted", err);
    return result ? result : wait_for_replacements(&selection, err);
}

static const struct command_flag stop_flags[] = {
    { "only", .value_name = "NAMES", .help = "Restrict the selected apps to these names." },
    { "env", .value_name = "NAME" },
    { "watch" },
    { "attach" },
    { "force", 'f' },
    {},
};

const struct command command_stop = {
    .name = "stop",
    .usage = "APP...",
    .help = "Drain and stop apps. They stay registered.",
    .description = "Given the id of one of several workers, it stops only that worker, until the worker is "
                   "restarted or its app is reloaded. `save` does not store that.",
    .min_args = 1,
    .max_args = -1,
    .flags = stop_flags,
    .run = run_stop,
};

const struct command command_delete = {
    .name = "delete",
    .aliases = "del",
    .usage = "APP...",
    .help = "Stop apps and unregister them. Their logs are kept.",
    .description =
        "Given the id of one of several workers, it removes that id and process, and scales the app down by "
        "one. Instance numbers have no gaps, so the highest instance restarts with the freed number. The "
        "command fails if that would change the instance's port or its `increment_var`.",
    .min_args = 1,
    .max_args = -1,
    .flags = stop_flags,
    .run = run_delete,
};

static int parse_count(const char *text, int *count, bool *is_relative, struct error *err)
{
    *is_relative = text[0] == '+' || text[0] == '-';
    const char *digits = text + *is_relative;
    if (*digits && !digits[strspn(digits, "0123456789")]) {
        *count = (int)MAX(MIN(strtoll(text, nullptr, 10), INT_MAX), INT_MIN);
        if (*is_relative || (*count >= 1 && *count <= MAX_WORKERS))
            return 0;
    } else if (strcmp(text, "auto") == 0 || strcmp(text, "max") == 0) {
        struct worker_range range;
        if (parse_workers(text, &range, err) < 0)
            return -err->code;
        *count = range.max;
        return 0;
    }
    return error_set(err, EUSAGE, "'%s' is not a number of workers: give 1 to %d, +N, -N or auto", text,
                     MAX_WORKERS);
}

static int run_scale(const struct invocation *invocation, struct error *err)
{
    int count = 0;
    bool is_relative;
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    if (parse_count(invocation->argv[1], &count, &is_relative, err) < 0 ||
        selection_open(&selection, BRIEF_REPORT, invocation->argv, 1, err) < 0)
        return -err->code;
    char success_message[32];
    snprintf(success_message, sizeof success_message, is_relative ? "scaled by %+d" : "scaled to %d", count);
    return selection_run_operation(
        &selection, json_pack("{ss si sb}", "do", "scale", "count", count, "relative", is_relative),
        success_message, err);
}

const struct command command_scale = {
    .name = "scale",
    .usage = "APP N|+N|-N|auto",
    .help = "Change the number of workers.",
    .description = "Scaling down drains the highest slots, so instance 0 stays.",
    .min_args = 2,
    .max_args = 2,
    .run = run_scale,
};

static int run_app_operation(const struct invocation *invocation, const char *request,
                             const char *success_message, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    if (selection_open(&selection, BRIEF_REPORT, invocation->argv, invocation->argc, err) < 0)
        return -err->code;
    return selection_run_operation(&selection, json_pack("{ss}", "do", request), success_message, err);
}

static int run_reset(const struct invocation *invocation, struct error *err)
{
    return run_app_operation(invocation, "reset", "restart counts are zero", err);
}

const struct command command_reset = {
    .name = "reset",
    .usage = "APP...",
    .help = "Reset the restart counts in reports to zero. Metrics are not reset.",
    .min_args = 1,
    .max_args = -1,
    .run = run_reset,
};

static int run_send_signal(const struct invocation *invocation, struct error *err)
{
    int signal;
    if (parse_signal(invocation->argv[0], &signal, err) < 0)
        return error_set(err, EUSAGE, "%s", err->text);
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    AUTO_JSON json_t *request = json_pack("{ss si}", "do", "signal", "signal", signal);
    AUTO_JSON json_t *count = nullptr;
    if (selection_open(&selection, BRIEF_REPORT, invocation->argv + 1, invocation->argc - 1, err) < 0 ||
        selection_query_workers(&selection, request, &count, err) < 0)
        return -err->code;
    if (json_integer_value(count) == 0)
        return error_set(err, ESRCH, "no selected worker is running");
    terminal_print_progress("Signalled %lld worker%s.", json_integer_value(count),
                            json_integer_value(count) == 1 ? "" : "s");
    return 0;
}

const struct command command_send_signal = {
    .name = "sendSignal",
    .aliases = "signal send-signal",
    .usage = "SIGNAL APP...",
    .help = "Send a signal to each worker.",
    .min_args = 2,
    .max_args = -1,
    .run = run_send_signal,
};

static int run_stack(const struct invocation *invocation, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    const char *diagnostic_type = invocation_get_flag(invocation, "handles") ? "handles" : "stack";
    AUTO_JSON json_t *request = json_pack("{ss ss}", "do", "inquire", "topic", diagnostic_type);
    AUTO_JSON json_t *responses = nullptr;
    if (selection_open(&selection, BRIEF_REPORT, invocation->argv, invocation->argc, err) < 0 ||
        selection_query_workers(&selection, request, &responses, err) < 0)
        return -err->code;
    if (json_array_size(responses) == 0)
        return error_set(err, ESRCH, "no selected worker is running");
    if (invocation_get_flag(invocation, "json")) {
        terminal_print_json(responses);
        return 0;
    }
    size_t i;
    const json_t *response;
    json_array_foreach (responses, i, response) {
        const char *text =
            *get_text_member(response, "text") ? get_text_member(response, "text") : "(no response)";
        terminal_print_styled(stdout, STYLE_BOLD, "%s%s, slot %lld, pid %lld\n", i ? "\n" : "",
                              get_text_member(response, "app"), json_get_integer(response, "slot"),
                              json_get_integer(response, "pid"));
        terminal_printf(stdout, "%s%s", text, text[strlen(text) - 1] == '\n' ? "" : "\n");
    }
    return 0;
}

const struct command command_stack = {
    .name = "stack",
    .usage = "APP...",
    .help = "Show each worker's current stack, even if its loop is blocked.",
    .description = "A Node worker reports its JavaScript stack, and a native worker a backtrace. For a plain "
                   "program, the kernel's process state is shown.",
    .min_args = 1,
    .max_args = -1,
    .flags =
        (const struct command_flag[]){
            { "handles", .help = "List the active handles that keep each worker alive instead." },
            JSON_FLAG,
            {} },
    .run = run_stack,
};
