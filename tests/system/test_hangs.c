/* The replacement of hung workers, and what `status` and `doctor` report about an app that is not well. */
#include "tests/harness/plain.h"

static int start_serial_server(const char *flags)
{
    int port = reserve_plain_port();
    start_primary("'/usr/bin/python3 %s serial' --name web %s", get_fixture_path("traced_server.py"), flags);
    wait_for_serving("web", 1);
    return port;
}

/* /open listens on PORT + 1. /held blocks the loop until the file "release" exists. */
static int start_node_server(const char *flags)
{
    int port = reserve_plain_port();
    write_file("server.js",
               "const fs = require('node:fs');\n"
               "require('node:http').createServer((request, response) => {\n"
               "  if (request.url === '/open') require('node:net').createServer().listen(%d);\n"
               "  if (request.url.startsWith('/held')) fs.writeFileSync('release.started', '');\n"
               "  while (request.url.startsWith('/held') && !fs.existsSync('release'))\n"
               "    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);\n"
               "  response.end(`${process.pid}\\n`);\n"
               "}).listen(%d);\n",
               port + 1, port);
    start_primary("server.js --name web %s", flags);
    wait_for_serving("web", 1);
    return port;
}

static struct connection *send_request(int port, const char *path)
{
    struct connection *connection = http_connect(port);
    http_send(connection, "GET %s HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n", path);
    return connection;
}

static struct connection *block_worker(int port)
{
    run_shell_ok("rm -f release release.started");
    struct connection *connection = send_request(port, "/held/release");
    WAIT_UNTIL(file_exists("release.started"));
    return connection;
}

static void open_second_port(int port)
{
    http_get(port, "/open");
    WAIT_UNTIL(json_array_size(json_object_get(get_app_json("web"), "listeners")) == 2);
}

static void stop_app(void)
{
    run_drover_ok("kill");
}

static void frozen_plain_worker_is_replaced_without_health_url(void **)
{
    static const char *const cases[] = { "", "--workers 1", "--workers 1 --dispatch shared" };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("flags '%s'", cases[i]);
        int port = start_serial_server(format_text("--hang-timeout 500ms --kill-timeout 200ms %s", cases[i]));
        pid_t frozen_pid = get_serving_pid("web", 0);
        kill(frozen_pid, SIGSTOP);
        struct response response = http_read(send_request(port, "/"));
        assert_int_equal(response.status, 200);
        assert_int_not_equal(response.pid, frozen_pid);
        WAIT_UNTIL(get_metric("drover_restarts_total{cause=\"hang\"}") == 1);
        stop_app();
    }
}

static void plain_worker_is_kept_while_it_accepts_from_a_growing_queue(void **)
{
    int port = start_serial_server("--hang-timeout 1500ms");
    pid_t pid = get_serving_pid("web", 0);
    struct connection *connections[120];
    for (size_t i = 0; i < countof(connections); i++) {
        connections[i] = http_connect(port);
        http_send(connections[i], "GET /pid/%d HTTP/1.0\r\n\r\n", i < 60 ? 50 : 0);
        shutdown(connections[i]->fd, SHUT_WR);
        sleep_ms(20);
    }
    for (size_t i = 0; i < countof(connections); i++)
        assert_int_equal(http_read(connections[i]).pid, pid);
    assert_not_contains(read_primary_log(), "hangs");
}

static void plain_worker_is_kept_when_keep_alive_connection_occupies_it(void **)
{
    int port = start_serial_server("");
    pid_t pid = get_serving_pid("web", 0);
    struct connection *active = http_connect(port);
    assert_true(http_request(active, "/").keep_alive);
    struct connection *queued = send_request(port, "/");
    struct response response;
    WAIT_UNTIL(!(response = http_request(active, "/")).keep_alive);
    assert_int_equal(response.status, 200);
    http_close(active);
    assert_int_equal(http_read(queued).pid, pid);
    WAIT_UNTIL(get_process_status_field(pid, "TracerPid") == 0);
}

static void request_completes_after_hang_timeout(void **)
{
    for (int i = 0; i < 4; i++) {
        const char *flags = i % 2 ? "--hang-timeout 500ms --workers 1" : "--hang-timeout 500ms";
        TEST_CASE("%s %s", i < 2 ? "node" : "plain", flags);
        int port = (i < 2 ? start_node_server : start_serial_server)(flags);
        pid_t hung_pid = get_serving_pid("web", 0);
        struct connection *blocking = block_worker(port), *queued = send_request(port, "/");
        wait_for_workers("web", "draining", 1);
        assert_false(http_wait_readable(blocking, 400));
        write_file("release", "%s", "");
        assert_int_equal(http_read(blocking).pid, hung_pid);
        http_close(blocking);
        assert_int_equal(http_read(queued).status, 200);
        http_close(queued);
        wait_for_replacement("web", 0, hung_pid);
        assert_not_contains(run_drover_ok("events"), "SIGKILL");
        stop_app();
    }
}

