/* Tests the parsers of INI, .env, JSON5, YAML and shell command lines on in-memory text. */
#include "supervisor/config/dotenv.h"
#include "supervisor/config/ini_file.h"
#include "supervisor/config/json5.h"
#include "supervisor/config/shell.h"
#include "supervisor/config/text_file.h"
#include "supervisor/config/yaml_file.h"
#include "tests/harness/harness.h"

/* Each parser returns the parsed items joined by |, or its error message. */
typedef const char *text_parser(const char *text);

static const char *join_items(const struct string_list *items)
{
    const char *text = "";
    for (size_t i = 0; i < items->count; i++)
        text = format_text("%s%s%s", text, i ? "|" : "", items->items[i]);
    return text;
}

static const char *normalize_bytes(const char *bytes, size_t size)
{
    AUTO_BUFFER struct buffer text = {};
    struct error err;
    buffer_append(&text, bytes, size);
    return format_text("%s", text_normalize(&text, &err) < 0 ? err.text : text.data);
}

static const char *parse_ini(const char *text)
{
    AUTO_RAW_CONFIG struct raw_config raw_config = {};
    AUTO_STRING_LIST struct string_list items = {};
    struct error err;
    if (ini_file_parse(normalize_bytes(text, strlen(text)), "/f", &raw_config, &err) < 0)
        return format_text("%s", err.text);
    for (const struct raw_settings *app = raw_config.apps; app < raw_config.apps + raw_config.app_count;
         app++)
        for (size_t i = 0; i < app->count; i++)
            string_list_pushf(&items, "%s:%s", app->entries[i].setting->key, app->entries[i].text);
    string_list_extend(&items, &raw_config.warnings, 0);
    return join_items(&items);
}

static const char *parse_ini_line(const char *line)
{
    const char *items = parse_ini(format_text("[app a]\n%s\n", line));
    return text_starts_with(items, "name:a|") ? items + strlen("name:a|") : items;
}

static const char *parse_dotenv(const char *text)
{
    AUTO_STRING_LIST struct string_list variables = {};
    struct error err;
    int result = dotenv_parse(normalize_bytes(text, strlen(text)), "/f", &variables, &err);
    return result < 0 ? format_text("%s", err.text) : join_items(&variables);
}

static const char *parse_to_json_text(int (*parse)(const char *, const char *, json_t **, struct error *),
                                      const char *text)
{
    AUTO_JSON json_t *json = nullptr;
    AUTO_BUFFER struct buffer serialized = {};
    struct error err;
    if (parse(text, "/f", &json, &err) < 0)
        return format_text("%s", err.text);
    json_print(json, &serialized);
    return format_text("%s", buffer_get_text(&serialized));
}

static const char *parse_json5(const char *text)
{
    return parse_to_json_text(json5_parse, text);
}

static const char *parse_yaml(const char *text)
{
    return parse_to_json_text(yaml_file_parse, text);
}

/* Returns the words of a line that needs no shell; otherwise "sh", the last command's name, and the line
 * with exec inserted. */
static const char *parse_shell_line(const char *text)
{
    AUTO_SHELL_LINE struct shell_line line;
    struct error err;
    if (shell_parse(text, &line, &err) < 0)
        return format_text("%s", err.text);
    if (!line.needs_shell)
        return join_items(&line.words);
    const char *last = line.last_command_end ? line.words.items[line.last_command_start] : "";
    return line.exec_offset < 0 ? format_text("sh %s", last)
                                : format_text("sh %s: %.*sexec %s", last, (int)line.exec_offset, text,
                                              text + line.exec_offset);
}

#define ASSERT_PARSE_RESULTS(parse, ...) \
    assert_parse_results(parse, (const char *const[][2]){ __VA_ARGS__, {} })

