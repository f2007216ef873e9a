/* Plain workers on a Unix socket that they bind themselves, and plain workers that share one queue. */
#include "tests/harness/plain.h"

#include <sys/stat.h>

/* Like puma: fails if a server responds at the path, and otherwise unlinks it. */
#define CLAIM_PATH                                                           \
    "'assert socket(AF_UNIX).connect_ex(os.environ[\"SOCKET_PATH\"]) != 0' " \
    "'os.path.exists(\"app.sock\") and os.unlink(\"app.sock\")' "
#define LISTEN "'server = socket(AF_UNIX); server.bind(\"app.sock\"); server.listen()' "
#define SET_MODE "'os.chmod(\"app.sock\", 0o662)' "
#define ON_SIGTERM(action) "'import signal; signal.signal(15, lambda *_: (" action ", os._exit(0)))' "
#define UNLINK_AT_EXIT ON_SIGTERM("os.unlink(\"app.sock\")")

static pid_t start_server(int worker_count, const char *flags, const char *statements)
{
    setenv("SOCKET_PATH", get_temp_path("app.sock"), 1);
    pid_t primary = start_primary("python3 --name web -i %d --probation 0 %s -- %s %s", worker_count, flags,
                                  get_fixture_path("socket_server.py"), statements);
    wait_for_serving("web", worker_count);
    return primary;
}

static struct response get_response(void)
{
    return http_get_at(get_temp_path("app.sock"), "/");
}

static struct traffic *start_traffic(const char *address_text, const char *path)
{
    struct load_options load = { .rate = 200, .new_connections = true, .path = path };
    assert_int_equal(address_parse(address_text, &load.address, &(struct error){}), 0);
    return traffic_start(0, load);
}

static void assert_each_worker_responds(int worker_count)
{
    struct pid_list workers = wait_for_serving("web", worker_count);
    for (int i = 0; i < worker_count; i++)
        WAIT_UNTIL(get_response().pid == workers.pid[i]);
}

static int get_mode(void)
{
    struct stat status;
    assert_int_equal(stat(get_temp_path("app.sock"), &status), 0);
    return status.st_mode & ACCESSPERMS;
}

static void no_request_is_lost_through_reload_scale_and_upgrade(void **)
{
    pid_t primary = start_server(1, "", CLAIM_PATH LISTEN SET_MODE UNLINK_AT_EXIT);
    WAIT_UNTIL(get_mode() == 0662);
    struct traffic *traffic = start_traffic(get_temp_path("app.sock"), "/");
    static const struct {
        const char *command;
        int worker_count;
    } steps[] = { { "reload web", 1 }, { "scale web 3", 3 }, { "upgrade", 3 },
                  { "reload web", 3 }, { "scale web 1", 1 }, { "restart web", 1 } };
    for (size_t i = 0; i < countof(steps); i++) {
        TEST_CASE("%s", steps[i].command);
        run_drover_ok("%s", steps[i].command);
        assert_each_worker_responds(steps[i].worker_count);
        assert_int_equal(get_mode(), 0662);
    }
    assert_no_requests_lost(traffic_finish(traffic));
    stop_primary(primary);
    assert_not_contains(run_shell_ok("ls -A"), "app.sock");
    assert_not_contains(read_primary_log(), "Traceback");
}

static void connections_queue_while_only_worker_is_replaced(void **)
{
    run_unprivileged();
    start_server(1, "", LISTEN);
    pid_t first = get_response().pid;
    kill(first, SIGKILL);
    WAIT_UNTIL(!is_process_alive(first));
    assert_int_equal(get_response().status, 200);
}

static void socket_is_renewed_after_shutdown(void **)
{
    start_server(1, "", LISTEN ON_SIGTERM("server.shutdown(SHUT_RDWR)"));
    for (int round = 0; round < 3; round++) {
        run_drover_ok("reload web");
        assert_each_worker_responds(1);
    }
}

static void worker_gets_no_connection_before_it_is_ready(void **)
{
    start_server(1, "--health-url /1/is_healthy", "'is_healthy = not os.path.exists(\"broken\")' " LISTEN);
    write_file("broken", "%s", "");
    start_background("drover scale web 2");
    wait_for_log("ZeroDivisionError");
    pid_t first = get_serving_pid("web", 0);
    for (int i = 0; i < 50; i++)
        assert_int_equal(get_response().pid, first);
}

static void file_mode_follows_umask_of_program(void **)
{
    start_server(2, "", "'os.umask(0o007)' " LISTEN);
    assert_each_worker_responds(2);
    assert_int_equal(get_mode(), 0770);
}

static void internal_sockets_are_left_to_program(void **)
{
    start_server(
        1, "",
        "'import tempfile; paths = [f\"attach-{os.getpid()}\", tempfile.mkdtemp(dir=\".\") + \"/pool\"]' "
        "'for path in paths: own = socket(AF_UNIX); own.bind(path); assert own.getsockname() == "
        "path' " LISTEN);
    assert_int_equal(get_response().status, 200);
    assert_int_equal(get_app_number("web", "restarts"), 0);
}

static void draining_worker_stops_accepting_from_shared_queue(void **)
{
    static const char *const modes[] = { "", "'server.setblocking(False)'" };
    for (size_t i = 0; i < countof(modes); i++) {
        TEST_CASE("statement %s", modes[i]);
        int port = reserve_plain_port();
        pid_t primary =
            start_server(2, "--dispatch shared",
                         format_text("'server = create_server((\"127.0.0.1\", PORT))' %s", modes[i]));
        struct traffic *traffic = start_traffic(format_text("127.0.0.1:%d", port), "/time.sleep(0.05)");
        run_drover_ok("reload web");
        run_drover_ok("scale web 1");
        assert_no_requests_lost(traffic_finish(traffic));
        stop_primary(primary);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(no_request_is_lost_through_reload_scale_and_upgrade),
        SYSTEM_TEST(connections_queue_while_only_worker_is_replaced),
        SYSTEM_TEST(socket_is_renewed_after_shutdown),
        SYSTEM_TEST(worker_gets_no_connection_before_it_is_ready),
        SYSTEM_TEST(file_mode_follows_umask_of_program),
        SYSTEM_TEST(internal_sockets_are_left_to_program),
        SYSTEM_TEST(draining_worker_stops_accepting_from_shared_queue),
    };
    return RUN_TESTS(tests, argc, argv);
}
