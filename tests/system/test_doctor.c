/* `drover doctor`. Each test causes one condition, and expects that diagnosis and no other. */
#include <sys/stat.h>

#include "supervisor/cli/doctor.h"
#include "supervisor/client/control_client.h"
#include "tests/harness/harness.h"

static const char *join_conditions(const json_t *findings)
{
    const char *names = "";
    const json_t *finding;
    size_t i;
    json_array_foreach (findings, i, finding)
        names = format_text("%s%s%s", names, i ? " " : "", json_get_string(finding, "condition"));
    return names;
}

/* Runs `drover doctor` until it reports exactly `conditions`, and returns its stdout. It retries because a
 * worker that is descheduled during one run really has a blocked loop, which can mask the injected fault. */
static const char *wait_for_diagnosis(const char *conditions, const char *duration)
{
    for (msec_t start_ms = get_time_ms();;) {
        struct command_result result = run_drover("doctor web --json --duration %s", duration);
        AUTO_JSON json_t *findings = json_loads(result.out, 0, nullptr);
        if (findings && strcmp(join_conditions(findings), conditions) == 0) {
            assert_int_equal(result.status, 1);
            return result.out;
        }
        if (!findings || get_time_ms() - start_ms > DEFAULT_TIMEOUT_MS)
            FAIL("expected \"%s\", and got:\n%s%s", conditions, result.out, result.err);
    }
}

static int start_node(const char *flags, int worker_count, const char *fault)
{
    int port = reserve_port();
    start_primary("%s --name web --workers %d --listen 127.0.0.1:%d %s -- %s", get_fixture_path("faulty.js"),
                  worker_count, port, flags, fault);
    wait_for_serving("web", worker_count);
    if (*fault)
        assert_int_equal(http_get(port, "/fault").status, 200);
    return port;
}

static int start_demo(const char *flags, int worker_count)
{
    int port = reserve_port();
    start_primary("%s --name web --workers %d --listen 127.0.0.1:%d %s", get_build_path("drover-demo"),
                  worker_count, port, flags);
    wait_for_serving("web", worker_count);
    return port;
}

static void doctor_reports_nothing_for_healthy_app_under_load(void **)
{
    struct traffic *traffic = traffic_start(start_demo("", 2), (struct load_options){ .rate = 300 });
    struct command_result result;
    WAIT_UNTIL((result = run_drover("doctor --duration 500ms")).status == 0);
    assert_contains(result.out, "Nothing is wrong.");
    assert_no_requests_lost(traffic_finish(traffic));
}

static void doctor_reports_blocked_loop_with_stack(void **)
{
    start_node("", 1, "blocked");
    wait_for_workers("web", "stalled", 1);
    struct command_result result;
    WAIT_UNTIL(strstr((result = run_drover("doctor --duration 500ms")).out, "resizeEveryImage"));
    assert_int_equal(result.status, 1);
    assert_contains(result.out, "web[0] (pid ");
    assert_contains(result.out, "a blocked event loop");
    assert_int_equal(count_occurrences(result.out, "Remedy: "), 1);
}

static void doctor_captures_stack_during_repeated_short_blocks(void **)
{
    traffic_start(start_demo("", 1), (struct load_options){ .path = "/block?ms=300", .rate = 2 });
    WAIT_UNTIL(strstr(run_drover("doctor --duration 1s").out, "build_monthly_report"));
}

static void doctor_reports_saturated_loop_under_many_short_requests(void **)
{
    traffic_start(start_node("", 1, ""), (struct load_options){ .path = "/spin", .max_connections = 16 });
    WAIT_UNTIL(get_metric("drover_loop_utilization_ratio") > 0.9);
    wait_for_diagnosis("saturated_loop", "500ms");
}

static void doctor_reports_saturated_pool_when_all_threads_block(void **)
{
    assert_int_equal(mkfifo(get_temp_path("fifo"), 0600), 0);
    start_node("", 1, "stuck-pool");
    WAIT_UNTIL(get_metric("drover_pool_recent_wait_seconds") > 0.5);
    wait_for_diagnosis("saturated_pool", "500ms");
}

static void doctor_reports_memory_growth_for_leak(void **)
{
    start_node("", 1, "leak");
    assert_contains(wait_for_diagnosis("memory_growth", "1s"), "a minute");
}

static void doctor_reports_descriptors_near_limit(void **)
{
    start_node("--nofile 100", 1, "descriptors");
    assert_contains(wait_for_diagnosis("descriptors", "500ms"), "of its 100 descriptors");
}

