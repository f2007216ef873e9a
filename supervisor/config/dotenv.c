#include "supervisor/config/dotenv.h"

#include <string.h>

static const char escaped_characters[] = "\n\r\"\\", escape_letters[] = "nr\"\\";

const char *find_closing_quote(const char *open)
{
    if (*open != '"')
        return *open == '\'' ? strchr(open + 1, '\'') : nullptr;
    for (const char *cursor = open + 1; *cursor; cursor += cursor[0] == '\\' && cursor[1] ? 2 : 1)
        if (*cursor == '"')
            return cursor;
    return nullptr;
}

char *unquote_text(const char *open, const char *close)
{
    char *text = exit_if_null(malloc(close - open)), *out = text;
    for (const char *cursor = open + 1; cursor < close; cursor++) {
        const char *escape = *open == '"' && *cursor == '\\' ? strchr(escape_letters, cursor[1]) : nullptr;
        *out++ = escape ? escaped_characters[escape - escape_letters] : *cursor;
        cursor += escape != nullptr;
    }
    *out = '\0';
    return text;
}

void replace_no_break_spaces(char *line)
{
    const char *close = nullptr;
    char *out = line;
    for (const char *cursor = line; *cursor; cursor++) {
        if (!close || cursor > close)
            close = find_closing_quote(cursor);
        bool is_no_break_space = !close && text_starts_with(cursor, "\xc2\xa0");
        cursor += is_no_break_space;
        *out++ = is_no_break_space ? ' ' : *cursor;
    }
    *out = '\0';
}

void append_quoted_text(const char *value, struct buffer *text)
{
    buffer_puts(text, "\"");
    for (; *value; value++) {
        const char *special = strchr(escaped_characters, *value);
        if (special)
            buffer_puts(text, "\\");
        buffer_append(text, special ? &escape_letters[special - escaped_characters] : value, 1);
    }
    buffer_puts(text, "\"");
}

static char *consume_unquoted_value(const char **cursor)
{
    const char *start = *cursor, *end = start;
    while (*end && *end != '\n' && !(*end == '#' && strchr(" \t", end[-1])))
        end++;
    AUTO_FREE char *value = exit_if_null(strndup(start, end - start));
    *cursor = strchrnul(end, '\n');
    replace_no_break_spaces(value);
    return text_copy(text_trim(value));
}

/* Returns nullptr if a quote is not closed. */
static char *consume_value(const char **cursor)
{
    while (*(*cursor += strspn(*cursor, " \t")) && text_starts_with(*cursor, "\xc2\xa0"))
        *cursor += 2;
    const char *open = *cursor;
    if (!*open || !strchr("\"'`", *open))
        return consume_unquoted_value(cursor);
    const char *close = *open == '`' ? strchr(open + 1, '`') : find_closing_quote(open);
    if (close && strchr("#\n", close[1 + strspn(close + 1, " \t")])) {
        *cursor = strchrnul(close, '\n');
        return unquote_text(open, close);
    }
    /* With nested quotes, as in "{"a": 1}", the last quote on the line closes the value. */
    const char *end = strchrnul(open, '\n');
    if (!memchr(open + 1, *open, end - open - 1))
        return nullptr;
    AUTO_FREE char *unquoted = consume_unquoted_value(cursor);
    size_t length = strlen(unquoted);
    return length >= 2 && unquoted[length - 1] == *open ? exit_if_null(strndup(unquoted + 1, length - 2))
                                                        : text_copy(unquoted);
}

/* Error messages include no values from the file, which may contain secrets. */
static int consume_assignment(const char **cursor, struct string_list *variables, struct error *err)
{
    if (text_starts_with(*cursor, "export ") || text_starts_with(*cursor, "export\t"))
        *cursor += strlen("export");
    size_t length = strcspn(*cursor, "=:\n");
    AUTO_FREE char *untrimmed_name = exit_if_null(strndup(*cursor, length));
    replace_no_break_spaces(untrimmed_name);
    const char *name = text_trim(untrimmed_name), *separator = *cursor + length;
    bool has_value = *separator == '=' || (*separator == ':' && strchr(" \t\n", separator[1]));
    if (!has_value || !*name || strpbrk(name, " \t\"'"))
        return error_set(err, EINVAL, "expected NAME=VALUE or a # comment");
    *cursor = separator + 1;
    AUTO_FREE char *value = consume_value(cursor);
    if (!value)
        return error_set(err, EINVAL, "the quote that opens the value of %s is never closed", name);
    string_list_pushf(variables, "%s=%s", name, value);
    return 0;
}

int dotenv_parse(const char *text, const char *path, struct string_list *variables, struct error *err)
{
    for (const char *cursor = text; *(cursor += strspn(cursor, " \t\n"));) {
        const char *start = cursor;
        if (*cursor == '#' || *cursor == ';' || text_starts_with(cursor, "//")) {
            cursor = strchrnul(cursor, '\n');
        } else if (consume_assignment(&cursor, variables, err) < 0) {
            int line = 1;
            for (; text < start; text++)
                line += *text == '\n';
            return error_wrap(err, "%s:%d", path, line);
        }
    }
    return 0;
}
