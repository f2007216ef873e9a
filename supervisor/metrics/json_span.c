#include "supervisor/metrics/json_span.h"

#include <math.h>
#include <string.h>

#include "supervisor/base/json.h"

static bool is_space(char c)
{
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

static void skip_space(struct json_span *span)
{
    while (span->start < span->end && is_space(*span->start))
        span->start++;
}

/* Each find_*_end function returns the end of the value that starts at `cursor`, or nullptr. */

static const char *find_string_end(const char *cursor, const char *end)
{
    for (cursor++; cursor < end; cursor++) {
        if (*cursor == '"')
            return cursor + 1;
        if (*cursor == '\\' && ++cursor == end)
            break;
    }
    return nullptr;
}

static const char *find_container_end(const char *cursor, const char *end)
{
    for (size_t depth = 0; cursor && cursor < end;) {
        char c = *cursor;
        cursor = c == '"' ? find_string_end(cursor, end) : cursor + 1;
        if (c == '[' || c == '{')
            depth++;
        else if ((c == ']' || c == '}') && --depth == 0)
            return cursor;
    }
    return nullptr;
}

static const char *find_literal_end(const char *cursor, const char *end)
{
    const char *start = cursor;
    while (cursor < end && *cursor > ' ' && *cursor != ',')
        cursor++;
    return cursor > start ? cursor : nullptr;
}

/* Consumes one value from `contents`, and the `separator` that must follow unless it is the last. */
static bool consume_value(struct json_span *contents, struct json_span *value, char separator)
{
    struct json_span remaining = *contents;
    if (remaining.start == remaining.end)
        return false;
    const char *end = *remaining.start == '"' ? find_string_end(remaining.start, remaining.end)
                      : *remaining.start == '[' || *remaining.start == '{'
                          ? find_container_end(remaining.start, remaining.end)
                          : find_literal_end(remaining.start, remaining.end);
    if (!end)
        return false;
    *value = (struct json_span){ remaining.start, end };
    remaining.start = end;
    skip_space(&remaining);
    if (remaining.start < remaining.end && *remaining.start++ != separator)
        return false;
    skip_space(&remaining);
    *contents = remaining;
    return true;
}

bool json_span_enter_container(struct json_span value, char opening_bracket, struct json_span *contents)
{
    if (!value.start)
        return false;
    skip_space(&value);
    while (value.start < value.end && is_space(value.end[-1]))
        value.end--;
    if (value.end - value.start < 2 || *value.start != opening_bracket ||
        value.end[-1] != (opening_bracket == '[' ? ']' : '}'))
        return false;
    *contents = (struct json_span){ value.start + 1, value.end - 1 };
    skip_space(contents);
    return true;
}

bool json_span_next_element(struct json_span *contents, struct json_span *value)
{
    return consume_value(contents, value, ',');
}

bool json_span_next_member(struct json_span *contents, struct json_span *key, struct json_span *value)
{
    struct json_span remaining = *contents;
    if (!consume_value(&remaining, key, ':') || *key->start != '"' || !consume_value(&remaining, value, ','))
        return false;
    *contents = remaining;
    return true;
}

bool json_span_get_members(struct json_span object, const char *const *names, struct json_span *values,
                           size_t count)
{
    struct json_span contents, key, value;
    memset(values, 0, count * sizeof *values);
    if (!json_span_enter_container(object, '{', &contents))
        return false;
    while (json_span_next_member(&contents, &key, &value))
        for (size_t i = 0; i < count; i++)
            if (json_span_equals_string(key, names[i])) {
                values[i] = value;
                break;
            }
    return contents.start == contents.end;
}

bool json_span_equals_string(struct json_span value, const char *text)
{
    size_t length = strlen(text);
    return value.start && (size_t)(value.end - value.start) == length + 2 && *value.start == '"' &&
           memcmp(value.start + 1, text, length) == 0;
}

static struct json_span strip_quotes(struct json_span value)
{
    return *value.start == '"' ? (struct json_span){ value.start + 1, value.end - 1 } : value;
}

bool json_span_to_text(struct json_span value, struct buffer *text)
{
    if (!value.start || *value.start == '[' || *value.start == '{')
        return false;
    struct json_span content = strip_quotes(value);
    const char *cursor = content.start;
    while (cursor < content.end && *cursor >= ' ' && *cursor <= '~' && *cursor != '\\')
        cursor++;
    if (cursor == content.end) {
        buffer_append(text, content.start, (size_t)(content.end - content.start));
        buffer_append(text, "", 1);
        return !text->has_failed;
    }
    AUTO_JSON json_t *string =
        json_loadb(value.start, (size_t)(value.end - value.start), JSON_DECODE_ANY, nullptr);
    if (!json_is_string(string))
        return false;
    buffer_append(text, json_string_value(string), json_string_length(string) + 1);
    return !text->has_failed;
}

double json_span_to_number(struct json_span value)
{
    char digits[40], *end;
    if (!value.start)
        return NAN;
    value = strip_quotes(value);
    size_t length = (size_t)(value.end - value.start);
    if (length == 0 || length >= sizeof digits)
        return NAN;
    memcpy(digits, value.start, length);
    digits[length] = '\0';
    double number = strtod(digits, &end);
    return *end ? NAN : number;
}
