/* The systemd protocols that a plain program may use: LISTEN_FDS and NOTIFY_SOCKET. */
#include "tests/harness/plain.h"

static const char *format_activation_flags(int port, const char *flags)
{
    return format_text("--socket-activation --listen 127.0.0.1:%d --probation 0 %s", port, flags);
}

static const char *get_process_variable(pid_t pid, const char *name)
{
    return run_shell_ok("tr '\\0' '\\n' < /proc/%d/environ | sed -n 's/^%s=//p' | tr -d '\\n'", pid, name);
}

static void socket_activation_passes_listen_fds_to_each_worker(void **)
{
    int port = reserve_plain_port();
    struct pid_list workers = run_plain_app(
        "inherit", 2,
        format_activation_flags(port, format_text("--listen 127.0.0.1:%d --min-uptime 50ms", port + 1)));
    assert_all_workers_respond(port, &workers);
    assert_string_equal(get_process_variable(workers.pid[0], "LISTEN_FDS"), "2");
    assert_string_equal(get_process_variable(workers.pid[0], "LISTEN_FDNAMES"), "web:web");
    assert_contains(http_get(port, "/options").body, "nodelay=1 keepalive=0 cloexec=0 nonblock=0");
    assert_reloads_without_loss(port, "/slow?ms=20");
}

static void worker_is_ready_before_min_uptime_after_notify_listen_or_probe(void **)
{
    static const char *const cases[][2] = {
        { "inherit await ready", "--adopt=false" },
        { "inherit await listen", "" },
        { "inherit await", "--health-url /health" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("steps \"%s\", flags \"%s\"", cases[i][0], cases[i][1]);
        int port = reserve_plain_port();
        pid_t primary = start_plain_app(
            cases[i][0], 1, format_activation_flags(port, format_text("--min-uptime 50s %s", cases[i][1])));
        pid_t worker = wait_for_workers("web", "starting", 1).pid[0];
        const char *go_path = write_file("go", "%s", "");
        wait_for_serving("web", 1);
        assert_int_equal(count_responses_from(port, 1, worker), 1);
        stop_primary(primary);
        unlink(go_path);
    }
}

static void workers_share_activated_unix_socket(void **)
{
    const char *path = get_temp_path("web.sock");
    struct pid_list workers =
        run_plain_app("inherit ready", 2, format_text("--socket-activation --listen %s", path));
    for (int i = 0; i < 2; i++) {
        TEST_CASE("slot %d", i);
        WAIT_UNTIL(http_get_at(path, "/").pid == workers.pid[i]);
    }
}

static void worker_gets_no_connection_before_it_sends_ready(void **)
{
    int port = reserve_plain_port();
    const char *go_path = write_file("go", "%s", "");
    pid_t old_worker =
        run_plain_app("bind listen await barrier ready", 1, "--wait-ready --probation 0").pid[0];
    unlink(go_path);
    pid_t reload = start_background("drover reload web");
    pid_t new_worker = wait_for_workers("web", "starting", 1).pid[0];
    WAIT_UNTIL(*get_process_variable(new_worker, "NOTIFY_SOCKET") == '@');

    /* A notify message from a process outside the worker must be ignored. */
    start_background("env NOTIFY_SOCKET=%s PORT=%d %s barrier ready barrier bind listen",
                     get_process_variable(new_worker, "NOTIFY_SOCKET"), port + 1,
                     get_fixture_path("plain_server"));
    WAIT_UNTIL(http_connect(port + 1)->error == 0);
    assert_int_equal(count_responses_from(port, 20, old_worker), 20);

    write_file("go", "%s", "");
    assert_int_equal(wait_for_exit(reload).status, 0);
    assert_int_equal(count_responses_from(port, 5, new_worker), 5);
}

static void worker_does_not_inherit_systemd_variables_of_primary(void **)
{
    reserve_plain_port();
    setenv("NOTIFY_SOCKET", get_temp_path("manager"), 1);
    setenv("WATCHDOG_PID", "1", 1);
    setenv("LISTEN_FDNAMES", "outer", 1);
    struct pid_list workers = run_plain_app("bind listen", 2, "--hang-timeout 7s");
    assert_int_equal(get_process_variable(workers.pid[0], "NOTIFY_SOCKET")[0], '@');
    assert_string_not_equal(get_process_variable(workers.pid[0], "NOTIFY_SOCKET"),
                            get_process_variable(workers.pid[1], "NOTIFY_SOCKET"));
    assert_string_equal(get_process_variable(workers.pid[0], "WATCHDOG_USEC"), "7000000");
    assert_string_equal(get_process_variable(workers.pid[0], "WATCHDOG_PID"), "");
    assert_string_equal(get_process_variable(workers.pid[0], "LISTEN_FDNAMES"), "");
}

static void watchdog_applies_from_first_message_and_across_upgrade(void **)
{
    int port = reserve_plain_port();
    pid_t worker = run_plain_app("bind listen", 1, "--hang-timeout 200ms").pid[0];
    sleep_ms(400);
    assert_int_equal(http_get(port, "/notify?WATCHDOG_USEC=2500000").pid, worker);
    for (msec_t start_ms = get_time_ms(); get_time_ms() - start_ms < 2700; sleep_ms(20))
        assert_int_equal(http_get(port, "/notify?WATCHDOG=1").pid, worker);
    assert_not_contains(read_primary_log(), "WATCHDOG");
    run_drover_ok("upgrade");
    wait_for_log("sent no WATCHDOG=1 for 2.5 s");
    wait_for_replacement("web", 0, worker);
}

static void worker_is_replaced_when_it_sends_watchdog_trigger_or_stopping(void **)
{
    int port = reserve_plain_port();
    run_plain_app("bind listen", 1, "");
    static const char *const messages[] = { "WATCHDOG=trigger", "STOPPING=1" };
    for (size_t i = 0; i < countof(messages); i++) {
        TEST_CASE("%s", messages[i]);
        struct connection *connection = http_connect(port);
        pid_t worker = http_request(connection, format_text("/notify?%s", messages[i])).pid;
        http_close(connection);
        WAIT_UNTIL(!is_process_alive(worker));
        wait_for_serving("web", 1);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(socket_activation_passes_listen_fds_to_each_worker),
        SYSTEM_TEST(worker_is_ready_before_min_uptime_after_notify_listen_or_probe),
        SYSTEM_TEST(workers_share_activated_unix_socket),
        SYSTEM_TEST(worker_gets_no_connection_before_it_sends_ready),
        SYSTEM_TEST(worker_does_not_inherit_systemd_variables_of_primary),
        SYSTEM_TEST(watchdog_applies_from_first_message_and_across_upgrade),
        SYSTEM_TEST(worker_is_replaced_when_it_sends_watchdog_trigger_or_stopping),
    };
    return RUN_TESTS(tests, argc, argv);
}
