/* The evidence on which a reload accepts or rejects a release, and the rollback window after it. */
#include "tests/harness/release.h"

static const char *const runtimes[] = { "node", "plain" };

/* Returns the stderr of the reload. */
static const char *assert_rejected(const char *fault, const char *message)
{
    TEST_CASE("%s", fault);
    struct command_result reload = reload_with_fault(fault, "--probation 15s");
    assert_int_equal(reload.status, 1);
    assert_contains(reload.err, message);
    return reload.err;
}

static void canary_is_rejected_for_failed_requests_on_pooled_connections(void **)
{
    for (size_t i = 0; i < countof(runtimes); i++) {
        TEST_CASE("%s", runtimes[i]);
        int port = start_release_app(runtimes[i], "none", "-i 1");
        struct traffic *traffic = start_release_traffic(port, 100, true);
        const char *message = assert_rejected("errors", "responded with 5xx to");
        if (strcmp(runtimes[i], "node") == 0) {
            assert_contains(message, "Its last stderr:\nError: the query failed\n    at ");
            assert_int_equal(count_occurrences(message, "the query failed"), 1);
        }
        assert_rejected("resets", "dropped or left unanswered");
        traffic_finish(traffic);
        assert_contains(http_get(port, "/").body, "none");
        run_drover_ok("delete web");
    }
}

static void canary_is_rejected_when_clients_abandon_requests(void **)
{
    for (size_t i = 0; i < countof(runtimes); i++) {
        TEST_CASE("%s", runtimes[i]);
        int port = start_release_app(runtimes[i], "none", "-i 1 --drain-timeout 100ms");
        struct traffic *traffic =
            traffic_start(port, (struct load_options){ .rate = 60, .new_connections = true, .timeout = 900 });
        assert_rejected("no-response", "dropped or left unanswered");
        traffic_finish(traffic);
        run_drover_ok("delete web");
    }
}

/* A client that reuses one connection resembles a proxy with a LIFO pool. */
static void canary_gets_the_only_active_connection(void **)
{
    static const char *const programs[] = { "drover-demo", "server.js" };
    for (size_t i = 0; i < countof(programs); i++) {
        TEST_CASE("%s", programs[i]);
        int port = reserve_port();
        run_drover_ok("start %s --name web -i 1 --listen 127.0.0.1:%d --probation 1m",
                      i ? get_fixture_path(programs[i]) : programs[i], port);
        struct connection *connection = http_connect(port);
        pid_t old_pid = http_request(connection, "/").pid;
        start_background("drover reload web");
        pid_t pid;
        WAIT_UNTIL((pid = http_request(connection, "/").pid) != old_pid);
        assert_true(pid > 0);
        run_drover_ok("delete web");
    }
}

static void single_instance_plain_app_is_compared_with_its_predecessor(void **)
{
    int port = start_release_app("plain", "errors", "");
    /* Without a limit, a busy machine builds a backlog whose clients time out, and the canary spends its
     * probation on connections that are already reset. */
    traffic_start(port, (struct load_options){ .rate = 100, .new_connections = true, .max_connections = 4 });
    struct command_result reload = reload_with_fault("errors", "");
    assert_contains(format_text("%s%s", reload.out, reload.err), ": it had ");
    assert_int_equal(reload.status, 0);
}

static void server_is_starting_until_it_accepts(void **)
{
    int port = start_release_app("plain", "none", "-i 1");
    struct traffic *traffic = start_release_traffic(port, 50, false);
    struct command_result reload = reload_with_fault("slow-boot", "--ready-timeout 2s");
    assert_int_equal(reload.status, 1);
    assert_contains(reload.err, "it listens, but has not accepted a connection");
    assert_no_requests_lost(traffic_finish(traffic));
}

static void crash_loop_after_reload_restores_previous_release(void **)
{
    int port = start_release_app("node", "none", "-i 1");
    assert_int_equal(reload_with_fault("crash", "--probation 0").status, 0);
    WAIT_UNTIL(strstr(run_drover_ok("events web"), "restored the previous release"));
    assert_contains(get_rollback_events(), "keeps crashing");
    WAIT_UNTIL(
        json_get_integer(json_array_get(parse_json(run_drover_ok("crashes web --json")), 0), "count") == 3);
    run_drover_ok("reload web --probation 0");
    assert_contains(http_get(port, "/").body, "none");
}

static void errors_after_reload_and_upgrade_restore_previous_release(void **)
{
    for (size_t i = 0; i < countof(runtimes); i++) {
        TEST_CASE("%s", runtimes[i]);
        int port = start_release_app(runtimes[i], "none", "");
        assert_int_equal(reload_with_fault("errors", "--probation 100ms").status, 0);
        run_drover_ok("upgrade");
        WAIT_UNTIL(strstr(http_get(port, "/").body ?: "", "none"));
        assert_contains(get_rollback_events(), "restoring the previous release");
        run_drover_ok("delete web");
    }
}

static void restart_and_start_fail_when_server_no_longer_listens(void **)
{
    start_release_app("node", "none", "--min-uptime 10ms");
    write_file("app/release.js", "setInterval(() => {}, 1000);\n");
    struct command_result restart = run_drover("restart web --ready-timeout 500ms");
    assert_int_equal(restart.status, 1);
    assert_contains(restart.err, "has not listened");
    run_drover_ok("stop web");
    assert_int_equal(run_drover("start web").status, 1);
}

static void first_start_waits_for_program_that_is_given_a_port(void **)
{
    int port = reserve_port();
    run_drover_ok("start %s --name web --env PORT=%d --env BOOT_MS=1500", get_fixture_path("server.js"),
                  port);
    assert_int_equal(http_get(port, "/").status, 200);
}

/* As do the clients whose requests time out in the queue while a single-instance app restarts. */
static void plain_canary_passes_when_clients_reset_their_connections(void **)
{
    /* The server detects the reset in a write, in a write after REQUEST_ABANDONED_MS, or in poll. */
    static const char *const behaviours[] = { "none", "late-write", "polls-client" };
    for (size_t i = 0; i < countof(behaviours); i++) {
        TEST_CASE("%s", behaviours[i]);
        int port = start_release_app("plain", behaviours[i], "");
        pid_t old_pid = get_serving_pid("web", 0);
        pid_t reload = start_background("drover reload web");
        wait_for_replacement("web", 0, old_pid);
        for (; is_process_alive(reload); sleep_ms(20)) {
            struct connection *connection = http_connect(port);
            http_send_get(connection, "/");
            setsockopt(connection->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
                       sizeof(struct linger));
            http_close(connection);
        }
        struct command_result result = wait_for_exit(reload);
        assert_not_contains(result.err, "rolled back");
        assert_int_equal(result.status, 0);
        run_drover_ok("delete web");
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(canary_is_rejected_for_failed_requests_on_pooled_connections),
        SYSTEM_TEST(canary_is_rejected_when_clients_abandon_requests),
        SYSTEM_TEST(canary_gets_the_only_active_connection),
        SYSTEM_TEST(single_instance_plain_app_is_compared_with_its_predecessor),
        SYSTEM_TEST(server_is_starting_until_it_accepts),
        SYSTEM_TEST(crash_loop_after_reload_restores_previous_release),
        SYSTEM_TEST(errors_after_reload_and_upgrade_restore_previous_release),
        SYSTEM_TEST(restart_and_start_fail_when_server_no_longer_listens),
        SYSTEM_TEST(first_start_waits_for_program_that_is_given_a_port),
        SYSTEM_TEST(plain_canary_passes_when_clients_reset_their_connections),
    };
    return RUN_TESTS(tests, argc, argv);
}
