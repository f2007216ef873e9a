/* The IPC channel between the primary and libdrover workers, with valid and invalid peers. */
#include <sys/resource.h>

#include "tests/system/native.h"

static void assert_reloads_lose_nothing(const char *flags, struct load_options load)
{
    struct server cluster = start_cluster("drover-demo", 2, flags);
    struct traffic *traffic = traffic_start(cluster.port, load);
    for (int i = 0; i < 3; i++)
        run_drover_ok("reload web");
    assert_no_requests_lost(traffic_finish(traffic));
    stop_primary(cluster.pid);
    assert_not_contains(read_primary_log(), "SIG");
}

static void reload_loses_no_request_on_busy_keep_alive_connections(void **)
{
    assert_reloads_lose_nothing("", (struct load_options){ .rate = 5000 });
}

static void reload_loses_no_request_on_handed_off_connections(void **)
{
    assert_reloads_lose_nothing(
        "--dispatch round-robin",
        (struct load_options){ .rate = 1000, .new_connections = true, .path = "/slow?ms=5" });
}

static void reload_migrates_idle_and_unused_connections(void **)
{
    struct server cluster = start_cluster("drover-demo", 1, "");
    pid_t old = get_serving_pid("web", 0);
    struct connection *idle[600], *silent = http_connect(cluster.port), *partial = http_connect(cluster.port);
    http_send(partial, "GET / HT");
    for (size_t i = 0; i < countof(idle); i++)
        http_request(idle[i] = http_connect(cluster.port), "/");
    run_drover_ok("reload web");
    pid_t replacement = get_serving_pid("web", 0);
    http_send(partial, "TP/1.1\r\nHost: a\r\n\r\n");
    assert_int_equal(http_read(partial).pid, old);
    http_close(partial);
    WAIT_UNTIL(!is_process_alive(old));
    assert_int_equal(http_request(silent, "/").pid, replacement);
    for (size_t i = 0; i < countof(idle); i++)
        assert_int_equal(http_request(idle[i], "/").pid, replacement);
}

static void scale_up_migrates_connections_to_new_worker(void **)
{
    struct server cluster = start_cluster("drover-demo", 1, "");
    struct traffic *traffic =
        traffic_start(cluster.port, (struct load_options){ .rate = 500, .max_connections = 32 });
    traffic_wait(traffic, 64);
    run_drover_ok("scale web 2");
    WAIT_UNTIL(json_get_integer(get_worker_json("web", 1), "connections") >= 12);
    assert_no_requests_lost(traffic_finish(traffic));
}

static void handoff_goes_to_sibling_when_worker_is_out_of_descriptors(void **)
{
    run_unprivileged();
    struct server cluster =
        start_cluster(get_fixture_path("native_app"), 2, "--dispatch round-robin --nofile 64");
    struct pid_list workers = get_worker_pids("web", "serving");
    struct connection *exhausted = connect_to_worker(cluster, workers.pid[0]);
    http_request(exhausted, "/exhaust-fds");
    for (int i = 0; i < 20; i++)
        assert_int_equal(http_get(cluster.port, "/").pid, workers.pid[1]);
    wait_for_log("Too many open files");
    http_request(exhausted, "/free");
    WAIT_UNTIL(http_get(cluster.port, "/").pid == workers.pid[0]);
}

static void listen_socket_is_resent_when_worker_was_out_of_descriptors(void **)
{
    setenv("NO_DESCRIPTORS", "1", true);
    struct server cluster = start_cluster(get_fixture_path("native_app"), 1, "--nofile 64");
    wait_for_log("Too many open files");
    pid_t worker = get_serving_pid("web", 0);
    assert_int_equal(prlimit(worker, RLIMIT_NOFILE, &(struct rlimit){ 64, 64 }, nullptr), 0);
    assert_int_equal(http_get(cluster.port, "/").pid, worker);
}

