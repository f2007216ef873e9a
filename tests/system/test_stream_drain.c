/* In a drain, finite streams finish, and endless ones are closed gradually. */
#include "tests/harness/harness.h"

constexpr int STREAM_COUNT = 10;

static int port;

static pid_t start_web(const char *program, const char *flags)
{
    port = reserve_port();
    start_primary("%s --name web -i 1 --listen 127.0.0.1:%d --probation 0 %s", program, port, flags);
    return wait_for_serving("web", 1).pid[0];
}

static struct connection *open_stream(const char *method, const char *path, const char *headers)
{
    struct connection *connection = http_connect(port);
    http_send(connection, "%s %s HTTP/1.1\r\nHost: x\r\n%s\r\n", method, path, headers);
    assert_true(http_wait_readable(connection, DEFAULT_TIMEOUT_MS));
    return connection;
}

/* Longer than any grace period of a connection that the drain does not wait for. */
static void outlast_grace_period(void)
{
    wait_for_workers("web", "draining", 1);
    sleep_ms(1300);
}

static void finite_event_streams_finish_during_reload_and_stop(void **)
{
    const char *const programs[] = { get_fixture_path("migration_app.js"),
                                     get_fixture_path("event_stream_app") };
    for (size_t i = 0; i < countof(programs); i++) {
        TEST_CASE("%s", programs[i]);
        pid_t old_worker = start_web(programs[i], "--drain-timeout 1h");
        struct connection *old_stream = open_stream("GET", "/events", "Accept: text/event-stream\r\n");
        run_drover_ok("reload web");
        pid_t new_worker = get_serving_pid("web", 0);
        outlast_grace_period();
        kill(old_worker, SIGUSR2);
        assert_contains(http_read(old_stream).body, "data: last");
        http_close(old_stream);
        WAIT_UNTIL(!is_process_alive(old_worker));

        struct connection *new_stream = open_stream("POST", "/events", "Accept: text/event-stream\r\n");
        pid_t stop = start_background("drover stop web");
        outlast_grace_period();
        kill(new_worker, SIGUSR2);
        assert_contains(http_read(new_stream).body, "data: last");
        http_close(new_stream);
        assert_int_equal(wait_for_exit(stop).status, 0);
        stop_primary(get_init_pid());
    }
}

static int get_draining_connection_count(void)
{
    json_t *worker;
    size_t index;
    json_array_foreach (json_object_get(get_app_json("web"), "workers"), index, worker)
        if (strcmp(json_get_string(worker, "state"), "draining") == 0)
            return (int)json_get_integer(worker, "connections");
    return 0;
}

static void endless_streams_are_closed_gradually(void **)
{
    const struct {
        const char *program, *headers, *expected_end;
    } cases[] = {
        { get_fixture_path("migration_app.js"), "Connection: Upgrade\r\nUpgrade: websocket\r\n",
          "\x88\x02\x03\xe9" },
        { get_fixture_path("migration_app.js"), "", "data: first" },
        { get_fixture_path("event_stream_app"), "", "\r\n0\r\n\r\n" },
        { "drover-demo", "", "\r\n0\r\n\r\n" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s %s", cases[i].program, cases[i].headers);
        pid_t old_worker = start_web(cases[i].program, "--drain-timeout 2s");
        struct connection *streams[STREAM_COUNT];
        for (int k = 0; k < STREAM_COUNT; k++)
            streams[k] = open_stream("GET", "/events", cases[i].headers);
        start_background("drover reload web");
        /* The oldest is closed first. */
        assert_contains(http_read_to_end(streams[0]), cases[i].expected_end);
        assert_true(get_draining_connection_count() > 0);
        for (int k = 1; k < STREAM_COUNT; k++)
            assert_contains(http_read_to_end(streams[k]), cases[i].expected_end);
        WAIT_UNTIL(!is_process_alive(old_worker));
        stop_primary(get_init_pid());
    }
}

static void later_request_of_unknown_protocol_finishes(void **)
{
    pid_t old_worker = start_web(get_fixture_path("migration_app.js"), "-- tcp");
    struct connection *connection = http_connect(port);
    http_send(connection, "first\n");
    assert_true(http_wait_readable(connection, DEFAULT_TIMEOUT_MS));
    http_send(connection, "hold\n");
    wait_for_log("holding");
    run_drover_ok("reload web");
    outlast_grace_period();
    kill(old_worker, SIGUSR2);
    assert_string_equal(http_read_to_end(connection), "first\nhold\n");
}

static void event_source_does_not_delay_restart(void **)
{
    const char *const programs[] = { get_fixture_path("migration_app.js"),
                                     get_fixture_path("event_stream_app") };
    for (size_t i = 0; i < countof(programs); i++) {
        TEST_CASE("%s", programs[i]);
        start_web(programs[i], "--drain-timeout 1h");
        open_stream("GET", "/events", "Accept: text/event-stream\r\n");
        run_drover_ok("restart web");
        stop_primary(get_init_pid());
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(finite_event_streams_finish_during_reload_and_stop),
        SYSTEM_TEST(endless_streams_are_closed_gradually),
        SYSTEM_TEST(later_request_of_unknown_protocol_finishes),
        SYSTEM_TEST(event_source_does_not_delay_restart),
    };
    return RUN_TESTS(tests, argc, argv);
}
