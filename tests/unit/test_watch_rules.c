/* Matching of paths against `watch` and `ignore_watch`. */
#include "supervisor/triggers/watch_rules.h"
#include "tests/harness/harness.h"

static void watch_matches_files_with_default_and_custom_ignore_patterns(void **)
{
    struct app_config config = {
        .cwd = "/.a",
        .watch = { (char *[]){ "/.a/src", "/.a/.env", "/.a/lib/**/*.js", "/.a/[id]", nullptr }, 4 }
    };
    static const struct {
        const char *path;
        bool matches_by_default, matches_with_ignores;
    } cases[] = {
        { "/.a/src/x/y.js", true, true },
        { "/.a/src/.y.swp", false, true },
        { "/.a/srcs/y.js", false, false },
        { "/.a/src/node_modules/y.js", false, true },
        { "/.a/.env", true, true },
        { "/.a/lib/y.js", true, true },
        { "/.a/lib/x/y.css", false, false },
        { "/.a/src/x/y.md", true, false },
        { "/.a/src/tmp/y.js", true, false },
        { "/.a/src/x/tmp/y.js", true, true },
        { "/.a/lib/cache/y.js", true, false },
        { "/.a/[id]/y.js", true, true },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        config.ignore_watch = (struct string_list){};
        bool matches_by_default = watch_matches_file(&config, cases[i].path);
        config.ignore_watch = (struct string_list){ (char *[]){ "*.md", "./src/tmp/", "cache", nullptr }, 3 };
        if (matches_by_default != cases[i].matches_by_default ||
            watch_matches_file(&config, cases[i].path) != cases[i].matches_with_ignores)
            FAIL("%s", cases[i].path);
    }
}

static void watch_extensions_restrict_files_but_not_directories(void **)
{
    struct app_config config = { .cwd = "/a",
                                 .watch = { (char *[]){ "/a", nullptr }, 1 },
                                 .watch_extensions = { (char *[]){ "ts", ".json", "*.d.css", nullptr }, 3 } };
    assert_true(watch_matches_file(&config, "/a/x/y.ts"));
    assert_true(watch_matches_file(&config, "/a/y.json"));
    assert_true(watch_matches_file(&config, "/a/y.d.css"));
    assert_false(watch_matches_file(&config, "/a/y.ts.txt"));
    assert_false(watch_matches_file(&config, "/a/posts"));
    assert_false(watch_matches_file(&config, "/a/node_modules/y.ts"));
    assert_true(watch_matches_directory(&config, "/a/x"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(watch_matches_files_with_default_and_custom_ignore_patterns),
        SYSTEM_TEST(watch_extensions_restrict_files_but_not_directories),
    };
    return RUN_TESTS(tests, argc, argv);
}
