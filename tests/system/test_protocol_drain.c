/* The drain of a plain program's connections that are not HTTP/1. */
#include "tests/harness/harness.h"

struct scenario {
    const char *protocol;
    int port;
    pid_t worker, client, reload;
};

static void start_scenario(struct scenario *scenario)
{
    scenario->port = reserve_port();
    run_drover_ok(
        "start 'node %s %s' --name %s --runtime plain --env PORT=%d --drain-timeout 10m --min-uptime 10s "
        "--probation 0",
        get_fixture_path("protocol_server.js"), scenario->protocol, scenario->protocol, scenario->port);
    scenario->worker = wait_for_serving(scenario->protocol, 1).pid[0];
    scenario->client = start_background("node %s %s %d", get_fixture_path("protocol_client.js"),
                                        scenario->protocol, scenario->port);
    WAIT_UNTIL(file_exists(format_text("%s.started", scenario->protocol)) &&
               strstr(get_process_output(scenario->client), "fast +OK"));
}

static void start_reload(struct scenario *scenario)
{
    scenario->reload = start_background("drover reload %s", scenario->protocol);
}

static void assert_slow_request_completes(const struct scenario *scenario)
{
    TEST_CASE("%s", scenario->protocol);
    write_file("release", "%s", "");
    WAIT_UNTIL(strstr(get_process_output(scenario->client), "slow +OK"));
}

static void http2_connection_gets_goaway_and_completes_its_calls(void **)
{
    struct scenario scenario = { "h2c" };
    start_scenario(&scenario);
    start_reload(&scenario);
    WAIT_UNTIL(strstr(get_process_output(scenario.client), "goaway 0 2147483647\n"));
    assert_slow_request_completes(&scenario);
    assert_int_equal(wait_for_exit(scenario.client).status, 0);
    assert_int_equal(wait_for_exit(scenario.reload).status, 0);
}

/* One test, so that the apps wait out IDLE_CONNECTION_TIMEOUT_MS together. */
static void reload_ends_busy_connection_between_requests_unless_multiplexed(void **)
{
    run_shell_ok("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost "
                 "-keyout tls.pem -out certificate.pem && cat certificate.pem >>tls.pem");
    struct scenario multiplexed = { "h2" }, scenarios[] = { { "text" }, { "tls" } };
    start_scenario(&multiplexed);
    start_reload(&multiplexed);
    for (size_t i = 0; i < countof(scenarios); i++) {
        start_scenario(&scenarios[i]);
        start_reload(&scenarios[i]);
    }
    for (size_t i = 0; i < countof(scenarios); i++)
        WAIT_UNTIL(strstr(get_process_output(scenarios[i].client), "fast closed"));
    assert_slow_request_completes(&multiplexed);
    for (size_t i = 0; i < countof(scenarios); i++) {
        assert_slow_request_completes(&scenarios[i]);
        assert_int_equal(wait_for_exit(scenarios[i].client).status, 0);
        assert_int_equal(wait_for_exit(scenarios[i].reload).status, 0);
    }
}

static void reload_does_not_wait_for_idle_connection_of_server_that_rejects_http(void **)
{
    struct scenario scenario = { "text" };
    start_scenario(&scenario);
    assert_slow_request_completes(&scenario);
    kill(scenario.client, SIGKILL);
    struct connection *idle = http_connect(scenario.port);
    for (int i = 0; i < 3; i++) {
        http_send(idle, "fast\n");
        assert_int_equal(recv(idle->fd, (char[16]){}, 16, 0), strlen("+OK\n"));
    }
    run_drover_ok("reload text");
    assert_false(is_process_alive(scenario.worker));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(http2_connection_gets_goaway_and_completes_its_calls),
        SYSTEM_TEST(reload_ends_busy_connection_between_requests_unless_multiplexed),
        SYSTEM_TEST(reload_does_not_wait_for_idle_connection_of_server_that_rejects_http),
    };
    return RUN_TESTS(tests, argc, argv);
}
