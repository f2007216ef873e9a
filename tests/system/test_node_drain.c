/* A Node worker drains without losing a request. */
#include "tests/harness/harness.h"

static int port;

static struct pid_list start_web(int worker_count, const char *flags, const char *fixture_arguments)
{
    port = reserve_port();
    start_primary("%s --name web -i %d --listen 127.0.0.1:%d --probation 0 %s -- %s",
                  get_fixture_path("node_app.js"), worker_count, port, flags, fixture_arguments);
    return wait_for_serving("web", worker_count);
}

static struct connection *open_idle_connection(void)
{
    struct connection *connection = http_connect(port);
    assert_int_equal(http_request(connection, "/").status, 200);
    return connection;
}

/* The worker responds to this request when it receives SIGUSR2. */
static struct connection *send_held_request(void)
{
    struct connection *connection = http_connect(port);
    http_send_get(connection, "/hold");
    wait_for_log("holding 1");
    return connection;
}

/* The response stays unread until the caller calls http_read. */
static struct connection *request_big_response(void)
{
    struct connection *connection = http_connect(port);
    http_send_get(connection, "/big");
    assert_true(http_wait_readable(connection, DEFAULT_TIMEOUT_MS));
    return connection;
}

static void connections_survive_reload_in_every_mode(void **)
{
    static const char *const modes[] = { "reuseport", "round-robin", "shared" };
    for (size_t i = 0; i < countof(modes); i++) {
        TEST_CASE("%s", modes[i]);
        pid_t old_worker = start_web(1, format_text("--dispatch %s", modes[i]), "closes").pid[0];
        struct connection *idle = open_idle_connection(), *silent = http_connect(port),
                          *big = request_big_response();
        struct connection *partial = open_idle_connection();
        http_send(partial, "GET / HTTP/1.1\r\nHo");
        struct traffic *traffic =
            traffic_start(port, (struct load_options){ .rate = 500, .max_connections = 8 });
        run_drover_ok("reload web");

        pid_t new_worker = wait_for_serving("web", 1).pid[0];
        WAIT_UNTIL(http_request(idle, "/").pid == new_worker);
        WAIT_UNTIL(http_request(silent, "/").pid == new_worker);
        http_send(partial, "st: x\r\n\r\n");
        assert_int_equal(http_read(partial).status, 200);
        assert_true(is_process_alive(old_worker));
        assert_int_equal(http_read(big).body_size, 20 << 20);
        WAIT_UNTIL(!is_process_alive(old_worker));
        assert_int_equal(http_request(big, "/").pid, new_worker);
        assert_no_requests_lost(traffic_finish(traffic));
        stop_primary(get_init_pid());
    }
}

static void stop_sends_connection_close_before_stop_signal(void **)
{
    pid_t worker = start_web(1, "", "sigint").pid[0];
    struct connection *held = send_held_request(), *idle = open_idle_connection();
    pid_t stop = start_background("drover stop web");
    assert_string_equal(http_read_to_end(idle), "");
    assert_not_contains(read_primary_log(), "got SIGINT");
    kill(worker, SIGUSR2);
    struct response response = http_read(held);
    assert_string_equal(get_response_header(&response, "Connection"), "close");
    assert_int_equal(wait_for_exit(stop).status, 0);
    wait_for_log("got SIGINT");
}

static void streaming_connections_do_not_delay_stop_signal(void **)
{
    start_web(1, "--drain-timeout 1h --shutdown-with-message", "");
    for (int i = 0; i < 200; i++) {
        struct connection *connection = http_connect(port);
        http_send(connection, "GET /events HTTP/1.1\r\nHost: x\r\n%s\r\n",
                  i ? "Connection: Upgrade\r\nUpgrade: websocket\r\n" : "");
        assert_true(http_wait_readable(connection, DEFAULT_TIMEOUT_MS));
    }
    run_drover_ok("stop web");
    wait_for_log("got message \"shutdown\"");
}

static void external_sigterm_drains_before_exit(void **)
{
    pid_t old_worker = start_web(1, "", "").pid[0];
    struct connection *held = send_held_request(), *idle = open_idle_connection();
    kill(old_worker, SIGTERM);
    WAIT_UNTIL(http_request(idle, "/").pid != old_worker);
    assert_int_equal(http_request(idle, "/").status, 200);
    kill(old_worker, SIGUSR2);
    assert_int_equal(http_read(held).pid, old_worker);
    WAIT_UNTIL(!is_process_alive(old_worker));
}

static void server_close_drops_no_connection(void **)
{
    pid_t old_worker = start_web(1, "", "").pid[0];
    struct connection *idle = open_idle_connection(), *big = request_big_response();
    assert_int_equal(http_get(port, "/close").status, 200);
    assert_int_equal(http_read(big).body_size, 20 << 20);
    wait_for_log("closed");
    struct response migrated = http_request(idle, "/");
    assert_int_equal(migrated.status, 200);
    assert_int_not_equal(migrated.pid, old_worker);
}

static void stop_signal_is_sent_after_cluster_disconnect(void **)
{
    start_web(1, "", "sigint");
    http_send_get(http_connect(port), "/disconnect");
    wait_for_log("got SIGINT");
}

static void worker_finishes_requests_and_exits_when_primary_is_killed(void **)
{
    pid_t worker = start_web(1, "", "").pid[0];
    struct connection *held = send_held_request(), *idle = open_idle_connection();
    kill(get_init_pid(), SIGKILL);
    assert_string_equal(http_read_to_end(idle), "");
    kill(worker, SIGUSR2);
    assert_int_equal(http_read(held).pid, worker);
    WAIT_UNTIL(!is_process_alive(worker));
}

