/* Tests how drills and comparisons evaluate and render synthetic measurements. */
#include "tests/harness/harness.h"

#include "supervisor/lab/drill.h"
#include "supervisor/lab/drill_report.h"
#include "supervisor/lab/ranking.h"
#include "supervisor/lab/verdict.h"

constexpr int MS = 1000;
constexpr int FAULT_US = 500 * MS;

/* A worker is killed at 500 ms and replaced 50 ms later. The request due at `due_ms` ends with `outcome`
 * after 20 ms. */
static json_t *evaluate_kill_scenario(struct drill_limits limits, int due_ms, enum request_outcome outcome)
{
    struct target_app target = { .definition.config = { .autorestart = true, .kill_timeout = 10000 } };
    struct drill drill = { &target, .limits = limits };
    struct scenario_run run = { &drill,
                                &target,
                                scenario_find("kill-worker"),
                                .worker_count = 2,
                                .fault_us = FAULT_US,
                                .recovery_from_us = FAULT_US,
                                .recovered_us = FAULT_US + 50 * MS,
                                .recovery_limit = 1000,
                                .markers = autofree_json(json_array()),
                                .violations = autofree_json(json_array()),
                                .notes = autofree_json(json_array()) };
    scenario_run_allow_losses(&run, FAULT_US, FAULT_US + MS);
    struct request_sample samples[100];
    for (int i = 0; i < 100; i++)
        samples[i] = (struct request_sample){ i * 10 * MS, 20 * MS,
                                              .outcome = i * 10 == due_ms ? outcome : OUTCOME_OK };
    struct trace trace = { samples, countof(samples), .stopped_us = 1000 * MS, .idle_us = 900 * MS };
    return autofree_json(verdict_evaluate(&run, &trace, nullptr));
}

static bool does_kill_scenario_pass(int max_lost, msec_t max_recovery, int due_ms,
                                    enum request_outcome outcome)
{
    return json_get_bool(
        evaluate_kill_scenario((struct drill_limits){ max_lost, max_recovery }, due_ms, outcome), "passed");
}

static void verdict_allows_only_in_flight_resets_when_worker_is_killed(void **)
{
    assert_true(does_kill_scenario_pass(SETTING_AUTO, SETTING_AUTO, 490, OUTCOME_RESET));
    assert_false(does_kill_scenario_pass(SETTING_AUTO, SETTING_AUTO, 470, OUTCOME_RESET));
    assert_false(does_kill_scenario_pass(SETTING_AUTO, SETTING_AUTO, 510, OUTCOME_RESET));
    assert_false(does_kill_scenario_pass(SETTING_AUTO, SETTING_AUTO, 490, OUTCOME_REFUSED));
    assert_false(does_kill_scenario_pass(SETTING_AUTO, SETTING_AUTO, 490, OUTCOME_TIMEOUT));
    assert_false(does_kill_scenario_pass(SETTING_AUTO, SETTING_AUTO, 490, OUTCOME_BAD_STATUS));
}

static void verdict_uses_explicit_limits_instead_of_defaults(void **)
{
    assert_false(does_kill_scenario_pass(0, SETTING_AUTO, 490, OUTCOME_RESET));
    assert_true(does_kill_scenario_pass(1, SETTING_AUTO, 900, OUTCOME_REFUSED));
    assert_true(does_kill_scenario_pass(SETTING_AUTO, 50, 0, OUTCOME_OK));
    assert_false(does_kill_scenario_pass(SETTING_AUTO, 49, 0, OUTCOME_OK));
}

static void reports_escape_markup_in_names_and_output(void **)
{
    const char *markup = "</title><script>a</script> \"&amp; ]]> \x1b[2J \xef\xbf\xbf";
    json_t *scenario = evaluate_kill_scenario((struct drill_limits){ 0, SETTING_AUTO }, 490, OUTCOME_RESET);
    json_object_update_new(scenario, json_pack("{ss s[s] s[s] s[s]}", "how", markup, "misses", markup,
                                               "notes", markup, "events", markup));
    json_t *report = autofree_json(
        json_pack("{ss s{ss} s[O]}", "app", markup, "load", "path", markup, "scenarios", scenario));
    AUTO_BUFFER struct buffer page = {}, junit = {};
    drill_render_html(report, &page);
    assert_not_contains(page.data, "<script");
    assert_int_equal(count_occurrences(page.data, "&#60;script&#62;"), 7);

    drill_render_junit(report, &junit);
    write_file("drill.xml", "%s", junit.data);
    assert_contains(run_shell_ok("python3 -c 'import xml.etree.ElementTree as x; "
                                 "print(x.parse(\"drill.xml\").find(\".//failure\").get(\"message\"))'"),
                    "</title><script>a</script> \"&amp; ]]>");
}

