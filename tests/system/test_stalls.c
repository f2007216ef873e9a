/* Workers that block, hang or are overloaded. */
#include "tests/harness/app_variants.h"

static void check_stalled_worker_is_bypassed(struct test_app *app)
{
    struct pid_list workers = test_app_run(app, 2, "");
    kill(workers.pid[0], SIGSTOP);
    /* In round-robin mode one connection is already in the stalled worker's IPC channel, so only that
     * worker can serve it. */
    bool may_delay_one = strcmp(app->dispatch, "round-robin") == 0;
    struct connection *delayed = nullptr;
    for (int i = 0; i < 20; i++) {
        struct connection *connection = http_connect(app->port);
        http_send_get(connection, "/");
        if (may_delay_one && !delayed && !http_wait_readable(connection, 2000))
            delayed = connection;
        else
            assert_int_equal(http_read(connection).pid, workers.pid[1]);
    }
    assert_int_equal(wait_for_workers("web", "stalled", 1).pid[0], workers.pid[0]);
    kill(workers.pid[0], SIGCONT);
    if (delayed)
        assert_int_equal(http_read(delayed).status, 200);
    WAIT_UNTIL(count_responses_from(app->port, 10, workers.pid[0]) > 0);
    assert_int_equal(get_app_number("web", "restarts"), 0);
}

static void stalled_worker_gets_no_connections_until_it_recovers(void **)
{
    for_each_test_app(check_stalled_worker_is_bypassed);
}

static void hung_worker_is_logged_with_stack_and_replaced(void **)
{
    static const char *const cases[][2] = { { "node", "buildMonthlyReport" }, { "native", "drover-demo" } };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i][0]);
        struct test_app app = { cases[i][0], "reuseport", reserve_port() };
        app.primary_pid = start_primary(
            "%s --name web --runtime %s --hang-timeout 2s --drain-timeout 500ms --listen 127.0.0.1:%d",
            test_app_get_gated_program(&app), app.runtime, app.port);
        pid_t hung = wait_for_serving("web", 1).pid[0];
        write_file("gate", "closed");
        http_send_get(http_connect(app.port), "/block?ms=60000");
        WAIT_UNTIL(strstr(run_drover_ok("stack web"), cases[i][1]) &&
                   strstr(get_process_output(app.primary_pid), "has been blocked"));
        run_shell_ok("rm gate");
        struct response queued = http_get(app.port, "/");
        assert_int_equal(queued.status, 200);
        assert_int_not_equal(queued.pid, hung);
        WAIT_UNTIL(!is_process_alive(hung));
        assert_contains(strstr(get_process_output(app.primary_pid), "has been blocked"), cases[i][1]);
        WAIT_UNTIL(get_metric("drover_restarts_total{cause=\"hang\"}") == 1);
        stop_primary(app.primary_pid);
    }
}

static void watchdog_kills_no_worker_after_machine_pause(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    struct pid_list workers = test_app_run(&app, 2, "--hang-timeout 4s");
    kill(workers.pid[0], SIGSTOP);
    kill(workers.pid[1], SIGSTOP);
    wait_for_workers("web", "stalled", 2);
    pid_t primary = get_primary_pid();
    kill(primary, SIGSTOP);
    sleep_ms(4500);
    kill(primary, SIGCONT);
    assert_int_equal(get_worker_pids("web", "stalled").count, 2);
    sleep_ms(200);
    kill(workers.pid[0], SIGCONT);
    kill(workers.pid[1], SIGCONT);
    assert_memory_equal(wait_for_serving("web", 2).pid, workers.pid, 2 * sizeof(pid_t));
    assert_not_contains(read_primary_log(), "hangs");
}

static void watchdog_kills_no_worker_under_overload(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    struct pid_list workers = test_app_run(&app, 2, "--hang-timeout 2s");
    struct traffic *traffic = traffic_start(
        app.port,
        (struct load_options){ .max_connections = 8, .new_connections = true, .path = "/block?ms=30" });
    traffic_wait(traffic, 150);
    assert_no_requests_lost(traffic_finish(traffic));
    assert_memory_equal(wait_for_serving("web", 2).pid, workers.pid, 2 * sizeof(pid_t));
    assert_not_contains(read_primary_log(), "hangs");
}

static void non_listening_worker_is_killed_only_with_explicit_hang_timeout(void **)
{
    write_file("busy.js",
               "setTimeout(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0), 200);\n");
    write_file("app.ini", "[app lenient]\ncommand = busy.js\nmin_uptime = 0\n"
                          "[app strict]\ncommand = busy.js\nmin_uptime = 0\nhang_timeout = 500ms\n");
    start_primary("app.ini");
    WAIT_UNTIL(get_app_number("strict", "restarts") >= 2);
    assert_int_equal(get_app_number("lenient", "restarts"), 0);
}

static void restart_skips_drain_of_hung_worker(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    kill(test_app_run(&app, 1, "--hang-timeout 1s --drain-timeout 5m").pid[0], SIGSTOP);
    run_drover_ok("restart web");
    assert_int_equal(http_get(app.port, "/").status, 200);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(stalled_worker_gets_no_connections_until_it_recovers),
        SYSTEM_TEST(hung_worker_is_logged_with_stack_and_replaced),
        SYSTEM_TEST(restart_skips_drain_of_hung_worker),
        SYSTEM_TEST(watchdog_kills_no_worker_after_machine_pause),
        SYSTEM_TEST(watchdog_kills_no_worker_under_overload),
        SYSTEM_TEST(non_listening_worker_is_killed_only_with_explicit_hang_timeout),
    };
    return RUN_TESTS(tests, argc, argv);
}
