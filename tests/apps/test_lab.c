/* Full drills on Node and Python, replicas behind real HAProxy, and the load client compared with wrk. */
#include "tests/harness/harness.h"

#include "supervisor/client/format.h"

#define FAST_DRILL_FLAGS "--calm 300ms --probation 300ms --max-recovery 20s"

/* A full drill exceeds the harness's default timeout. */
static const char *run_with_long_timeout(const char *arguments)
{
    pid_t pid = start_background("drover %s", arguments);
    WAIT_UNTIL_WITHIN(120000, !is_process_alive(pid));
    struct command_result outcome = wait_for_exit(pid);
    if (outcome.status != 0)
        FAIL("drover %s exited with %d:\n%s%s", arguments, outcome.status, outcome.err, outcome.out);
    return outcome.out;
}

static void drill_passes_on_node_app_with_requests_in_flight(void **)
{
    const char *const flag_sets[] = { "--keep-alive", "--dispatch round-robin --seed 1" };
    for (size_t i = 0; i < countof(flag_sets); i++)
        assert_contains(
            run_with_long_timeout(format_text("drill %s --workers 2 --path '/slow?ms=50' --hang-timeout 3s "
                                              "--block-path '/block?ms=500' " FAST_DRILL_FLAGS " %s",
                                              get_fixture_path("server.js"), flag_sets[i])),
            "11 of 11 scenarios passed");
}

static void drill_passes_on_python_server(void **)
{
    assert_contains(
        run_with_long_timeout(format_text("drill 'python3 -m http.server %d' --workers 2 --rate 50 "
                                          "--health-url / --health-interval 1s " FAST_DRILL_FLAGS,
                                          reserve_port())),
        "11 of 11 scenarios passed");
}

static void drill_does_not_affect_live_app_of_fork_mode_pm2_file(void **)
{
    int port = reserve_port();
    write_file("ecosystem.config.js",
               "module.exports = { apps: [{ name: 'web', script: '%s', env: { PORT: %d } }] };",
               get_fixture_path("server.js"), port);
    start_primary("ecosystem.config.js");
    WAIT_UNTIL(http_get(port, "/").status == 200);
    pid_t live_pid = http_get(port, "/").pid;
    run_with_long_timeout(
        "drill ecosystem.config.js --yes --scenario kill-worker,reload,bad-release " FAST_DRILL_FLAGS);
    assert_int_equal(http_get(port, "/").pid, live_pid);
}

static void drill_fails_reload_when_drain_timeout_aborts_requests(void **)
{
    struct command_result drill =
        run_drover("drill %s --path '/slow?ms=800' --drain-timeout 50ms --scenario reload " FAST_DRILL_FLAGS,
                   get_fixture_path("server.js"));
    assert_int_equal(drill.status, 1);
    assert_contains(drill.out, "raise drain_timeout");
}

static double get_median(const json_t *topology, const char *key)
{
    return get_number_member(json_object_get(json_object_get(topology, "figures"), key), "median");
}

static void compare_includes_haproxy_cost_for_replicas(void **)
{
    const char *const addresses[] = { "8080", "./app.sock" };
    for (size_t i = 0; i < countof(addresses); i++) {
        AUTO_JSON json_t *report =
            json_loads(run_with_long_timeout(format_text(
                           "compare drover-demo --listen %s --workers 2 --rounds 2 --duration 200ms --json",
                           addresses[i])),
                       0, nullptr);
        const json_t *topologies = json_object_get(report, "setups");
        const json_t *cluster = json_array_get(topologies, 1),
                     *replicas = json_array_get(topologies, json_array_size(topologies) - 1);
        assert_string_equal(get_text_member(replicas, "name"), "2 replicas");
        assert_int_equal(json_get_integer(replicas, "lost"), 0);
        assert_true(get_median(replicas, "busiest_percent") < 120);
        assert_true(get_median(replicas, "pss_bytes") > get_median(cluster, "pss_bytes"));
        assert_int_equal(json_array_size(json_object_get(report, "verdicts")), 1);
    }
}

static double parse_number_after(const char *text, const char *label)
{
    assert_contains(text, label);
    return strtod(strstr(text, label) + strlen(label), nullptr);
}

/* The app's delay determines both throughput and latency, so the host's speed has little effect. */
static void load_client_matches_wrk_throughput_and_latency(void **)
{
    int port = reserve_port();
    start_primary("drover-demo --listen 127.0.0.1:%d", port);
    wait_for_serving(nullptr, 1);
    const char *wrk = run_shell_ok("wrk -t1 -c16 -d3s --latency 'http://127.0.0.1:%d/slow?ms=50'", port);
    struct traffic *traffic = traffic_start(
        port, (struct load_options){ .max_connections = 16, .path = "/slow?ms=50", .duration = 3000 });
    traffic_wait(traffic, 100000);
    struct load_summary summary = traffic_finish(traffic);
    assert_in_range(100 * summary.responses_per_second / parse_number_after(wrk, "Requests/sec:"), 85, 115);
    assert_in_range(summary.p50_us / (10 * parse_number_after(strstr(wrk, "Distribution"), "50%")), 85, 115);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(drill_passes_on_node_app_with_requests_in_flight),
        SYSTEM_TEST(drill_passes_on_python_server),
        SYSTEM_TEST(drill_does_not_affect_live_app_of_fork_mode_pm2_file),
        SYSTEM_TEST(drill_fails_reload_when_drain_timeout_aborts_requests),
        SYSTEM_TEST(compare_includes_haproxy_cost_for_replicas),
        SYSTEM_TEST(load_client_matches_wrk_throughput_and_latency),
    };
    return RUN_TESTS(tests, argc, argv);
}
