#include "supervisor/metrics/exposition.h"

#include <math.h>
#include <string.h>

static void append_escaped(struct buffer *text, const char *value, const char *special_characters)
{
    for (size_t plain_length; value[plain_length = strcspn(value, special_characters)];
         value += plain_length + 1) {
        buffer_append(text, value, plain_length);
        buffer_append(text, (char[]){ '\\', value[plain_length] == '\n' ? 'n' : value[plain_length] }, 2);
    }
    buffer_puts(text, value);
}

void exposition_append_family(struct buffer *text, const char *name, const char *type, const char *help)
{
    buffer_printf(text, "# HELP %s ", name);
    append_escaped(text, help, "\\\n");
    buffer_printf(text, "\n# TYPE %s %s\n", name, type);
}

void exposition_append_label(struct buffer *text, const char *name, const char *value)
{
    buffer_puts(text, name);
    buffer_puts(text, "=\"");
    append_escaped(text, value, "\\\n\"");
    buffer_puts(text, "\"");
}

/* Most values are integers, and printf would take most of the time of a large scrape. */
static void append_count(struct buffer *text, uint64_t count)
{
    char line[24], *end = line + sizeof line, *cursor = end;
    *--cursor = '\n';
    do
        *--cursor = (char)('0' + count % 10);
    while (count /= 10);
    *--cursor = ' ';
    buffer_append(text, cursor, (size_t)(end - cursor));
}

void exposition_append_value(struct buffer *text, double value)
{
    if (isnan(value))
        buffer_puts(text, " NaN\n");
    else if (isinf(value))
        buffer_puts(text, value > 0 ? " +Inf\n" : " -Inf\n");
    else if (value >= 0 && value < 0x1p63 && value == (double)(uint64_t)value)
        append_count(text, (uint64_t)value);
    else
        buffer_printf(text, " %.15g\n", value);
}
