#include "supervisor/client/line_filter.h"

#include <locale.h>
#include <string.h>

#include "supervisor/base/log_format.h"
#include "supervisor/config/invocation.h"

/* Replaces \d and \D, which regcomp would read as letters. */
static void expand_digit_classes(const char *pattern, struct buffer *expanded)
{
    const char *bracket = nullptr; /* the start of the enclosing bracket expression */
    for (const char *cursor = pattern; *cursor; cursor++) {
        size_t length = *cursor == '\\' && cursor[1] && (!bracket || cursor[1] == 'd') ? 2 : 1;
        if (length == 2 && cursor[1] == 'd')
            buffer_puts(expanded, bracket ? "0-9" : "[0-9]");
        else if (length == 2 && cursor[1] == 'D')
            buffer_puts(expanded, "[^0-9]");
        else
            buffer_append(expanded, cursor, length);
        if (!bracket && *cursor == '[')
            bracket = cursor + (cursor[1] == '^');
        else if (bracket && *cursor == ']' && cursor > bracket + 1)
            bracket = nullptr;
        cursor += length - 1;
    }
}

int line_filter_init(struct line_filter *filter, const char *pattern, bool ignores_case, struct error *err)
{
    *filter = (struct line_filter){};
    if (!ignores_case && !strpbrk(pattern, "\\.[(){|*+?^$")) {
        filter->substring = pattern;
        return 0;
    }
    /* Matching is several times slower in a multibyte locale, so only a pattern that needs one gets it. */
    for (const char *cursor = pattern; *cursor; cursor++)
        if (*cursor & 0x80)
            setlocale(LC_CTYPE, "C.UTF-8");
    AUTO_BUFFER struct buffer expanded = {};
    expand_digit_classes(pattern, &expanded);
    int result = regcomp(&filter->regex, buffer_get_text(&expanded),
                         REG_EXTENDED | REG_NOSUB | (ignores_case ? REG_ICASE : 0));
    filter->has_regex = result == 0;
    if (result == 0)
        return 0;
    char reason[128];
    regerror(result, &filter->regex, reason, sizeof reason);
    return error_set(err, EUSAGE, "--grep: '%s' is not an extended regular expression: %s", pattern, reason);
}

static bool matches_bytes(const struct line_filter *filter, const char *bytes, size_t size)
{
    if (filter->substring)
        return memmem(bytes, size, filter->substring, strlen(filter->substring));
    if (!filter->has_regex)
        return true;
    /* The sanitizers' regexec requires a terminator even with REG_STARTEND. */
    AUTO_BUFFER struct buffer copy = {};
    buffer_append(&copy, bytes, size);
    return regexec(&filter->regex, buffer_get_text(&copy), 1, &(regmatch_t){ 0, (regoff_t)copy.length },
                   REG_STARTEND) == 0;
}

bool line_filter_matches(const struct line_filter *filter, const char *line, size_t size)
{
    if (matches_bytes(filter, line, size))
        return true;
    if (size == 0 || (line[size - 1] != '\r' && !memchr(line, '\033', size)))
        return false;
    AUTO_BUFFER struct buffer displayed = {};
    format_for_terminal(line, size, &displayed);
    return matches_bytes(filter, buffer_get_text(&displayed), displayed.length);
}

void line_filter_deinit(struct line_filter *filter)
{
    if (filter->has_regex)
        regfree(&filter->regex);
}