static void hung_worker_is_killed_when_its_last_client_leaves(void **)
{
    int port = start_serial_server("--hang-timeout 500ms --drain-timeout 5m");
    pid_t hung_pid = get_serving_pid("web", 0);
    struct connection *blocking = block_worker(port), *queued = send_request(port, "/");
    wait_for_workers("web", "draining", 1);
    http_close(blocking);
    assert_int_equal(http_read(queued).status, 200);
    assert_false(is_process_alive(hung_pid));
}

static void hung_worker_with_on_demand_port_is_replaced(void **)
{
    int port = start_node_server("--workers 1 --hang-timeout 500ms --drain-timeout 100ms");
    pid_t hung_pid = get_serving_pid("web", 0);
    open_second_port(port);
    block_worker(port);
    WAIT_UNTIL(!is_process_alive(hung_pid));
    assert_int_equal(http_get(port, "/").status, 200);
    assert_int_equal(get_app_number("web", "crashes"), 0);
}

static void worker_with_on_demand_port_is_recycled_and_reloaded(void **)
{
    int port = start_node_server("--workers 1 --ready-timeout 3s --probation 0 --max-requests 5");
    pid_t old_pid = get_serving_pid("web", 0);
    open_second_port(port);
    for (int i = 0; i < 5; i++)
        http_get(port, "/");
    wait_for_replacement("web", 0, old_pid);
    WAIT_UNTIL(!is_process_alive(old_pid));
    WAIT_UNTIL(json_get_integer(get_worker_json("web", 0), "uptime_ms") > 3100);
    http_get(port, "/open");
    WAIT_UNTIL(strcmp(get_app_string("web", "state"), "online") == 0);
    run_drover_ok("reload web");
}

static void assert_unhealthy(const char *state, const char *note, const char *condition)
{
    WAIT_UNTIL(strcmp(get_app_string("web", "state"), state) == 0);
    WAIT_UNTIL(strstr(run_drover_ok("status"), note));
    struct command_result result = run_drover("doctor --json --duration 500ms");
    assert_int_equal(result.status, 1);
    assert_contains(result.out, condition);
}

static void stalled_plain_worker_is_reported(void **)
{
    int port = start_serial_server("");
    pid_t pid = get_serving_pid("web", 0);
    kill(pid, SIGSTOP);
    send_request(port, "/");
    assert_unhealthy("unhealthy", "stalled", "stalled_worker");
    kill(pid, SIGCONT);
    WAIT_UNTIL(strcmp(get_app_string("web", "state"), "online") == 0);
}

static void unserved_port_is_reported(void **)
{
    int port = reserve_plain_port();
    start_primary("'/usr/bin/python3 %s' --name web --listen %d --listen %d",
                  get_fixture_path("traced_server.py"), port, port + 1);
    assert_unhealthy("unhealthy", "unserved_port", format_text(":%d", port + 1));
}

static void degraded_app_is_reported(void **)
{
    start_node_server("--workers 1");
    write_file("server.js", "process.exit(1);\n");
    assert_int_equal(run_drover("reload web").status, 1);
    assert_unhealthy("degraded", "degraded", "degraded");
}

static void crashes_are_reported_apart_from_reloads(void **)
{
    start_serial_server("--workers 1 --probation 0 --backoff 10ms --stable-uptime 1h");
    run_drover_ok("reload web");
    WAIT_UNTIL(get_app_number("web", "restarts") == 1);
    assert_int_equal(get_app_number("web", "crashes"), 0);
    for (int i = 0; i < 2; i++) {
        pid_t pid = get_serving_pid("web", 0);
        kill(pid, SIGALRM);
        wait_for_replacement("web", 0, pid);
    }
    assert_int_equal(get_app_number("web", "crashes"), 2);
    assert_unhealthy("unhealthy", "crash_loop", "crash_loop");
    run_drover_ok("reset web");
    assert_int_equal(get_app_number("web", "crashes"), 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(frozen_plain_worker_is_replaced_without_health_url),
        SYSTEM_TEST(plain_worker_is_kept_while_it_accepts_from_a_growing_queue),
        SYSTEM_TEST(plain_worker_is_kept_when_keep_alive_connection_occupies_it),
        SYSTEM_TEST(request_completes_after_hang_timeout),
        SYSTEM_TEST(hung_worker_is_killed_when_its_last_client_leaves),
        SYSTEM_TEST(hung_worker_with_on_demand_port_is_replaced),
        SYSTEM_TEST(worker_with_on_demand_port_is_recycled_and_reloaded),
        SYSTEM_TEST(stalled_plain_worker_is_reported),
        SYSTEM_TEST(unserved_port_is_reported),
        SYSTEM_TEST(degraded_app_is_reported),
        SYSTEM_TEST(crashes_are_reported_apart_from_reloads),
    };
    return RUN_TESTS(tests, argc, argv);
}
