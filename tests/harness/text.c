/* Strings and JSON values that are freed when the test ends. */
#include "tests/harness/internal.h"

const char *vformat_text(const char *format, va_list arguments)
{
    char *text;
    if (vasprintf(&text, format, arguments) < 0)
        abort();
    add_test_cleanup(free, text);
    return text;
}

const char *format_text(const char *format, ...)
{
    FORMAT_ARGUMENTS(text, format);
    return text;
}

const char *autofree_text(struct buffer *buffer)
{
    const char *text = buffer_get_text(buffer);
    add_test_cleanup(free, buffer->data);
    *buffer = (struct buffer){};
    return text;
}

static void release_json(void *json)
{
    json_decref(json);
}

json_t *autofree_json(json_t *json)
{
    assert_non_null(json);
    add_test_cleanup(release_json, json);
    return json;
}

json_t *parse_json(const char *text)
{
    json_t *json = json_loads(text, 0, nullptr);
    if (!json)
        FAIL("not JSON:\n%s", text);
    return autofree_json(json);
}

int count_occurrences(const char *text, const char *substring)
{
    int count = 0;
    for (const char *cursor = text; (cursor = strstr(cursor, substring)); cursor += strlen(substring))
        count++;
    return count;
}

bool has_sanitizer_report(const char *text)
{
    return strstr(text, ": runtime error: ") || strstr(text, "==ERROR: ");
}
