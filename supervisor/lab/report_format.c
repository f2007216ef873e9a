#include "supervisor/lab/report_format.h"

#include <stdarg.h>

#include "supervisor/base/terminal.h"

struct formatted_value format_microseconds(int64_t us)
{
    if (us >= 1000)
        return format_latency(us);
    return format_value("%dµs", (int)us);
}

struct formatted_value format_nanoseconds(int64_t ns)
{
    if (ns >= 99950)
        return format_microseconds((ns + 500) / 1000);
    return format_value("%.1fµs", (double)ns / 1000);
}

struct formatted_value format_factor(int64_t percent)
{
    return format_value("%.2fx", (double)percent / 100);
}

struct formatted_value format_report_member(const json_t *object, const char *key, value_formatter *format)
{
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? format(json_integer_value(value)) : (struct formatted_value){ "-" };
}

json_t *json_from_optional_count(int64_t value)
{
    return value < 0 ? json_null() : json_integer(value);
}

void lab_print_progress(const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!terminal_is_silent())
        terminal_printf(stderr, "%s", text);
}

void report_add_message(json_t *list, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    json_array_append_new(list, json_from_text(text));
}

void report_describe_load(struct buffer *text, const json_t *load)
{
    buffer_printf(text, "%s %s, ", get_text_member(load, "method"), get_text_member(load, "path"));
    if (json_get_integer(load, "rate"))
        buffer_printf(text, "%d requests a second, ", (int)json_get_integer(load, "rate"));
    if (json_get_bool(load, "keep_alive"))
        buffer_printf(text, "%d keep-alive connections", (int)json_get_integer(load, "connections"));
    else
        buffer_puts(text, "a new connection for each request");
    if (json_get_bool(load, "mixed"))
        buffer_puts(text, " and new ones");
    if (json_get_integer(load, "send_pause_us"))
        buffer_printf(text, ", half of the requests taking %s to send",
                      format_microseconds(json_get_integer(load, "send_pause_us")).text);
}
