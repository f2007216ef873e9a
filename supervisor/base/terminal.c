#include "supervisor/base/terminal.h"

#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>

#include "supervisor/base/utf8.h"

static const char *const sgr_codes[] = {
    [STYLE_BOLD] = "1",   [STYLE_DIM] = "2",     [STYLE_RED] = "31",
    [STYLE_GREEN] = "32", [STYLE_YELLOW] = "33", [STYLE_CYAN] = "36",
};

static bool is_color_disabled, is_silent;

void terminal_escape(struct buffer *out, const char *bytes, size_t size, bool multiline)
{
    size_t written = 0;
    for (size_t offset = 0; offset < size;) {
        uint32_t code_point;
        size_t length = utf8_decode(bytes + offset, size - offset, &code_point);
        if (length &&
            (!utf8_is_control(code_point) || (multiline && (code_point == '\n' || code_point == '\t')))) {
            offset += length;
            continue;
        }
        buffer_append(out, bytes + written, offset - written);
        buffer_printf(out, "\\x%02x", (unsigned char)bytes[offset]);
        written = ++offset;
    }
    buffer_append(out, bytes + written, size - written);
}

static void print_escaped(FILE *stream, enum text_style style, const char *format, va_list arguments)
{
    char *text;
    int length = vasprintf(&text, format, arguments);
    if (length < 0)
        return;
    AUTO_BUFFER struct buffer escaped = {};
    terminal_escape(&escaped, text, (size_t)length, true);
    free(text);
    if (style != STYLE_NONE && terminal_has_color(stream))
        fprintf(stream, "\033[%sm%s\033[0m", sgr_codes[style], buffer_get_text(&escaped));
    else
        fputs(buffer_get_text(&escaped), stream);
}

void terminal_printf(FILE *stream, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_escaped(stream, STYLE_NONE, format, arguments);
    va_end(arguments);
}

void terminal_print_styled(FILE *stream, enum text_style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_escaped(stream, style, format, arguments);
    va_end(arguments);
}

static bool is_terminal(FILE *stream)
{
    static enum { UNKNOWN, NO, YES } cached_results[2];
    size_t stream_index = stream == stderr;
    if (stream != stdout && stream != stderr)
        return false;
    if (cached_results[stream_index] == UNKNOWN)
        cached_results[stream_index] = isatty(fileno(stream)) ? YES : NO;
    return cached_results[stream_index] == YES;
}

bool terminal_has_color(FILE *stream)
{
    if (is_color_disabled || !is_terminal(stream))
        return false;
    const char *no_color = getenv("NO_COLOR"), *term = getenv("TERM");
    return !(no_color && *no_color) && !(term && strcmp(term, "dumb") == 0);
}

void terminal_disable_color(void)
{
    is_color_disabled = true;
}

int terminal_get_width(void)
{
    struct winsize size;
    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

void terminal_print_json(const json_t *json)
{
    /* JSON escapes only C0 control characters, so on a terminal all non-ASCII characters are escaped too. */
    size_t dump_flags = is_terminal(stdout) ? JSON_INDENT(2) | JSON_ENSURE_ASCII : JSON_COMPACT;
    AUTO_FREE char *text = json_dumps(json, dump_flags | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    puts(text ? text : "null");
}

void terminal_print_progress(const char *format, ...)
{
    if (is_silent)
        return;
    va_list arguments;
    va_start(arguments, format);
    print_escaped(stdout, STYLE_NONE, format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
}

void terminal_set_silent(void)
{
    is_silent = true;
}

bool terminal_is_silent(void)
{
    return is_silent;
}
