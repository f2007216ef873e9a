/* A plain program with port_per_worker, behind HAProxy with conf/haproxy-single.cfg. Only the file's
 * addresses are replaced. setup-hosts installs HAProxy. */
#include "tests/harness/harness.h"

constexpr int WORKER_COUNT = 4;

/* Returns the port of the frontend. */
static int start_app_behind_haproxy(void)
{
    char config[PATH_MAX];
    assert_non_null(realpath("conf/haproxy-single.cfg", config));
    int frontend_port = reserve_port(), first_port = reserve_ports(WORKER_COUNT);
    start_primary("'python3 %s' --name web --cwd . --workers %d --listen 127.0.0.1:%d --port-per-worker "
                  "--probation 100ms",
                  get_fixture_path("holding_server.py"), WORKER_COUNT, first_port);
    wait_for_serving("web", WORKER_COUNT);
    const char *script = format_text("s/bind :80$/bind 127.0.0.1:%d/", frontend_port);
    for (int slot = 0; slot < WORKER_COUNT; slot++)
        script = format_text("%s; s/:%d$/:%d/", script, 3000 + slot, first_port + slot);
    run_shell_ok("haproxy -c -f %1$s && sed '%2$s' %1$s >haproxy.cfg", config, script);
    start_background("haproxy -db -f haproxy.cfg");
    WAIT_UNTIL(http_get(frontend_port, "/").status == 200);
    return frontend_port;
}

static int count_received(const char *method)
{
    return count_occurrences(read_file("received"), method);
}

/* Returns the pid of the first worker that received a held request. */
static pid_t get_holding_pid(void)
{
    return (pid_t)strtol(strchr(read_file("received"), ' '), nullptr, 10);
}

static void only_idempotent_requests_are_repeated_after_sigkill(void **)
{
    static const struct {
        const char *name;
        bool is_idempotent;
    } methods[] = { { "GET", true }, { "PUT", true }, { "POST", false }, { "PATCH", false } };
    int port = start_app_behind_haproxy();
    /* leastconn gives each worker one request of each method. */
    struct connection *connections[countof(methods)][WORKER_COUNT];
    for (size_t i = 0; i < countof(methods); i++) {
        for (int j = 0; j < WORKER_COUNT; j++) {
            connections[i][j] = http_connect(port);
            http_send(connections[i][j], "%s /hold HTTP/1.1\r\nHost: web\r\nContent-Length: 0\r\n\r\n",
                      methods[i].name);
            WAIT_UNTIL(count_received(methods[i].name) == j + 1);
        }
    }
    pid_t killed_pid = get_holding_pid();
    kill(killed_pid, SIGKILL);
    WAIT_UNTIL(!is_process_alive(killed_pid));
    write_file("release", "\n");
    for (size_t i = 0; i < countof(methods); i++) {
        TEST_CASE("%s", methods[i].name);
        int failure_count = 0;
        for (int j = 0; j < WORKER_COUNT; j++)
            failure_count += http_read(connections[i][j]).status != 200;
        assert_int_equal(failure_count, methods[i].is_idempotent ? 0 : 1);
        assert_int_equal(count_received(methods[i].name), WORKER_COUNT + methods[i].is_idempotent);
    }
}

static void sigkill_under_load_loses_no_get(void **)
{
    int port = start_app_behind_haproxy();
    struct traffic *keep_alive_traffic = traffic_start(port, (struct load_options){ .rate = 300 });
    struct traffic *new_connection_traffic =
        traffic_start(port, (struct load_options){ .rate = 100, .new_connections = true });
    for (int slot = 0; slot < WORKER_COUNT; slot++) {
        traffic_wait(keep_alive_traffic, 100);
        pid_t pid = get_serving_pid("web", slot);
        kill(pid, SIGKILL);
        wait_for_replacement("web", slot, pid);
    }
    assert_no_requests_lost(traffic_finish(keep_alive_traffic));
    assert_no_requests_lost(traffic_finish(new_connection_traffic));
}

/* The requests are POSTs, so no retry can hide a loss. */
static void reload_loses_no_post(void **)
{
    int port = start_app_behind_haproxy();
    struct traffic *keep_alive_traffic =
        traffic_start(port, (struct load_options){ .rate = 200, .method = "POST" });
    struct traffic *new_connection_traffic =
        traffic_start(port, (struct load_options){ .rate = 100, .method = "POST", .new_connections = true });
    for (int i = 0; i < 2; i++) {
        traffic_wait(keep_alive_traffic, 100);
        run_drover_ok("reload web");
    }
    assert_no_requests_lost(traffic_finish(keep_alive_traffic));
    assert_no_requests_lost(traffic_finish(new_connection_traffic));
}

static void keep_alive_requests_avoid_blocked_worker(void **)
{
    int port = start_app_behind_haproxy();
    struct connection *connections[2 * WORKER_COUNT], *blocking_connection = http_connect(port);
    for (size_t i = 0; i < countof(connections); i++)
        assert_int_equal(http_request(connections[i] = http_connect(port), "/").status, 200);
    http_send_get(blocking_connection, "/block");
    WAIT_UNTIL(count_received("GET") == 1);
    /* A request that reached the blocked worker would time out. */
    for (size_t i = 0; i < 5 * countof(connections); i++)
        assert_int_equal(http_request(connections[i % countof(connections)], "/").status, 200);
    write_file("release", "\n");
    assert_int_equal(http_read(blocking_connection).pid, get_holding_pid());
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(only_idempotent_requests_are_repeated_after_sigkill),
        SYSTEM_TEST(sigkill_under_load_loses_no_get),
        SYSTEM_TEST(reload_loses_no_post),
        SYSTEM_TEST(keep_alive_requests_avoid_blocked_worker),
    };
    return RUN_TESTS(tests, argc, argv);
}
