/* Rewrites the text as strict JSON with the same line numbers, and parses that with jansson. */
#include "supervisor/config/json5.h"

#include <ctype.h>
#include <string.h>

#include "supervisor/base/string_list.h"

static const char *skip_whitespace_and_comments(const char *cursor)
{
    for (;;) {
        cursor += strspn(cursor, " \t\n\f\v");
        const char *end = text_starts_with(cursor, "/*") ? strstr(cursor + 2, "*/") : nullptr;
        if (end)
            cursor = end + 2;
        else if (text_starts_with(cursor, "//"))
            cursor = strchrnul(cursor, '\n');
        else if (text_starts_with(cursor, "\xc2\xa0"))
            cursor += 2;
        else
            return cursor;
    }
}

static void copy_newlines(const char *from, const char *to, struct buffer *out)
{
    for (; from < to; from++)
        if (*from == '\n')
            buffer_puts(out, "\n");
}

static void copy_character(char c, struct buffer *out)
{
    if (c == '"' || ((unsigned char)c < ' ' && c != '\n'))
        buffer_printf(out, "\\u%04x", c);
    else
        buffer_append(out, &c, 1);
}

static const char *copy_string(const char *start, struct buffer *out)
{
    const char *cursor = start + 1;
    buffer_puts(out, "\"");
    for (; *cursor && *cursor != *start && *cursor != '\n'; cursor++) {
        if (*cursor != '\\' || !cursor[1])
            copy_character(*cursor, out);
        else if (strchr("\\bfnrtu", *++cursor))
            buffer_append(out, cursor - 1, 2);
        else if (strchr("xv0", *cursor))
            buffer_puts(out, *cursor == 'x' ? "\\u00" : *cursor == 'v' ? "\\u000b" : "\\u0000");
        else if (*cursor != '\n')
            copy_character(*cursor, out);
    }
    if (*cursor != *start)
        return cursor;
    buffer_puts(out, "\"");
    copy_newlines(start, cursor, out);
    return cursor + 1;
}

static void copy_literal(const char *word, size_t length, struct buffer *out)
{
    char *end;
    long long integer = strtoll(word, &end, 16);
    if (memchr(word, 'x', length) && end == word + length) {
        buffer_printf(out, "%lld", integer);
    } else if (length == strlen("undefined") && strncmp(word, "undefined", length) == 0) {
        buffer_puts(out, "null");
    } else {
        size_t sign = *word == '+';
        buffer_puts(out, word[sign] == '.' ? "0" : "");
        buffer_append(out, word + sign, length - sign - (word[length - 1] == '.'));
    }
}

static const char *copy_word(const char *word, struct buffer *out)
{
    const char *end = word + 1;
    while (isalnum((unsigned char)*end) || (*end && strchr("_$.+-", *end)) ||
           ((unsigned char)*end >= 0x80 && skip_whitespace_and_comments(end) == end))
        end++;
    if (*skip_whitespace_and_comments(end) == ':')
        buffer_printf(out, "\"%.*s\"", (int)(end - word), word);
    else
        copy_literal(word, end - word, out);
    return end;
}

static const char *copy_token(const char *cursor, struct buffer *out)
{
    if (*cursor == '"' || *cursor == '\'')
        return copy_string(cursor, out);
    /* An unclosed comment is copied so that jansson rejects it; the rest is not needed. */
    if (text_starts_with(cursor, "/*")) {
        buffer_puts(out, "/*");
        return strchr(cursor, '\0');
    }
    if (!strchr("{}[]:,", *cursor))
        return copy_word(cursor, out);
    const char *next = skip_whitespace_and_comments(cursor + 1);
    if (*cursor != ',' || (*next != '}' && *next != ']'))
        buffer_append(out, cursor, 1);
    return cursor + 1;
}

int json5_parse(const char *text, const char *path, json_t **json, struct error *err)
{
    AUTO_BUFFER struct buffer strict = {};
    while (*text) {
        const char *token = skip_whitespace_and_comments(text);
        copy_newlines(text, token, &strict);
        buffer_puts(&strict, " ");
        text = *token ? copy_token(token, &strict) : token;
    }
    json_error_t parse_error;
    *json =
        strict.has_failed ? nullptr : json_loadb(buffer_get_text(&strict), strict.length, 0, &parse_error);
    if (*json)
        return 0;
    if (strict.has_failed)
        return error_no_memory(err);
    if (json_error_code(&parse_error) == json_error_invalid_utf8)
        return error_set(err, EILSEQ, "%s:%d: the text is not UTF-8; save it as UTF-8", path,
                         parse_error.line);
    if (json_error_code(&parse_error) == json_error_null_character)
        return error_set(err, EILSEQ, "%s:%d: a string contains a NUL character", path, parse_error.line);
    return error_set(err, EINVAL, "%s:%d: %s", path, parse_error.line, parse_error.text);
}
