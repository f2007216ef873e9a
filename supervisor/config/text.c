#include "supervisor/config/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void *exit_if_null(void *pointer)
{
    if (!pointer) {
        fputs("drover: out of memory\n", stderr);
        exit(1);
    }
    return pointer;
}

char *text_copy(const char *text)
{
    return exit_if_null(strdup(text));
}

__attribute__((format(printf, 1, 0))) static char *text_vprintf(const char *format, va_list arguments)
{
    char *text;
    return exit_if_null(vasprintf(&text, format, arguments) < 0 ? nullptr : text);
}

char *text_printf(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = text_vprintf(format, arguments);
    va_end(arguments);
    return text;
}

void text_replace(char **text, char *replacement)
{
    free(*text);
    *text = replacement;
}

char *text_take(struct buffer *buffer)
{
    char *text = exit_if_null(buffer_reserve(buffer, 0) ? buffer->data : nullptr);
    *buffer = (struct buffer){};
    return text;
}

char *text_trim(char *text)
{
    for (char *end = strchr(text, '\0'); end > text && strchr(" \t\n\f\v", end[-1]);)
        *--end = '\0';
    return text + strspn(text, " \t\n\f\v");
}

void string_list_push(struct string_list *list, const char *text)
{
    exit_if_null(string_list_add(list, text) ? list : nullptr);
}

void string_list_pushf(struct string_list *list, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *text = text_vprintf(format, arguments);
    va_end(arguments);
    string_list_push(list, text);
}

void string_list_extend(struct string_list *list, const struct string_list *other, size_t first_index)
{
    for (size_t i = first_index; i < other->count; i++)
        string_list_push(list, other->items[i]);
}

char *json_copy_bytes_member(const json_t *object, const char *key)
{
    AUTO_BUFFER struct buffer bytes = {};
    return json_to_bytes(json_object_get(object, key), &bytes) ? text_take(&bytes) : nullptr;
}