static void worker_listens_on_configured_and_own_addresses(void **)
{
    int second_port = reserve_port();
    setenv("ECHO_ADDRESS", "unix:echo.sock", true);
    struct server cluster =
        start_cluster(get_fixture_path("native_app"), 1, format_text("--listen 127.0.0.1:%d", second_port));
    assert_int_equal(http_get(cluster.port, "/").status, 200);
    assert_int_equal(http_get(second_port, "/").status, 200);
    struct connection *echo = http_connect_at(get_temp_path("echo.sock"), nullptr);
    http_send(echo, "hello\n");
    assert_true(http_wait_readable(echo, DEFAULT_TIMEOUT_MS));
    stop_primary(cluster.pid);
    assert_string_equal(http_read_to_end(echo), "hello\nleaving\n");
    assert_contains(read_primary_log(), "cleaned up");
}

static void worker_logs_cause_when_listen_fails(void **)
{
    int port = start_standalone("drover-demo").port;
    setenv("PORT", format_text("%d", port), true);
    start_primary("drover-demo --name web");
    wait_for_log(format_text("127.0.0.1:%d", port));
    wait_for_log("cannot listen: ");
    assert_int_equal(get_worker_pids("web", "serving").count, 0);
}

static void external_sigterm_drains_worker(void **)
{
    struct server cluster = start_cluster("drover-demo", 1, "");
    pid_t old = get_serving_pid("web", 0);
    struct connection *slow = connect_to_worker(cluster, old);
    http_send_get(slow, "/slow?ms=200");
    struct traffic *traffic =
        traffic_start(cluster.port, (struct load_options){ .rate = 500, .new_connections = true });
    kill(old, SIGTERM);
    assert_int_equal(http_read(slow).pid, old);
    http_close(slow);
    WAIT_UNTIL(!is_process_alive(old));
    assert_no_requests_lost(traffic_finish(traffic));
}

static void worker_drains_when_primary_is_killed(void **)
{
    struct server cluster = start_cluster("drover-demo", 1, "");
    pid_t worker = get_serving_pid("web", 0);
    struct connection *slow = connect_to_worker(cluster, worker);
    http_send_get(slow, "/slow?ms=200");
    kill(cluster.pid, SIGKILL);
    assert_int_equal(http_read(slow).status, 200);
    WAIT_UNTIL(!is_process_alive(worker));
}

static void drain_times_out_when_primary_is_killed(void **)
{
    struct server cluster = start_cluster("drover-demo", 1, "--drain-timeout 200ms --kill-timeout 10m");
    pid_t worker = get_serving_pid("web", 0);
    http_send_get(connect_to_worker(cluster, worker), "/slow?ms=600000");
    kill(cluster.pid, SIGKILL);
    WAIT_UNTIL(!is_process_alive(worker));
}

static void drain_timeout_logs_unfinished_work(void **)
{
    struct server cluster = start_cluster(get_fixture_path("native_app"), 1, "--drain-timeout 100ms");
    struct connection *upload = http_connect(cluster.port);
    http_send(upload, "POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\n");
    http_get(cluster.port, "/hold");
    stop_primary(cluster.pid);
    assert_contains(read_primary_log(), "hold \"the nightly export\"");
    assert_contains(read_primary_log(), "POST /upload, ");
    assert_contains(read_primary_log(), "cleaned up");
}

static void stack_names_blocking_function(void **)
{
    struct server cluster = start_cluster("drover-demo", 1, "");
    http_send_get(connect_to_worker(cluster, get_serving_pid("web", 0)), "/block?ms=60000");
    WAIT_UNTIL(strstr(run_drover_ok("stack web"), "at build_monthly_report (drover-demo+0x"));
    WAIT_UNTIL(strstr(run_drover_ok("stack web"), "at drover_run ("));
}

static void stripped_program_is_detected_as_native(void **)
{
    run_shell_ok("strip -o stripped %s", get_build_path("drover-demo"));
    struct server cluster = start_cluster("./stripped", 1, "");
    http_get(cluster.port, "/");
    WAIT_UNTIL(get_metric("drover_requests_total") == 1);
}