static void assert_parse_results(text_parser *parse, const char *const cases[][2])
{
    for (size_t i = 0; cases[i][0]; i++)
        if (strcmp(parse(cases[i][0]), cases[i][1]) != 0)
            FAIL("%s\n  actual: %s\nexpected: %s", cases[i][0], parse(cases[i][0]), cases[i][1]);
}

static void text_normalize_converts_bom_utf16_and_line_endings(void **)
{
    assert_string_equal(normalize_bytes("\xef\xbb\xbfx\r\ny\rz\n", 10), "x\ny\nz\n");
    assert_string_equal(normalize_bytes("\xff\xfex\0\r\0\n\0\xe9\0", 10), "x\n\xc3\xa9");
    assert_string_equal(normalize_bytes("\xfe\xff\0x", 4), "x");
    assert_contains(normalize_bytes("x\0y", 3), "NUL byte");
}

static void ini_parser_accepts_comments_quotes_and_continuations(void **)
{
    const char *name = format_text("%0100d", 1), *value = format_text("%04096d=:x", 2);
    ASSERT_PARSE_RESULTS(parse_ini, { "\xef\xbb\xbf[app a]\r\ncommand = x\r\n", "name:a|command:x" },
                         { "  [ APP  my web.1 ] ; c\n  COMMAND = x\n\tWorkers: 2\n  [app:b]",
                           "name:my web.1|command:x|workers:2|name:b" },
                         { "# c \\\n[app \"a\"]\n; c = 1\n\n", "name:a" },
                         { format_text("[app %s]\nenv.A = %s\nspares = 1", name, value),
                           format_text("name:%s|env:A=%s|spares:1", name, value) });
    ASSERT_PARSE_RESULTS(
        parse_ini_line, { "workers = 2 ; two", "workers:2" }, { "workers = 2\t#two", "workers:2" },
        { "workers\xc2\xa0=\xc2\xa0'2'", "workers:2" }, { "command = \"node x\" ; c", "command:node x" },
        { "command = \"a b\" \"c\"", "command:\"a b\" \"c\"" },
        { "command = sh -c 'a ; b # c'; d", "command:sh -c 'a ; b # c'; d" },
        { "command = a \\\n    --b \\\n  c", "command:a --b c" }, { "env.a = it's ; c", "env:a=it's" },
        { "env.A = #fff", "env:A=#fff" }, { "env.A = issue #4 # c", "env:A=issue #4" },
        { "env.A = \" x ; \\\"y\\\"\\n\\d\"", "env:A= x ; \"y\"\n\\d" }, { "env.A =", "env:A=" },
        { "command = a\xc2\xa0'x\xc2\xa0y'\xc2\xa0; c", "command:a 'x\xc2\xa0y'" },
        { "env.A = a=b:$c", "env:A=a=b:$c" },
        { "listen = 1, 2 3\nlisten = \"/a b\"", "listen:1|listen:2|listen:3|listen:/a b" },
        { "env_file = my dir/.env, b", "env_file:my dir/.env|env_file:b" },
        { "nice = 1\nnice = 2", "nice:2|/f:3: nice is set again; the later value counts" });
}

static void ini_parser_reports_line_and_cause_for_invalid_input(void **)
{
    ASSERT_PARSE_RESULTS(
        parse_ini,
        { "\n[app a]\ncommand = a \\\n b\nwokers = 2",
          "/f:5: unknown key \"wokers\"; did you mean \"workers\"?" },
        { "[app a]\nDATABASE_URL = x",
          "/f:2: unknown key \"DATABASE_URL\"; a variable is written env.DATABASE_URL" },
        { "workers = 2", "/f:1: \"workers\" belongs under [app NAME]" },
        { "[app a]\nadmin = 80", "/f:2: \"admin\" belongs under [drover]" },
        { "[app a]\nsticky\nnice = 1", "/f:2: expected KEY = VALUE, a [section] or a ; comment" },
        { "[app a]\nsticky", "/f:2: expected KEY = VALUE, a [section] or a ; comment" },
        { "[web]", "/f:1: unknown section [web]; did you mean [app web]?" },
        { "[drovr]", "/f:1: unknown section [drovr]; did you mean [drover]?" },
        { "[app a", "/f:1: the section's header lacks its ]" },
        { "[app a]\nprobation = 5", "/f:2: probation: 5 needs a unit: 5s or 5ms" });
    assert_contains(parse_ini("[app a]\nschedule = 61 * * * *"), "/f:2: schedule: ");
}

