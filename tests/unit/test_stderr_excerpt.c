/* The part of a running worker's stderr that a failed command prints. */
#include "supervisor/lifecycle/stderr_excerpt.h"
#include "tests/harness/harness.h"

#define NODE_ERROR(second) "03:00:" #second " Error: no table\n    at query (db.js:1:1) {\n  code: 1\n}\n"
#define PYTHON_ERROR(second) \
    "[03:00:" #second "] GET / 500\nTraceback (most recent call last):\n  File \"a.py\"\nKeyError: 'a'\n"
#define FRAMES "\tat a\n\tat b\n\tat c\n\tat d\n\tat e\n\tat f\n\tat g\n\tat h\n\tat i\n\tat j\n"

static void excerpt_has_whole_entries_without_repeats(void **)
{
    static const struct {
        const char *omitted, *expected;
    } cases[] = {
        { "", "" },
        { "", "first\nsecond, without a newline" },
        { "", "    at the end of a trace that exceeds the tail\n" },
        { "    at listen (net.js:1:1)\n", "Error: a\n    at b\n" },
        { NODE_ERROR(09) NODE_ERROR(10), "warning\n" NODE_ERROR(11) },
        { PYTHON_ERROR(09) PYTHON_ERROR(10), PYTHON_ERROR(11) },
        { "IOException\n" FRAMES, "SQLException\n" FRAMES },
        { "starting\n", "SQLException\n" FRAMES "Caused by: IOException\n" FRAMES },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("case %zu", i);
        assert_string_equal(stderr_find_excerpt(format_text("%s%s", cases[i].omitted, cases[i].expected)),
                            cases[i].expected);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(excerpt_has_whole_entries_without_repeats) };
    return RUN_TESTS(tests, argc, argv);
}
