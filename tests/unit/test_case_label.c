/* TEST_CASE. The test runs this program again with the argument "failing_*", and checks its report. */
#include "tests/harness/harness.h"

static void failing_assertion(void **)
{
    TEST_CASE("outer");
    for (int i = 0; i < 3; i++) {
        TEST_CASE("inner %d", i);
        assert_int_not_equal(i, 1);
    }
}

static void failing_wait(void **)
{
    TEST_CASE("wait");
    WAIT_UNTIL_WITHIN(0, false);
}

static void failing_after_case(void **)
{
    {
        TEST_CASE("completed");
    }
    FAIL("outside any case");
}

static void failure_prints_label_of_current_case_only(void **)
{
    struct command_result result = run_shell("/proc/%d/exe 'failing_*'", getpid());
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "[   CASE   ] --- outer > inner 1\n");
    assert_contains(result.err, "[   CASE   ] --- wait\n");
    assert_contains(result.err, "outside any case");
    assert_int_equal(count_occurrences(result.err, "[   CASE   ]"), 2);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest failing_tests[] = {
        cmocka_unit_test(failing_assertion),
        SYSTEM_TEST(failing_wait),
        SYSTEM_TEST(failing_after_case),
    };
    const struct CMUnitTest tests[] = { SYSTEM_TEST(failure_prints_label_of_current_case_only) };
    if (argc > 1 && strcmp(argv[1], "failing_*") == 0)
        return RUN_TESTS(failing_tests, argc, argv);
    return RUN_TESTS(tests, argc, argv);
}