static void scenario_shuffle_repeats_for_same_seed(void **)
{
    struct scenario_list lists[3];
    const int seeds[] = { 7, 7, 8 };
    for (size_t i = 0; i < countof(seeds); i++) {
        assert_int_equal(scenario_list_select(&lists[i], &(struct string_list){}, false, &(struct error){}),
                         0);
        scenario_list_shuffle(&lists[i], seeds[i]);
    }
    assert_memory_equal(lists[0].items, lists[1].items, sizeof lists[0].items);
    assert_memory_not_equal(lists[0].items, lists[2].items, sizeof lists[0].items);
    unsigned seen = 0;
    for (size_t i = 0; i < lists[2].count; i++)
        seen |= 1U << (lists[2].items[i] - scenario_table);
    assert_int_equal(seen, (1U << scenario_count) - 1);
}

static struct topology make_measured_topology(enum topology_type type, int workers, int64_t min, int64_t max)
{
    struct topology topology = { type, workers, .round_count = 3 };
    memcpy(topology.samples[MEASUREMENT_THROUGHPUT], (int64_t[]){ max, min, (min + max) / 2 },
           3 * sizeof min);
    return topology;
}

static json_t *build_ranking_report(const struct topology *topologies, size_t count, int cores)
{
    json_t *report = autofree_json(json_pack("{s[]}", "notes"));
    rank_topologies(topologies, count, cores, report);
    return report;
}

static const char *get_recommended_name(const struct topology *topologies, size_t count)
{
    return get_text_member(json_object_get(build_ranking_report(topologies, count, 8), "recommendation"),
                           "name");
}

static void ranking_recommends_simplest_topology_when_fastest_tie(void **)
{
    struct topology topologies[] = { make_measured_topology(TOPOLOGY_SINGLE, 1, 900, 1100),
                                     make_measured_topology(TOPOLOGY_REUSEPORT, 2, 1700, 1900),
                                     make_measured_topology(TOPOLOGY_REPLICAS, 2, 1850, 2250) };
    assert_string_equal(get_recommended_name(topologies, 3), "cluster of 2 (reuseport)");
    assert_contains(json_string_value(json_array_get(
                        json_object_get(build_ranking_report(topologies, 3, 8), "verdicts"), 0)),
                    "a tie in throughput");
    topologies[2] = make_measured_topology(TOPOLOGY_REPLICAS, 2, 2100, 2300);
    assert_string_equal(get_recommended_name(topologies, 3), "2 replicas");
    topologies[2].lost_count = 1;
    assert_string_equal(get_recommended_name(topologies, 3), "cluster of 2 (reuseport)");
}

static void ranking_projects_throughput_only_when_workers_exceed_cores(void **)
{
    struct topology topologies[] = { make_measured_topology(TOPOLOGY_SINGLE, 1, 1000, 1000),
                                     make_measured_topology(TOPOLOGY_REUSEPORT, 4, 1900, 1900) };
    json_t *small = build_ranking_report(topologies, 2, 2), *large = build_ranking_report(topologies, 2, 8);
    assert_contains(json_string_value(json_array_get(json_object_get(small, "notes"), 0)),
                    "too few for 4 workers");
    assert_int_equal(
        json_get_integer(json_array_get(json_object_get(small, "setups"), 1), "projected_per_second"), 4000);
    assert_int_equal(json_array_size(json_object_get(large, "notes")), 0);
    assert_true(json_is_null(
        json_object_get(json_array_get(json_object_get(large, "setups"), 1), "projected_per_second")));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(verdict_allows_only_in_flight_resets_when_worker_is_killed),
        SYSTEM_TEST(verdict_uses_explicit_limits_instead_of_defaults),
        SYSTEM_TEST(reports_escape_markup_in_names_and_output),
        SYSTEM_TEST(scenario_shuffle_repeats_for_same_seed),
        SYSTEM_TEST(ranking_recommends_simplest_topology_when_fastest_tie),
        SYSTEM_TEST(ranking_projects_throughput_only_when_workers_exceed_cores),
    };
    return RUN_TESTS(tests, argc, argv);
}
