/* A drain tells the silent connections of Go's net/http from those with a running handler. setup-matrix
 * builds the server. */
#include "tests/harness/harness.h"

/* Runs `command` while one connection is idle, one has sent half a request header, and one awaits a slow
 * handler. */
static void assert_waits_only_for_handler(const char *command, const char *address)
{
    run_drover_ok("start %s --name web --drain-timeout 10m --probation 0",
                  get_build_path("apps/matrix/go-server"));
    pid_t worker = wait_for_serving("web", 1).pid[0];
    struct connection *idle = http_connect_at(address, nullptr), *slow = http_connect_at(address, nullptr);
    http_send(http_connect_at(address, nullptr), "GET / HTTP/1.1\r\nHost: localhost\r\n");
    for (int i = 0; i < 2; i++) {
        assert_int_equal(http_request(idle, "/").status, 200);
        assert_int_equal(http_request(slow, "/").status, 200);
    }
    http_send_get(slow, "/slow");
    WAIT_UNTIL(file_exists("slow.started"));
    pid_t operation = start_background("drover %s web", command);
    assert_int_equal(http_read(slow).pid, worker);
    http_close(slow);
    assert_int_equal(wait_for_exit(operation).status, 0);
    assert_false(is_process_alive(worker));
}

static const char *select_unix_socket(void)
{
    setenv("APP_SOCKET", get_temp_path("web.sock"), true);
    return get_temp_path("web.sock");
}

static void restart_waits_only_for_handler_on_tcp(void **)
{
    int port = reserve_port();
    setenv("APP_PORT", format_text("%d", port), true);
    assert_waits_only_for_handler("restart", format_text("127.0.0.1:%d", port));
}

static void reload_waits_only_for_handler_on_unix_socket(void **)
{
    assert_waits_only_for_handler("reload", select_unix_socket());
}

static void stop_waits_only_for_handler_on_unix_socket(void **)
{
    assert_waits_only_for_handler("stop", select_unix_socket());
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(restart_waits_only_for_handler_on_tcp),
        SYSTEM_TEST(reload_waits_only_for_handler_on_unix_socket),
        SYSTEM_TEST(stop_waits_only_for_handler_on_unix_socket),
    };
    return RUN_TESTS(tests, argc, argv);
}