static void doctor_reports_queue_overflow_when_server_does_not_accept(void **)
{
    int port = reserve_port();
    write_file("no_accept.py",
               "import socket, time\n"
               "server = socket.create_server(('127.0.0.1', %d))\n"
               "time.sleep(600)\n",
               port);
    start_primary("'python3 no_accept.py' --name web --backlog 4 --listen 127.0.0.1:%d", port);
    wait_for_serving("web", 1);
    struct load_options load = { .rate = 50, .new_connections = true, .timeout = 100 };
    traffic_start(port, load);
    WAIT_UNTIL(get_metric("drover_accept_queue_overflows_total") > 0);
    assert_contains(wait_for_diagnosis("queue_overflow", "500ms"), format_text("127.0.0.1:%d", port));
}

static void doctor_reports_uneven_load_for_single_sticky_client(void **)
{
    int port = start_demo("--sticky", 2);
    assert_int_equal(http_request(http_connect(port), "/").status, 200);
    traffic_start(port, (struct load_options){ .rate = 300, .max_connections = 8 });
    assert_contains(wait_for_diagnosis("uneven_load", "500ms"), "the others 0 each");
}

static void doctor_reports_crash_loop_after_repeated_crashes(void **)
{
    write_file("app", "#!/bin/sh\n[ -e broken ] && exit 3\nexec sleep 600\n");
    start_primary("./app --name web --min-uptime 50ms");
    pid_t worker = wait_for_serving("web", 1).pid[0];
    write_file("broken", "%s", "");
    kill(worker, SIGKILL);
    WAIT_UNTIL(get_app_number("web", "restarts") >= 3);
    assert_contains(wait_for_diagnosis("crash_loop", "500ms"), "code 3");
}

/* Diagnoses a real status report whose cgroup limits are replaced with the JSON object `resources`.
 * Returns the condition names. */
static const char *diagnose_with_resources(const char *resources)
{
    struct error err;
    struct sample_history history = {};
    AUTO_JSON json_t *report = nullptr, *limits = json_loads(resources, 0, nullptr);
    assert_int_equal(
        client_request_once(nullptr, json_pack("{ss sb}", "do", "status", "detail", true), &report, &err), 0);
    json_object_update_existing(json_object_get(json_object_get(report, "primary"), "resources"), limits);
    for (int i = 0; i < 10; i++)
        assert_true(sample_history_add_report(&history, report, json_object_get(report, "apps"), i * 100));
    AUTO_JSON json_t *findings = doctor_diagnose(&history);
    sample_history_deinit(&history);
    return join_conditions(findings);
}

static void doctor_compares_workers_with_cgroup_limits(void **)
{
    start_demo("", 3);
    static const struct {
        const char *resources, *conditions;
    } cases[] = {
        { "{\"cpu_quota\": 2.0}", "over_quota" },
        { "{\"cpu_quota\": 2.5}", "" },
        { "{\"cpu_quota\": 0, \"memory_limit\": 1000000000, \"memory_used\": 950000000}", "memory_limit" },
        { "{\"cpu_quota\": 0, \"memory_limit\": 1000000000, \"memory_used\": 600000000}", "" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i].resources);
        WAIT_UNTIL(strcmp(diagnose_with_resources(cases[i].resources), cases[i].conditions) == 0);
    }
}

static void doctor_rejects_invalid_arguments(void **)
{
    struct command_result result = run_drover("doctor");
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "no primary is running");
    assert_int_equal(run_drover("doctor --duration soon").status, 2);
    start_demo("", 1);
    assert_contains(run_drover("doctor wbe").err, "web");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(doctor_reports_nothing_for_healthy_app_under_load),
        SYSTEM_TEST(doctor_reports_blocked_loop_with_stack),
        SYSTEM_TEST(doctor_captures_stack_during_repeated_short_blocks),
        SYSTEM_TEST(doctor_reports_saturated_loop_under_many_short_requests),
        SYSTEM_TEST(doctor_reports_saturated_pool_when_all_threads_block),
        SYSTEM_TEST(doctor_reports_memory_growth_for_leak),
        SYSTEM_TEST(doctor_reports_descriptors_near_limit),
        SYSTEM_TEST(doctor_reports_queue_overflow_when_server_does_not_accept),
        SYSTEM_TEST(doctor_reports_uneven_load_for_single_sticky_client),
        SYSTEM_TEST(doctor_reports_crash_loop_after_repeated_crashes),
        SYSTEM_TEST(doctor_compares_workers_with_cgroup_limits),
        SYSTEM_TEST(doctor_rejects_invalid_arguments),
    };
    return RUN_TESTS(tests, argc, argv);
}
