/* The drain tracer under drover.service, which runs unprivileged, at each level of Yama's ptrace_scope. */
#include "tests/vm/guest.h"

#define SERVER_APP(options)                                                       \
    "[app web]\ncommand = /usr/bin/python3 " FIXTURES "traced_server.py " options \
    "\nworkers = 1\ncwd = /var/lib/drover\nenv.PORT = 80\n"

static void set_ptrace_scope(int scope)
{
    run_shell_ok("echo %d >/proc/sys/kernel/yama/ptrace_scope", scope);
}

static void reset_ptrace_scope(void *)
{
    set_ptrace_scope(0);
}

static pid_t start_server(const char *ini, int ptrace_scope)
{
    clean_guest();
    set_ptrace_scope(ptrace_scope);
    add_test_cleanup(reset_ptrace_scope, nullptr);
    assert_int_not_equal(get_process_status_field(start_service(ini, ""), "Uid"), 0);
    WAIT_UNTIL_IN_GUEST(http_get(80, "/").status == 200);
    return get_serving_pid("web", 0);
}

static void assert_reload_closes_keep_alive_connections(pid_t worker)
{
    struct traffic *traffic = traffic_start(
        80, (struct load_options){ .max_connections = 4, .timeout = GUEST_TIMEOUT_MS, .path = "/pid/200" });
    run_shell_ok("systemctl reload drover");
    WAIT_UNTIL_IN_GUEST(!is_process_alive(worker));
    assert_no_requests_lost(traffic_finish(traffic));
    assert_not_contains(read_journal("drover", ""), "cannot be traced");
    assert_not_contains(read_journal("drover", ""), "drain_timeout");
}

static void reload_loses_no_keep_alive_request_of_child_processes(void **)
{
    assert_reload_closes_keep_alive_connections(start_server(SERVER_APP("fork"), 0));
}

static void reload_loses_no_keep_alive_request_with_restricted_ptrace(void **)
{
    assert_reload_closes_keep_alive_connections(start_server(SERVER_APP(""), 1));
}

static void status_reports_admin_only_ptrace(void **)
{
    start_server(SERVER_APP(""), 0);
    assert_string_equal(get_app_string("web", "tracing_error"), "");
    set_ptrace_scope(2);
    assert_contains(get_app_string("web", "tracing_error"), "Operation not permitted");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(reload_loses_no_keep_alive_request_of_child_processes),
        SYSTEM_TEST(reload_loses_no_keep_alive_request_with_restricted_ptrace),
        SYSTEM_TEST(status_reports_admin_only_ptrace),
    };
    return RUN_TESTS(tests, argc, argv);
}
