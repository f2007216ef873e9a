/* Bind interception of MPTCP sockets, which Go requests by default. The guest's kernel has MPTCP enabled. */
#include "tests/vm/guest.h"

static void start_server(const char *networks)
{
    clean_guest();
    start_service(format_text("[app web]\ncommand = %s %s\nworkers = 2\nenv.PORT = 8080\nprobation = 0\n",
                              get_fixture_path("mptcp_server"), networks),
                  "");
    WAIT_UNTIL_IN_GUEST(get_worker_pids("web", "serving").count == 2);
}

static void workers_share_mptcp_listener_through_reload(void **)
{
    static const char *const networks[] = { "tcp", "tcp4 tcp6" };
    for (size_t i = 0; i < countof(networks); i++) {
        TEST_CASE("networks %s", networks[i]);
        start_server(networks[i]);
        assert_responding_workers(8080, 2);
        struct traffic *traffic = start_steady_traffic(8080, "/");
        run_shell_ok("drover reload web");
        assert_no_requests_lost(traffic_finish(traffic));
        assert_responding_workers(8080, 2);
        assert_int_equal(http_get_at("[::1]:8080", "/").status, 200);
    }
}

static void ipv6_only_mptcp_listener_refuses_ipv4(void **)
{
    start_server("tcp6");
    assert_int_equal(http_get_at("[::1]:8080", "/").status, 200);
    assert_int_equal(http_connect(8080)->error, ECONNREFUSED);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(workers_share_mptcp_listener_through_reload),
        SYSTEM_TEST(ipv6_only_mptcp_listener_refuses_ipv4),
    };
    return RUN_TESTS(tests, argc, argv);
}
