#include "supervisor/base/log_format.h"

#include <string.h>
#include <syslog.h>

#include "supervisor/base/string_list.h"
#include "supervisor/base/terminal.h"
#include "supervisor/base/utf8.h"

#define JOURNAL_MESSAGE "MESSAGE="

/* Longer tokens come before their prefixes. Those without a conversion are computed. */
static const struct date_token {
    const char *name, *conversion;
} date_tokens[] = {
    { "YYYY", "%Y" }, { "YY", "%y" }, { "MMMM", "%B" }, { "MMM", "%b" }, { "MM", "%m" },     { "M", "%-m" },
    { "DD", "%d" },   { "D", "%-d" }, { "dddd", "%A" }, { "ddd", "%a" }, { "d", "%w" },      { "HH", "%H" },
    { "H", "%-H" },   { "hh", "%I" }, { "h", "%-I" },   { "mm", "%M" },  { "m", "%-M" },     { "ss", "%S" },
    { "s", "%-S" },   { "A", "%p" },  { "a", "%P" },    { "ZZ", "%z" },  { "SSS", nullptr }, { "Z", nullptr },
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
static void append_date_token(const struct date_token *token, const struct tm *time, int milliseconds,
                              struct buffer *output)
{
    char text[32];
    long minutes = labs(time->tm_gmtoff) / 60;
    if (token->conversion)
        buffer_append(output, text, strftime(text, sizeof text, token->conversion, time));
    else if (token->name[0] == 'S')
        buffer_printf(output, "%03d", milliseconds);
    else
        buffer_printf(output, "%c%02ld:%02ld", time->tm_gmtoff < 0 ? '-' : '+', minutes / 60, minutes % 60);
}
#pragma GCC diagnostic pop

static const struct date_token *find_date_token(const char *cursor)
{
    for (size_t i = 0; i < countof(date_tokens); i++)
        if (*cursor == *date_tokens[i].name && text_starts_with(cursor, date_tokens[i].name))
            return &date_tokens[i];
    return nullptr;
}

void format_date(const char *format, int64_t epoch_ms, struct buffer *output)
{
    struct tm time;
    localtime_r(&(time_t){ epoch_ms / 1000 }, &time);
    for (const char *cursor = format; *cursor;) {
        const char *closing_bracket = *cursor == '[' ? strchr(cursor, ']') : nullptr;
        const struct date_token *token = find_date_token(cursor);
        if (closing_bracket) {
            buffer_append(output, cursor + 1, (size_t)(closing_bracket - cursor - 1));
            cursor = closing_bracket + 1;
        } else if (token) {
            append_date_token(token, &time, epoch_ms % 1000, output);
            cursor += strlen(token->name);
        } else {
            buffer_append(output, cursor++, 1);
        }
    }
}

/* Returns the byte length of the first character of `text`, or 0 if it must be escaped or replaced. */
static size_t get_unescaped_length(const char *text, size_t size)
{
    unsigned char byte = (unsigned char)*text;
    if (byte < 0x7f)
        return byte >= ' ' && byte != '"' && byte != '\\';
    uint32_t code_point;
    size_t length = utf8_decode(text, size, &code_point);
    return utf8_is_control(code_point) ? 0 : length;
}

/* With jansson, a line that is itself JSON would take several times as long. */
void format_json_string(const char *text, size_t size, struct buffer *output)
{
    buffer_puts(output, "\"");
    for (const char *cursor = text, *end = text + size; cursor < end; text = cursor) {
        for (size_t length; cursor < end && (length = get_unescaped_length(cursor, (size_t)(end - cursor)));)
            cursor += length;
        buffer_append(output, text, (size_t)(cursor - text));
        if (cursor == end)
            break;
        uint32_t code_point;
        size_t length = utf8_decode(cursor, (size_t)(end - cursor), &code_point);
        if (*cursor == '"' || *cursor == '\\' || *cursor == '\t')
            buffer_append(output, (char[]){ '\\', *cursor == '\t' ? 't' : *cursor }, 2);
        else if (length == 0 || code_point == 0)
            buffer_puts(output, UTF8_REPLACEMENT);
        else
            buffer_printf(output, "\\u%04X", code_point);
        cursor += MAX(length, 1);
    }
    buffer_puts(output, "\"");
}

/* Returns the length of the SGR sequence at the start of `text`, or 0. */
static size_t get_color_sequence_length(const char *text, size_t size)
{
    size_t offset = 2;
    if (size <= offset || text[0] != '\033' || text[1] != '[')
        return 0;
    while (offset < size && text[offset] >= '0' && text[offset] <= ';')
        offset++;
    return offset < size && text[offset] == 'm' ? offset + 1 : 0;
}

void format_for_terminal(const char *text, size_t size, struct buffer *output)
{
    const char *end = text + size - (size > 0 && text[size - 1] == '\r');
    while (text < end) {
        text += get_color_sequence_length(text, (size_t)(end - text));
        const char *next = text;
        while (next < end && !get_color_sequence_length(next, (size_t)(end - next)))
            next++;
        terminal_escape(output, text, (size_t)(next - text), true);
        text = next;
    }
}

static void append_text_prefix(const struct line_style *style, int64_t epoch_ms, struct buffer *prefix)
{
    if (style->has_prefix && style->app) {
        terminal_escape(prefix, style->app, strlen(style->app), false);
        buffer_printf(prefix, ":%d | ", style->slot);
    } else if (style->has_prefix) {
        buffer_puts(prefix, "drover | ");
    }
    if (style->date_format) {
        format_date(style->date_format, epoch_ms, prefix);
        buffer_puts(prefix, ": ");
    }
}

static void append_json_suffix(const struct line_style *style, int64_t epoch_ms, struct buffer *suffix)
{
    AUTO_BUFFER struct buffer date = {};
    format_date(style->date_format ? style->date_format : DEFAULT_DATE_FORMAT ".SSSZ", epoch_ms, &date);
    buffer_puts(suffix, ",\"timestamp\":");
    format_json_string(buffer_get_text(&date), date.length, suffix);
    buffer_printf(suffix, ",\"type\":\"%s\",\"process_id\":%d,\"slot\":%d,\"app_name\":",
                  style->is_error ? "err" : "out", style->process_id, style->slot);
    format_json_string(style->app, strlen(style->app), suffix);
    buffer_puts(suffix, "}");
}

static void append_journal_prefix(const struct line_style *style, struct buffer *prefix)
{
    buffer_printf(prefix, "SYSLOG_IDENTIFIER=%s\n", style->app ? style->app : "drover");
    if (style->app)
        buffer_printf(prefix, "DROVER_APP=%s\nDROVER_SLOT=%d\n", style->app, style->slot);
}

static void append_message(const struct line_style *style, const char *line, size_t size,
                           struct buffer *output)
{
    int priority = style->is_error ? LOG_ERR : LOG_INFO;
    bool has_priority = size >= 3 && line[0] == '<' && line[1] >= '0' && line[1] <= '7' && line[2] == '>';
    if (has_priority && (!style->app || style->layout == LOG_LAYOUT_JOURNAL)) {
        priority = line[1] - '0';
        line += 3;
        size -= 3;
    }
    if (style->layout == LOG_LAYOUT_JOURNAL)
        buffer_printf(output, "PRIORITY=%d\n" JOURNAL_MESSAGE, priority);
    if (style->layout == LOG_LAYOUT_JSON)
        format_json_string(line, size, output);
    else if (style->is_terminal)
        format_for_terminal(line, size, output);
    else
        buffer_append(output, line, size);
}

static bool is_message_unchanged(const struct line_style *style)
{
    return style->layout == LOG_LAYOUT_TEXT && style->app && !style->is_terminal;
}

bool line_style_is_verbatim(const struct line_style *style)
{
    return is_message_unchanged(style) && !style->date_format && !style->has_prefix;
}

/* The common case of a timestamp. It makes no call to the buffer while a line fits in its spare capacity. */
static void append_prefixed_lines(const struct buffer *prefix, const char *lines, size_t size,
                                  struct buffer *output)
{
    for (const char *end = lines + size; lines < end;) {
        char *start = buffer_reserve(output, prefix->length + (size_t)(end - lines)), *cursor = start;
        if (!start)
            return;
        const char *limit = output->data + output->capacity - 1;
        do {
            size_t line_size = (size_t)((char *)rawmemchr(lines, '\n') + 1 - lines);
            cursor = mempcpy(mempcpy(cursor, prefix->data, prefix->length), lines, line_size);
            lines += line_size;
        } while (lines < end && prefix->length + (size_t)(end - lines) <= (size_t)(limit - cursor));
        buffer_commit(output, (size_t)(cursor - start));
    }
}

void format_lines(const struct line_style *style, int64_t epoch_ms, const char *lines, size_t size,
                  struct buffer *output)
{
    if (line_style_is_verbatim(style)) {
        buffer_append(output, lines, size);
        return;
    }
    /* All lines of one call share the same prefix and suffix. */
    AUTO_BUFFER struct buffer prefix = {};
    AUTO_BUFFER struct buffer suffix = {};
    if (style->layout == LOG_LAYOUT_JOURNAL) {
        append_journal_prefix(style, &prefix);
    } else if (style->layout == LOG_LAYOUT_JSON) {
        buffer_puts(&prefix, "{\"message\":");
        append_json_suffix(style, epoch_ms, &suffix);
    } else {
        append_text_prefix(style, epoch_ms, &prefix);
    }
    buffer_puts(&suffix, "\n");
    output->has_failed |= prefix.has_failed || suffix.has_failed;
    if (is_message_unchanged(style)) {
        append_prefixed_lines(&prefix, lines, size, output);
        return;
    }
    for (const char *end = lines + size, *newline; lines < end; lines = newline + 1) {
        newline = rawmemchr(lines, '\n');
        buffer_append(output, prefix.data, prefix.length);
        append_message(style, lines, (size_t)(newline - lines), output);
        buffer_append(output, suffix.data, suffix.length);
    }
}

size_t get_journal_entry_size(const char *entries)
{
    const char *message = strstr(entries, "\n" JOURNAL_MESSAGE) + 1;
    return (size_t)((char *)rawmemchr(message, '\n') + 1 - entries);
}

size_t count_lines(const char *bytes, size_t size)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += bytes[i] == '\n';
    return count;
}
