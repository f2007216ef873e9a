#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static int format_error(struct error *err, int code, const char *cause, const char *format, va_list arguments)
{
    char text[sizeof err->text];
    size_t length = (size_t)vsnprintf(text, sizeof text, format, arguments);
    if (cause && length < sizeof text)
        snprintf(text + length, sizeof text - length, ": %s", cause);
    memcpy(err->text, text, sizeof text);
    err->code = code > 0 ? code : EIO;
    return -err->code;
}

int error_set(struct error *err, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int result = format_error(err, code, nullptr, format, arguments);
    va_end(arguments);
    return result;
}

int error_sys(struct error *err, const char *format, ...)
{
    int code = errno;
    va_list arguments;
    va_start(arguments, format);
    int result = format_error(err, code, strerror(code), format, arguments);
    va_end(arguments);
    return result;
}

int error_wrap(struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int result = format_error(err, err->code, err->text, format, arguments);
    va_end(arguments);
    return result;
}

int error_no_memory(struct error *err)
{
    return error_set(err, ENOMEM, "out of memory");
}
