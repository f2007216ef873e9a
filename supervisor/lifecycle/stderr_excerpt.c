#include "supervisor/lifecycle/stderr_excerpt.h"

#include <string.h>

constexpr int MAX_LINE_COUNT = 20;

/* Node ends an error that has properties with an unindented brace. */
static bool is_continuation(const char *line)
{
    return strchr(" \t\r\n}", *line) || strncmp(line, "Caused by: ", strlen("Caused by: ")) == 0;
}

/* Digits are ignored, since repeats differ in their timestamps and ids. */
static bool are_lines_similar(const char *first, const char *second)
{
    for (;; first++, second++) {
        first += strspn(first, "0123456789");
        second += strspn(second, "0123456789");
        if (strchr("\n", *first) || *first != *second)
            return strchr("\n", *first) && strchr("\n", *second);
    }
}

static bool has_similar_line(const char *text, const char *line)
{
    for (; *text; text = strchrnul(text, '\n'), text += *text == '\n')
        if (are_lines_similar(text, line))
            return true;
    return false;
}

const char *stderr_find_excerpt(const char *text)
{
    const char *end = strchr(text, '\0'), *excerpt = end;
    int line_count = 0;
    for (const char *line = end; line-- > text;) {
        if (line > text && line[-1] != '\n')
            continue;
        line_count++;
        if (is_continuation(line))
            continue;
        if (excerpt < end && (line_count > MAX_LINE_COUNT || has_similar_line(excerpt, line)))
            break;
        excerpt = line;
    }
    return excerpt < end ? excerpt : text;
}