static void drain_timeout_logs_unfinished_request(void **)
{
    start_web(1, "--drain-timeout 100ms", "");
    send_held_request();
    run_drover_ok("stop web");
    wait_for_log("unfinished: GET /hold from 127.0.0.1");
}

static bool are_connections_balanced(int worker_count, int connection_count)
{
    for (int slot = 0; slot < worker_count; slot++)
        if (json_get_integer(get_worker_json("web", slot), "connections") * worker_count * 4 <
            connection_count * 3)
            return false;
    return true;
}

static void scale_up_migrates_busy_connections(void **)
{
    start_web(1, "", "");
    struct traffic *traffic = traffic_start(port, (struct load_options){ .max_connections = 16 });
    run_drover_ok("scale web 2");
    WAIT_UNTIL(are_connections_balanced(2, 16));
    assert_no_requests_lost(traffic_finish(traffic));
}

static void http2_stream_finishes_after_goaway(void **)
{
    pid_t old_worker = start_web(1, "", "http2").pid[0];
    write_file("client.js",
               "const session = require('http2').connect('http://127.0.0.1:%d');\n"
               "session.on('goaway', () => process.kill(%d, 'SIGUSR2'));\n"
               "session.request({ ':path': '/hold' }).pipe(process.stdout);\n",
               port, old_worker);
    pid_t client = start_background("node client.js");
    wait_for_log("holding 1");
    run_drover_ok("reload web");
    assert_contains(wait_for_exit(client).out, format_text("%d ", old_worker));
    WAIT_UNTIL(!is_process_alive(old_worker));
    WAIT_UNTIL(get_metric("drover_requests_total") == 1);
}

static void create_certificate(void)
{
    run_shell_ok("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost "
                 "-keyout key.pem -out cert.pem");
}

static void tls_session_resumes_at_sibling_and_closes_on_reload(void **)
{
    create_certificate();
    start_web(2, "--dispatch round-robin", "tls");
    write_file(
        "client.js",
        "const https = require('https');\n"
        "const ca = require('fs').readFileSync('cert.pem');\n"
        "const get = (agent) => new Promise((resolve) => https.get(\n"
        "  { host: '127.0.0.1', port: %d, servername: 'localhost', ca, agent }, (response) => {\n"
        "    const reused = response.socket.isSessionReused();\n"
        "    response.on('data', (body) => resolve({ pid: parseInt(body), reused, ...response.headers }));\n"
        "  }));\n"
        "(async () => {\n"
        "  const oneShot = new https.Agent(), kept = new https.Agent({ keepAlive: true });\n"
        "  const first = await get(oneShot);\n"
        "  let next; do next = await get(oneShot); while (next.pid === first.pid);\n"
        "  await get(kept);\n"
        "  console.log('resumed', next.reused);\n"
        "  while ((await get(kept)).connection !== 'close') await new Promise((r) => setTimeout(r, 20));\n"
        "})();\n",
        port);
    pid_t client = start_background("node client.js");
    WAIT_UNTIL(strstr(get_process_output(client), "resumed"));
    run_drover_ok("reload web");
    struct command_result result = wait_for_exit(client);
    assert_int_equal(result.status, 0);
    assert_contains(result.out, "resumed true");
}

static void tls_request_and_http2_call_outlast_grace_period_of_stop(void **)
{
    static const char *const cases[][2] = { { "tls", "--tlsv1.3 --cacert cert.pem https" },
                                            { "http2", "--http2-prior-knowledge http" } };
    create_certificate();
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i][0]);
        pid_t worker = start_web(1, "", cases[i][0]).pid[0];
        pid_t client =
            start_background("curl -sS --noproxy localhost -4 %s://localhost:%d/hold", cases[i][1], port);
        WAIT_UNTIL(count_occurrences(read_primary_log(), "holding 1") > (int)i);
        start_background("drover stop web");
        wait_for_workers("web", "draining", 1);
        sleep_ms(1300);
        kill(worker, SIGUSR2);
        assert_contains(wait_for_exit(client).out, format_text("%d ", worker));
        stop_primary(get_init_pid());
    }
}

static void ipc_channel_survives_upgrade(void **)
{
    pid_t worker = start_web(1, "--dispatch round-robin", "sigint").pid[0];
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .rate = 500, .new_connections = true });
    run_drover_ok("upgrade");
    struct load_summary summary = traffic_finish(traffic);
    assert_no_requests_lost(summary);
    assert_int_equal(get_serving_pid("web", 0), worker);
    WAIT_UNTIL(get_metric("drover_requests_total") == (double)summary.sent_count);
    WAIT_UNTIL(strstr(run_drover_ok("stack web"), "the loop is waiting"));
    run_drover_ok("stop web");
    wait_for_log("got SIGINT");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(connections_survive_reload_in_every_mode),
        SYSTEM_TEST(stop_sends_connection_close_before_stop_signal),
        SYSTEM_TEST(streaming_connections_do_not_delay_stop_signal),
        SYSTEM_TEST(external_sigterm_drains_before_exit),
        SYSTEM_TEST(server_close_drops_no_connection),
        SYSTEM_TEST(stop_signal_is_sent_after_cluster_disconnect),
        SYSTEM_TEST(worker_finishes_requests_and_exits_when_primary_is_killed),
        SYSTEM_TEST(drain_timeout_logs_unfinished_request),
        SYSTEM_TEST(scale_up_migrates_busy_connections),
        SYSTEM_TEST(http2_stream_finishes_after_goaway),
        SYSTEM_TEST(tls_session_resumes_at_sibling_and_closes_on_reload),
        SYSTEM_TEST(tls_request_and_http2_call_outlast_grace_period_of_stop),
        SYSTEM_TEST(ipc_channel_survives_upgrade),
    };
    return RUN_TESTS(tests, argc, argv);
}
