/* A plain canary that serves one request at a time, so that a long request leaves its queue waiting. */
#include "tests/harness/plain.h"

constexpr int CONNECTION_COUNT = 32;
/* Longer than a canary that supports pings may be unresponsive. */
constexpr msec_t REQUEST_DURATION_MS = 4000;

/* Starts a reload, and blocks both workers until the file "release" exists. Returns the command's pid. */
static pid_t begin_blocked_reload(struct connection *connections[static CONNECTION_COUNT], const char *flags)
{
    int port = reserve_plain_port();
    start_primary("'/usr/bin/python3 %s serial' --name web --workers 1 --probation 3s %s",
                  get_fixture_path("traced_server.py"), flags);
    wait_for_serving("web", 1);
    pid_t reload = start_background("drover reload web");
    wait_for_serving("web", 2);
    for (int i = 0; i < CONNECTION_COUNT; i++) {
        connections[i] = http_connect(port);
        http_send(connections[i], "GET /held/release HTTP/1.0\r\n\r\n");
    }
    return reload;
}

static void canary_passes_after_long_request(void **)
{
    struct connection *connections[CONNECTION_COUNT];
    pid_t reload = begin_blocked_reload(connections, "");
    sleep_ms(REQUEST_DURATION_MS);
    write_file("release", "%s", "");
    for (int i = 0; i < CONNECTION_COUNT; i++)
        assert_int_equal(http_read(connections[i]).status, 200);
    assert_int_equal(wait_for_exit(reload).status, 0);
}

static void canary_is_rejected_at_hang_timeout(void **)
{
    struct connection *connections[CONNECTION_COUNT];
    struct command_result result = wait_for_exit(begin_blocked_reload(connections, "--hang-timeout 1s"));
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "hangs");
}

static void tracing_of_canary_pauses_when_it_makes_system_calls_without_responses(void **)
{
    write_file("busy.py",
               "import os, socket, time\nserver = socket.create_server(('127.0.0.1', %d))\n"
               "server.accept()\nwhile True: os.path.exists('busy') or time.sleep(0.05)\n",
               reserve_port());
    start_primary("'/usr/bin/python3 busy.py' --name web --workers 1 --probation 1m");
    pid_t old_pid = wait_for_serving("web", 1).pid[0];
    start_background("drover reload web");
    struct pid_list pids = wait_for_serving("web", 2);
    pid_t canary = pids.pid[pids.pid[0] == old_pid];
    WAIT_UNTIL(get_process_status_field(canary, "TracerPid") > 0);
    write_file("busy", "%s", "");
    WAIT_UNTIL(get_process_status_field(canary, "TracerPid") == 0);
    assert_string_equal(get_app_string("web", "state"), "reloading");
}

static void rejection_names_health_command_when_canary_fails_it(void **)
{
    run_drover_ok("start 'sleep 600' --name web --workers 1 --health-interval 50ms "
                  "--health-command 'test -z \"$BROKEN\" || mkdir first'");
    assert_contains(run_drover("reload web --env BROKEN=1 --probation 15s").err, "health_command");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(canary_passes_after_long_request),
        SYSTEM_TEST(canary_is_rejected_at_hang_timeout),
        SYSTEM_TEST(tracing_of_canary_pauses_when_it_makes_system_calls_without_responses),
        SYSTEM_TEST(rejection_names_health_command_when_canary_fails_it),
    };
    return RUN_TESTS(tests, argc, argv);
}
