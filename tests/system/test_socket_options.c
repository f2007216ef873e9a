/* Bind interception keeps the socket options of a plain program. */
#include "tests/harness/plain.h"

#include <sched.h>

#define BIND_WILDCARD "'server.bind((\"0.0.0.0\", PORT))' "
#define SET_INTERFACE "'server.setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b\"private0\")' "
#define SET_OPTIONS                                                                         \
    "'server.setsockopt(SOL_TCP, TCP_MAXSEG, 1200); server.setsockopt(SOL_IP, IP_TTL, 9); " \
    "server.setsockopt(SOL_TCP, TCP_CONGESTION, b\"reno\"); server.setsockopt(SOL_TCP, TCP_SYNCNT, 2)' "

static pid_t start_server(int worker_count, const char *statements)
{
    return start_primary(
        "python3 --name web -i %d --probation 0 -- %s 'server = socket()' %s 'server.listen()'", worker_count,
        get_fixture_path("socket_server.py"), statements);
}

static void assert_options_kept(int port)
{
    assert_contains(http_get(port, "/server.getsockopt(SOL_TCP,TCP_MAXSEG),client.getsockopt(SOL_IP,IP_TTL),"
                                   "server.getsockopt(SOL_TCP,TCP_SYNCNT),"
                                   "client.getsockopt(SOL_TCP,TCP_CONGESTION,4)")
                        .body,
                    "(1200, 9, 2, b'reno')");
}

static void options_are_kept_when_set_before_or_after_bind(void **)
{
    static const char *const orders[] = { SET_OPTIONS BIND_WILDCARD, BIND_WILDCARD SET_OPTIONS };
    for (size_t i = 0; i < countof(orders); i++) {
        TEST_CASE("%s", orders[i]);
        int port = reserve_plain_port();
        pid_t primary = start_server(1, orders[i]);
        wait_for_serving("web", 1);
        assert_options_kept(port);
        run_drover_ok("reload web");
        assert_options_kept(port);
        stop_primary(primary);
    }
}

static void nonlocal_address_is_shared_with_freebind(void **)
{
    reserve_plain_port();
    start_server(2, "'server.setsockopt(SOL_IP, 15, 1); server.bind((\"192.0.2.1\", PORT))'");
    wait_for_serving("web", 2);
    assert_int_equal(get_app_number("web", "restarts"), 0);
}

static void assert_restricted_to_interface(int port)
{
    for (int i = 0; i < 20; i++) {
        assert_int_equal(http_connect(port)->error, ECONNREFUSED);
        assert_int_equal(http_get_at(format_text("192.0.2.1:%d", port), "/").status, 200);
    }
}

/* The test program stays in the new network namespace, so this test must run last. */
static void listener_stays_restricted_to_interface(void **)
{
    static const char *const orders[] = { SET_INTERFACE BIND_WILDCARD, BIND_WILDCARD SET_INTERFACE };
    if (unshare(CLONE_NEWNET) < 0 ||
        run_shell("ip link add private0 type veth peer name private1").status != 0)
        skip();
    run_shell_ok("ip address add 192.0.2.1/24 dev private0 && "
                 "for name in lo private0 private1; do ip link set $name up; done");
    run_unprivileged();
    for (size_t i = 0; i < countof(orders); i++) {
        TEST_CASE("%s", orders[i]);
        int port = reserve_plain_port();
        pid_t primary = start_server(2, orders[i]);
        pid_t first = wait_for_serving("web", 2).pid[0];
        assert_restricted_to_interface(port);
        kill(first, SIGKILL);
        wait_for_replacement("web", 0, first);
        run_drover_ok("reload web");
        assert_restricted_to_interface(port);
        stop_primary(primary);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(options_are_kept_when_set_before_or_after_bind),
        SYSTEM_TEST(nonlocal_address_is_shared_with_freebind),
        SYSTEM_TEST(listener_stays_restricted_to_interface),
    };
    return RUN_TESTS(tests, argc, argv);
}