static void ini_print_round_trips_special_values(void **)
{
    static const char *const values[] = { "",      " a",  "a ; b",  "; a",  "a # b", "x\xc2\xa0y",
                                          "\"a\"", "'a'", "a\r\nb", "a \\", "\\n" };
    for (size_t i = 0; i < countof(values); i++) {
        AUTO_RAW_CONFIG struct raw_config raw_config = {};
        AUTO_BUFFER struct buffer text = {};
        struct raw_settings *app = raw_config_add_app(&raw_config, "/", nullptr, &(struct error){});
        raw_settings_set_unchecked(app, "name", "a ; [b]");
        raw_settings_set_unchecked(app, "env", format_text("A=%s", values[i]));
        raw_settings_set_unchecked(app, "env", format_text("a:b=%s", values[i]));
        raw_settings_set_unchecked(app, "watch", "/a, b");
        ini_file_print(app, &text);
        assert_string_equal(parse_ini(text.data), format_text("name:a ; [b]|env:A=%s|env:a:b=%s|watch:/a, b",
                                                              values[i], values[i]));
    }
}

static void dotenv_parser_accepts_common_syntax_variants(void **)
{
    ASSERT_PARSE_RESULTS(
        parse_dotenv,
        { "\xef\xbb\xbf# c\r\nexport A=1\r\n\r\n  B = two words # c\r\nC=", "A=1|B=two words|C=" },
        { "A='x # $y\\n'\nB=\"a\\nb \\\"c\\\"\" # c\nC=`it's`", "A=x # $y\\n|B=a\nb \"c\"|C=it's" },
        { "KEY=\"-----\r\nabc=\r\n-----\"\r\nB=1", "KEY=-----\nabc=\n-----|B=1" },
        { "A=p#ss=word;x\nB=#fff\nC= # c\nD: 1", "A=p#ss=word;x|B=#fff|C=|D=1" },
        { "A=\"{\"a\": 1}\"\nB={\"a\": \"b\"}\nC=\xe9", "A={\"a\": 1}|B={\"a\": \"b\"}|C=\xe9" },
        { "A=\"C:\\dir\\\"\nB=\"x\"", "A=C:\\dir\\|B=x" },
        { "A=1\nsecret\n", "/f:2: expected NAME=VALUE or a # comment" },
        { "A=1\nB=\"x\nC=\"y\"\n", "/f:2: the quote that opens the value of B is never closed" });
}

static void json5_parser_accepts_relaxed_syntax_without_node(void **)
{
    ASSERT_PARSE_RESULTS(
        parse_json5,
        { "// c\n{ a: 'it\\'s \"x\"', /* c */ $b_1: [1, .5, +2, 0x10,], 'c': 'http://x', }",
          "{\"a\":\"it's \\\"x\\\"\",\"$b_1\":[1,0.5,2,16],\"c\":\"http://x\"}" },
        { "{ a: \"x \\\ny\\x41\\u0042\\d\t\", b: undefined }", "{\"a\":\"x yABd\\t\",\"b\":null}" },
        { "/* 1\n2 */ { a: 'x\\\n'\n b: 1 }", "/f:4: '}' expected near '\"b\"'" },
        { "{ a: '\xe9' }", "/f:1: the text is not UTF-8; save it as UTF-8" });
}