static const char *format_wire_target(const char *arguments)
{
    return format_text("'%s %s' --runtime native --dispatch round-robin", get_fixture_path("native_wire"),
                       arguments);
}

static void primary_accepts_older_and_newer_protocol_versions(void **)
{
    static const char *const modes[] = { "first", "later", "shrink" };
    for (size_t i = 0; i < countof(modes); i++) {
        TEST_CASE("%s", modes[i]);
        struct server cluster = start_cluster(format_wire_target(modes[i]), 1, "");
        assert_string_equal(http_get(cluster.port, "/").body, "old");
        assert_int_equal(json_get_integer(get_worker_json("web", 0), "requests"), 1);
        stop_primary(cluster.pid);
    }
}

static void primary_ignores_pid_of_unrelated_process_from_worker(void **)
{
    pid_t unrelated_process = start_background("sleep 60");
    struct server cluster =
        start_cluster(format_wire_target(format_text("first %d", unrelated_process)), 1, "");
    assert_int_not_equal(get_serving_pid("web", 0), unrelated_process);
    stop_primary(cluster.pid);
    assert_true(is_process_alive(unrelated_process));
}

static void worker_is_disconnected_on_protocol_violation(void **)
{
    static const char *const modes[] = { "text", "unknown", "oversized", "extra-ack", "never-reads" };
    struct server cluster = start_cluster("drover-demo", 1, "");
    for (size_t i = 0; i < countof(modes); i++) {
        TEST_CASE("%s", modes[i]);
        const char *expected_log =
            i < 4 ? "sent a malformed message" : "it has stopped reading its IPC channel";
        int before = count_occurrences(read_primary_log(), expected_log);
        run_drover("start %s --name %s --autorestart=false", format_wire_target(modes[i]), modes[i]);
        WAIT_UNTIL(count_occurrences(read_primary_log(), expected_log) > before);
        assert_int_equal(http_get(cluster.port, "/").status, 200);
    }
}

static void ipc_flood_does_not_delay_other_apps(void **)
{
    struct server cluster = start_cluster("drover-demo", 1, "--dispatch round-robin");
    long before = get_process_status_field(cluster.pid, "VmHWM");
    run_drover_ok("start %s --name flood --workers 2", format_wire_target("flood"));
    for (int i = 0; i < 30; i++)
        assert_int_equal(http_get(cluster.port, "/").status, 200);
    assert_growth_below(cluster.pid, "VmHWM", before, 4096);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(reload_loses_no_request_on_busy_keep_alive_connections),
        SYSTEM_TEST(reload_loses_no_request_on_handed_off_connections),
        SYSTEM_TEST(reload_migrates_idle_and_unused_connections),
        SYSTEM_TEST(scale_up_migrates_connections_to_new_worker),
        SYSTEM_TEST(handoff_goes_to_sibling_when_worker_is_out_of_descriptors),
        SYSTEM_TEST(listen_socket_is_resent_when_worker_was_out_of_descriptors),
        SYSTEM_TEST(worker_listens_on_configured_and_own_addresses),
        SYSTEM_TEST(worker_logs_cause_when_listen_fails),
        SYSTEM_TEST(external_sigterm_drains_worker),
        SYSTEM_TEST(worker_drains_when_primary_is_killed),
        SYSTEM_TEST(drain_times_out_when_primary_is_killed),
        SYSTEM_TEST(drain_timeout_logs_unfinished_work),
        SYSTEM_TEST(stack_names_blocking_function),
        SYSTEM_TEST(stripped_program_is_detected_as_native),
        SYSTEM_TEST(primary_accepts_older_and_newer_protocol_versions),
        SYSTEM_TEST(primary_ignores_pid_of_unrelated_process_from_worker),
        SYSTEM_TEST(worker_is_disconnected_on_protocol_violation),
        SYSTEM_TEST(ipc_flood_does_not_delay_other_apps),
    };
    return RUN_TESTS(tests, argc, argv);
}
