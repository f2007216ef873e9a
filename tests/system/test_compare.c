/* `drover compare`: the measured topologies, the report and flag validation. */
#include "tests/harness/harness.h"

static void compare_names_package_and_skips_replicas_when_haproxy_is_missing(void **)
{
    const char *table =
        run_drover_ok("compare drover-demo --listen %d --workers 2 --rounds 2 --duration 100ms "
                      "--connections 4 --path '/slow?ms=1' --haproxy missing --html page.html",
                      reserve_port());
    assert_contains(table, "apt install haproxy");
    assert_contains(table, "single process");
    assert_contains(table, "cluster of 2 (reuseport)");
    assert_contains(table, "cluster of 2 (round-robin)");
    assert_contains(table, "cluster of 2 (shared)");
    assert_not_contains(table, "2 replicas");
    assert_not_contains(table, "were lost");
    assert_contains(table, "Recommended: ");
    assert_int_equal(count_occurrences(read_file("page.html"), "<circle class=\"dot\""), 4 * 4);
}

static void compare_measures_app_when_latency_exceeds_duration(void **)
{
    const json_t *report = parse_json(run_drover_ok("compare drover-demo --listen %d --workers 1 --rounds 2 "
                                                    "--duration 10ms --rate 10 --path '/slow?ms=100' "
                                                    "--haproxy missing --json",
                                                    reserve_port()));
    const json_t *measurements =
        json_object_get(json_array_get(json_object_get(report, "setups"), 0), "figures");
    assert_true(json_get_integer(json_object_get(measurements, "p50_us"), "min") > 90000);
}

static void compare_reports_latency_of_other_requests_only_with_block_path(void **)
{
    const char *command = format_text("compare drover-demo --listen %d --workers 1 --rounds 2 --duration "
                                      "50ms --rate 200 --haproxy missing --html page.html",
                                      reserve_port());
    assert_not_contains(run_drover_ok("%s", command), "others' p99");
    assert_contains(run_drover_ok("%s --block-path '/block?ms=300'", command), "others' p99");
    assert_contains(read_file("page.html"), "others' p99");

    /* In a single process, every other request waits for the block. */
    const json_t *report = parse_json(run_drover_ok("%s --block-path '/block?ms=300' --json", command));
    const json_t *measurements =
        json_object_get(json_array_get(json_object_get(report, "setups"), 0), "figures");
    assert_true(json_get_integer(json_object_get(measurements, "block_p99_us"), "min") > 200000);
}

static void compare_starts_nothing_when_flag_value_is_invalid(void **)
{
    const char *const invalid_flags[] = { "--workers two",
                                          "--workers 1..4",
                                          "--workers 257",
                                          "--workers ,",
                                          "--rounds 1",
                                          "--duration 2h",
                                          "--block-path http://localhost/" };
    for (size_t i = 0; i < countof(invalid_flags); i++) {
        TEST_CASE("%s", invalid_flags[i]);
        struct command_result compare = run_drover("compare 'touch started' %s", invalid_flags[i]);
        assert_int_equal(compare.status, 2);
        assert_contains(compare.err,
                        format_text("%.*s", (int)strcspn(invalid_flags[i], " "), invalid_flags[i]));
    }
    assert_false(file_exists("started"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(compare_names_package_and_skips_replicas_when_haproxy_is_missing),
        SYSTEM_TEST(compare_measures_app_when_latency_exceeds_duration),
        SYSTEM_TEST(compare_reports_latency_of_other_requests_only_with_block_path),
        SYSTEM_TEST(compare_starts_nothing_when_flag_value_is_invalid),
    };
    return RUN_TESTS(tests, argc, argv);
}