static void yaml_parser_preserves_scalars_and_rejects_invalid_input(void **)
{
    ASSERT_PARSE_RESULTS(
        parse_yaml,
        { "---\na   : --x 1\n      # c\nb:\n  - 007\n  - 1.10\n  - -1\n  - 'true'\n  - True\n  - no\n  - ~\n",
          "{\"a\":\"--x 1\",\"b\":[\"007\",\"1.10\",-1,\"true\",true,\"no\",null]}" },
        { "- &d {a: 1, b: 1}\n- {b: 2, <<: *d}", "[{\"a\":1,\"b\":1},{\"b\":2,\"a\":1}]" },
        { "a: &a [*a]", "/f:1: *a names no earlier anchor" });
    assert_contains(parse_yaml("a: 1\nb: [\n}"), "/f:3: ");
    assert_contains(parse_yaml("a:\n\t- b"), "not with tabs");
    assert_contains(parse_yaml("- a:\xc2\xa0x\n  b: y"), "no-break space");
    assert_contains(parse_yaml("a: 1\n---\na: 2"), "second document");

    const char *exponential_aliases = "a0: &a0 [x, x]", *nested_lists = "";
    for (int i = 1; i < 70; i++) {
        exponential_aliases =
            format_text("%s\na%d: &a%d [*a%d, *a%d]", exponential_aliases, i, i, i - 1, i - 1);
        nested_lists = format_text("[%s]", nested_lists);
    }
    assert_contains(parse_yaml(exponential_aliases), "aliases expand beyond the size limit");
    assert_contains(parse_yaml(nested_lists), "nested deeper");
}

static void shell_parser_requires_shell_only_for_shell_syntax(void **)
{
    ASSERT_PARSE_RESULTS(
        parse_shell_line, { "a 'b c' \"d \\\"e\\\" \\f\" g\\ h '' i#j # c\n", "a|b c|d \"e\" \\f|g h||i#j" },
        { "A=1 a '$b|*' \\\n c", "A=1|a|$b|*|c" }, { "a 'b", "its ' quote is never closed" },
        { "A=1 a \"$B\" > f 2>&1", "sh a: A=1 exec a \"$B\" > f 2>&1" },
        { "cd x && a || b $(c; d) *.e", "sh b: cd x && a || exec b $(c; d) *.e" }, { "a | b", "sh a" },
        { "a & b", "sh b" }, { "trap x EXIT; a", "sh a" }, { "exec a", "sh exec" },
        { "if a; then b; fi", "sh b" }, { "(a)", "sh a" }, { "a; exit 1", "sh a" }, { "a; B=1", "sh a" });
}

static void shell_quoting_round_trips_through_sh(void **)
{
    static const char *const words[] = { "", "a b", "it's", "$HOME `id` \\", "*", "~", "a\nb", "#", "é;" };
    for (size_t i = 0; i < countof(words); i++) {
        AUTO_BUFFER struct buffer line = {};
        buffer_puts(&line, "printf %s");
        shell_append_word(&line, words[i]);
        assert_string_equal(run_shell_ok("%s", line.data), words[i]);
        assert_string_equal(parse_shell_line(line.data), format_text("printf|%%s|%s", words[i]));
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(text_normalize_converts_bom_utf16_and_line_endings),
        SYSTEM_TEST(ini_parser_accepts_comments_quotes_and_continuations),
        SYSTEM_TEST(ini_parser_reports_line_and_cause_for_invalid_input),
        SYSTEM_TEST(ini_print_round_trips_special_values),
        SYSTEM_TEST(dotenv_parser_accepts_common_syntax_variants),
        SYSTEM_TEST(json5_parser_accepts_relaxed_syntax_without_node),
        SYSTEM_TEST(yaml_parser_preserves_scalars_and_rejects_invalid_input),
        SYSTEM_TEST(shell_parser_requires_shell_only_for_shell_syntax),
        SYSTEM_TEST(shell_quoting_round_trips_through_sh),
    };
    return RUN_TESTS(tests, argc, argv);
}
