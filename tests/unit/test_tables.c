/* Terminal escaping, table layout and value formatting. */
#include "supervisor/client/format.h"
#include "supervisor/client/table.h"
#include "tests/harness/harness.h"

static const char *escape_text(const char *text, bool multiline)
{
    AUTO_BUFFER struct buffer escaped = {};
    terminal_escape(&escaped, text, strlen(text), multiline);
    return format_text("%s", buffer_get_text(&escaped));
}

static void terminal_escape_replaces_control_characters_and_invalid_utf8(void **)
{
    static const char *const cases[][2] = {
        { "a\033[2Jb", "a\\x1b[2Jb" },
        { "\r\b\a\177", "\\x0d\\x08\\x07\\x7f" },
        { "\x9b", "\\x9b" },
        { "\xc2\x9b", "\\xc2\\x9b" },
        { "\xc0\x9b", "\\xc0\\x9b" },
        { "\xed\xa0\x80", "\\xed\\xa0\\x80" },
        { "truncated \xe6\x97", "truncated \\xe6\\x97" },
        { "a\nb\tc", "a\\x0ab\\x09c" },
        { "café 日本 🐑", "café 日本 🐑" },
    };
    for (size_t i = 0; i < countof(cases); i++)
        assert_string_equal(escape_text(cases[i][0], false), cases[i][1]);
    assert_string_equal(escape_text(format_text("%c%c%c", 0xe2, 0x80, 0xae), false), "\\xe2\\x80\\xae");
    assert_string_equal(escape_text("a\nb\tc\r", true), "a\nb\tc\\x0d");
}

static struct buffer rendered;

static void append_fragment(enum text_style, const char *text, int length)
{
    buffer_append(&rendered, text, (size_t)length);
}

static const char *render_table(const char *name, int width)
{
    static const struct column columns[] = { { "name", .is_truncatable = true },
                                             { "pid", .is_right_aligned = true, .drop_priority = 1 },
                                             { "empty" },
                                             { "note", .drop_priority = 2 } };
    struct table table = { columns, countof(columns) };
    const char *cells[] = { name, "7", "", "hello", "b", "12345", "", "" };
    for (size_t i = 0; i < countof(cells); i++)
        table_add_cell(&table, STYLE_NONE, "%s", cells[i]);
    table_render(&table, width, append_fragment);
    const char *text = format_text("%s", buffer_get_text(&rendered));
    buffer_free(&rendered);
    return text;
}

static void table_drops_and_truncates_columns_when_too_wide(void **)
{
    assert_string_equal(render_table("long-name", 0), "name         pid  note\n"
                                                      "long-name      7  hello\n"
                                                      "b          12345\n");
    assert_string_equal(render_table("long-name", 22), "name         pid\n"
                                                       "long-name      7\n"
                                                       "b          12345\n");
    assert_string_equal(render_table("long-name", 7), "name\nlong-n~\nb\n");
}

static void table_uses_display_width_and_escapes_cells(void **)
{
    assert_contains(render_table("日本語", 0), "日本語      7  hello\nb       12345\n");
    assert_contains(render_table("日本語日本語", 8), "\n日本語~\n");
    assert_contains(render_table("a\n\033", 0), "\na\\x0a\\x1b ");
}

static void format_abbreviates_values_with_units(void **)
{
    assert_string_equal(format_bytes(45 << 20).text, "45.0M");
    assert_string_equal(format_bytes((1 << 20) - 1).text, "1.0M");
    assert_string_equal(format_bytes(INT64_MAX).text, "8.0E");
    assert_string_equal(format_count(9999).text, "9999");
    assert_string_equal(format_count(999999).text, "1.0M");
    assert_string_equal(format_duration(200000).text, "3m20s");
    assert_string_equal(format_duration(52 * 3600000LL).text, "2d4h");
    assert_string_equal(format_latency(300).text, "0.3ms");
    assert_string_equal(format_latency(2100000).text, "2.1s");
}

static void json_print_matches_jansson_for_each_value_type(void **)
{
    AUTO_JSON json_t *value =
        json_loads("{\"\":[],\"a\\\"b\":{},\"\xc3\xa9\":[0,7,-1,9223372036854775807,-9223372036854775808,0.1,"
                   "true,false,null],"
                   "\"text\":[\"\",\"a/b ~\",\"\\\\\",\"\\n\",\"a\\u0000b\",\"\x7f\",[[{\"z\":1,\"a\":2}]]]}",
                   JSON_ALLOW_NUL, nullptr);
    AUTO_FREE char *expected = json_dumps(value, JSON_COMPACT);
    AUTO_BUFFER struct buffer text = {};
    json_print(value, &text);
    assert_string_equal(text.data, expected);
    json_print(nullptr, &text);
    assert_true(text.has_failed);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(terminal_escape_replaces_control_characters_and_invalid_utf8),
        SYSTEM_TEST(table_drops_and_truncates_columns_when_too_wide),
        SYSTEM_TEST(table_uses_display_width_and_escapes_cells),
        SYSTEM_TEST(format_abbreviates_values_with_units),
        SYSTEM_TEST(json_print_matches_jansson_for_each_value_type),
    };
    return RUN_TESTS(tests, argc, argv);
}
