/* Idle connections migrate without any effect that a client or an app can see, even from a blocked worker. */
#include <sys/resource.h>

#include "tests/harness/app_variants.h"

constexpr int CONNECTION_COUNT = 24;

static int port;

static struct pid_list start_node_app(int worker_count, const char *flags)
{
    port = reserve_port();
    start_primary("%s --name web -i %d --listen 127.0.0.1:%d --probation 0 %s",
                  get_fixture_path("migration_app.js"), worker_count, port, flags);
    return wait_for_serving("web", worker_count);
}

/* Returns a keep-alive connection whose request for `path`, with the header lines `headers`, went to `pid`.
 */
static struct connection *connect_to_pid(pid_t pid, const char *path, const char *headers)
{
    for (msec_t deadline = get_time_ms() + DEFAULT_TIMEOUT_MS; get_time_ms() < deadline;) {
        struct connection *connection = http_connect(port);
        http_send(connection, "GET %s HTTP/1.1\r\nHost: x\r\n%s\r\n", path, headers);
        if (http_read(connection).pid == pid)
            return connection;
        http_close(connection);
    }
    FAIL("no connection reached pid %d", pid);
}

/* Fails if `connection` moves from the draining worker `pid` instead of getting "Connection: close". */
static void assert_closed_by_worker(struct connection *connection, pid_t pid)
{
    struct response response;
    WAIT_UNTIL((response = http_request(connection, "/")).pid != pid || !response.keep_alive);
    assert_int_equal(response.pid, pid);
}

static void connection_with_state_is_closed_instead_of_migrated(void **)
{
    static const char *const requests[][2] = {
        { "/property", "" },
        { "/symbol", "" },
        { "/override", "" },
        { "/", "Authorization: NTLM TlRMTVNTUAAB\r\n" },
        { "/", "Proxy-Authorization: Negotiate YIIB\r\n" },
    };
    pid_t old_worker = start_node_app(1, "").pid[0];
    struct connection *stateful[countof(requests)],
        *stateless = connect_to_pid(old_worker, "/address", "Authorization: Bearer x\r\n");
    for (size_t i = 0; i < countof(requests); i++)
        stateful[i] = connect_to_pid(old_worker, requests[i][0], requests[i][1]);
    start_background("drover reload web");
    WAIT_UNTIL(http_request(stateless, "/").pid != old_worker);
    assert_int_equal(http_request(stateless, "/").status, 200);
    for (size_t i = 0; i < countof(requests); i++) {
        TEST_CASE("%s %s", requests[i][0], requests[i][1]);
        assert_closed_by_worker(stateful[i], old_worker);
    }
    assert_true(get_metric("drover_migrations_total") == 1);
}

static void proxy_protocol_connection_is_not_migrated(void **)
{
    pid_t old_worker = start_node_app(1, "-- proxy").pid[0];
    struct connection *connection = http_connect(port);
    http_send(connection, "PROXY TCP4 203.0.113.7 10.0.0.1 5555 80\r\nGET / HTTP/1.1\r\nHost: x\r\n\r\n");
    assert_int_equal(http_read(connection).status, 200);
    start_background("drover reload web");
    assert_closed_by_worker(connection, old_worker);
}

static void assert_reload_migrates_nothing(struct test_app *app, const char *flags, const char *headers)
{
    port = app->port;
    pid_t old_worker = test_app_run(app, 1, format_text("--probation 0 %s", flags)).pid[0];
    struct connection *connection = connect_to_pid(old_worker, "/", headers);
    pid_t reload = start_background("drover reload web");
    assert_closed_by_worker(connection, old_worker);
    http_close(connection);
    wait_for_exit(reload);
}

static void check_authenticated_connection_stays(struct test_app *app)
{
    assert_reload_migrates_nothing(app, "", "Authorization: Negotiate YIIB\r\n");
}

static void check_setting_disables_migration(struct test_app *app)
{
    assert_reload_migrates_nothing(app, "--migrate-connections=false", "");
}

static void run_for_each_runtime(void (*check)(struct test_app *app))
{
    static const char *const runtimes[] = { "native", "node" };
    for (size_t i = 0; i < countof(runtimes); i++) {
        TEST_CASE("%s", runtimes[i]);
        struct test_app app = { runtimes[i], "reuseport", reserve_port() };
        check(&app);
        stop_primary(app.primary_pid);
    }
}

static void authenticated_connection_is_not_migrated(void **)
{
    run_for_each_runtime(check_authenticated_connection_stays);
}

static void migrate_connections_false_disables_migration(void **)
{
    run_for_each_runtime(check_setting_disables_migration);
}

static void migrated_connection_keeps_keep_alive_timeout(void **)
{
    setenv("HEADERS_MS", "1000", true);
    setenv("KEEP_ALIVE_MS", "3000", true);
    start_node_app(1, "");
    struct connection *connection = http_connect(port);
    assert_int_equal(http_request(connection, "/").status, 200);
    msec_t idle_since = get_time_ms();
    run_drover_ok("reload web");
    /* A connection that is new to Node gets a 408 after headersTimeout. */
    assert_string_equal(http_read_to_end(connection), "");
    assert_true(get_time_ms() - idle_since >= 3000);
}

static void check_low_fd_limit_loses_no_connection(struct test_app *app)
{
    struct connection *connections[360];
    const char *program =
        strcmp(app->runtime, "node") == 0 ? get_fixture_path("migration_app.js") : "drover-demo";
    app->primary_pid =
        start_primary("%s --name web -i 4 --listen 127.0.0.1:%d --nofile 256", program, app->port);
    wait_for_serving("web", 4);
    assert_int_equal(prlimit(get_primary_pid(), RLIMIT_NOFILE, &(struct rlimit){ 256, 256 }, nullptr), 0);
    /* The primary reads its limit when it starts. */
    run_drover_ok("upgrade");
    for (size_t i = 0; i < countof(connections); i++)
        assert_int_equal(http_request(connections[i] = http_connect(app->port), "/").status, 200);
    run_drover_ok("restart web");
    for (size_t i = 0; i < countof(connections); i++) {
        assert_int_equal(http_request(connections[i], "/").status, 200);
        http_close(connections[i]);
    }
}

static void restart_keeps_more_connections_than_primary_can_hold(void **)
{
    run_for_each_runtime(check_low_fd_limit_loses_no_connection);
}

/* The kernel counts descriptors in flight for each user, so the worker gets a uid that no other test has. */
static void connection_survives_when_worker_cannot_send_descriptors(void **)
{
    if (geteuid() != 0)
        skip();
    int uid = reserve_port();
    run_shell_ok("chmod 755 . && cp -r %s %s . && cp %s app.js", get_build_path("drover*"),
                 get_build_path("node"), get_fixture_path("migration_app.js"));
    port = reserve_port();
    pid_t primary = start_background("./drover run app.js --name web -i 1 --listen 127.0.0.1:%d --probation "
                                     "0 --nofile 64 --user %d --group %d",
                                     port, uid, uid);
    pid_t old_worker = wait_for_serving("web", 1).pid[0];
    struct connection *connection = connect_to_pid(old_worker, "/", "");
    write_file("hold.py",
               "import os, signal, socket\nos.setuid(%d)\nsender, receiver = socket.socketpair()\n"
               "socket.send_fds(sender, [b'x'], [0] * 100)\nprint('holding', flush=True)\nsignal.pause()\n",
               uid);
    pid_t holder = start_background("python3 hold.py");
    WAIT_UNTIL(strstr(get_process_output(holder), "holding"));
    run_drover_ok("reload web");
    WAIT_UNTIL(!is_process_alive(old_worker));
    assert_int_equal(http_request(connection, "/").status, 200);
    assert_not_contains(get_process_output(primary), "without the preload");
}

static long count_context_switches(pid_t pid, const char *thread_name)
{
    return strtol(
        run_shell_ok(
            "grep voluntary $(grep -l %s /proc/%d/task/*/status) | awk '{ n += $2 } END { print n }'",
            thread_name, pid),
        nullptr, 10);
}

static void check_block_watcher_sleeps(struct test_app *app)
{
    pid_t worker = test_app_run(app, 1, "").pid[0];
    struct connection *connection = http_connect(app->port);
    http_request(connection, "/");
    WAIT_UNTIL(run_shell("grep -q drover-blocks /proc/%d/task/*/comm", worker).status == 0);
    long switch_count;
    /* The interval covers several pings and timer ticks of the loop. */
    WAIT_UNTIL((switch_count = count_context_switches(worker, "drover-blocks"), sleep_ms(600),
                count_context_switches(worker, "drover-blocks") == switch_count));
    http_close(connection);
}

static void block_watcher_does_not_wake_in_idle_worker(void **)
{
    run_for_each_runtime(check_block_watcher_sleeps);
}

static json_int_t get_connection_count(int slot)
{
    return json_get_integer(get_worker_json("web", slot), "connections");
}

static int count_connections_of_worker(struct connection *const *connections, int count, pid_t pid)
{
    int match_count = 0;
    for (int i = 0; i < count; i++) {
        struct response response = http_request(connections[i], "/");
        assert_int_equal(response.status, 200);
        match_count += response.pid == pid;
    }
    return match_count;
}

/* A connection that is in transit to a worker when a block begins waits for the block. This waits until two
 * workers share `connections` so evenly that the primary, which knows their shares, moves none. */
static void wait_for_balance(struct connection *const *connections, int count)
{
    pid_t first_worker = wait_for_serving("web", 2).pid[0];
    int share;
    WAIT_UNTIL(abs((share = count_connections_of_worker(connections, count, first_worker)) - count / 2) <=
                   2 &&
               get_connection_count(0) == share && get_connection_count(1) == count - share);
}

static void check_blocked_worker_delays_no_connection(struct test_app *app)
{
    port = app->port;
    test_app_run(app, 2, "--drain-timeout 0 --kill-timeout 100ms");
    struct connection *connections[CONNECTION_COUNT];
    for (int i = 0; i < CONNECTION_COUNT; i++)
        assert_int_equal(http_request(connections[i] = http_connect(port), "/").status, 200);
    run_drover_ok("upgrade");
    wait_for_balance(connections, CONNECTION_COUNT);
    struct connection *blocking = connections[0];
    http_send_get(blocking, "/block?ms=600000");
    pid_t blocked_worker = wait_for_workers("web", "stalled", 1).pid[0];
    for (int i = 1; i < CONNECTION_COUNT; i++) {
        struct response response = http_request(connections[i], "/");
        assert_int_equal(response.status, 200);
        assert_int_not_equal(response.pid, blocked_worker);
    }
    assert_true(get_metric("drover_blocked_migrations_total") > 0);
    kill(blocked_worker, SIGKILL);
    assert_int_equal(http_read(blocking).status, 0);
}

static void blocked_worker_delays_no_idle_connection_in_any_mode(void **)
{
    for_each_test_app_with_shared(check_blocked_worker_delays_no_connection);
}

static void connections_leave_a_native_call_and_spread_out_afterwards(void **)
{
    static const char *const block_paths[] = { "/block?javascript", "/block?pbkdf2", "/block?exec",
                                               "/block?gc" };
    setenv("NODE_OPTIONS", "--expose-gc", true);
    struct pid_list workers = start_node_app(2, "");
    struct connection *connections[CONNECTION_COUNT + 2];
    for (int i = 0; i < CONNECTION_COUNT; i++)
        http_request(connections[i] = http_connect(port), "/");
    struct connection *stateful = connections[CONNECTION_COUNT] =
        connect_to_pid(workers.pid[0], "/symbol", "");
    struct connection *blocking = connections[CONNECTION_COUNT + 1] =
        connect_to_pid(workers.pid[0], "/symbol", "");
    wait_for_balance(connections, countof(connections));
    for (size_t i = 0; i < countof(block_paths); i++) {
        TEST_CASE("%s", block_paths[i]);
        run_shell_ok("rm -f unblock");
        /* The block begins immediately after a burst of responses. */
        for (int k = 0; k < CONNECTION_COUNT; k++)
            http_request(connections[k], "/");
        http_send_get(blocking, block_paths[i]);
        WAIT_UNTIL(count_occurrences(read_primary_log(), "blocking") > (int)i);
        http_send_get(stateful, "/");
        for (int k = 0; k < CONNECTION_COUNT; k++)
            assert_int_equal(http_request(connections[k], "/").pid, workers.pid[1]);
        write_file("unblock", "now");
        assert_int_equal(http_read(blocking).pid, workers.pid[0]);
        assert_int_equal(http_read(stateful).pid, workers.pid[0]);
        wait_for_balance(connections, countof(connections));
    }
}

static void sticky_connection_stays_with_blocked_worker(void **)
{
    start_node_app(2, "--sticky");
    struct connection *idle = http_connect(port), *blocking = http_connect(port);
    pid_t worker = http_request(idle, "/").pid;
    http_send_get(blocking, "/block?exec");
    wait_for_log("blocking");
    http_send_get(idle, "/");
    wait_for_workers("web", "stalled", 1);
    write_file("unblock", "now");
    assert_int_equal(http_read(idle).pid, worker);
}

static void no_connection_migrates_while_every_worker_is_blocked(void **)
{
    struct pid_list workers = start_node_app(2, "");
    struct connection *idle = http_connect(port);
    http_request(idle, "/");
    struct connection *blocking[] = { connect_to_pid(workers.pid[0], "/property", ""),
                                      connect_to_pid(workers.pid[1], "/property", "") };
    for (size_t i = 0; i < countof(blocking); i++)
        http_send_get(blocking[i], "/block?exec");
    wait_for_workers("web", "stalled", 2);
    http_send_get(idle, "/");
    assert_false(http_wait_readable(idle, 200));
    assert_true(get_metric("drover_blocked_migrations_total") == 0);
    write_file("unblock", "now");
    assert_int_equal(http_read(idle).status, 200);
}

static void wait_for_blocked_migrations(int count)
{
    double expected_count = get_metric("drover_blocked_migrations_total") + count;
    WAIT_UNTIL(get_metric("drover_blocked_migrations_total") >= expected_count);
}

/* Returns the client's output. */
static const char *stop_integrity_client(pid_t client)
{
    kill(client, SIGTERM);
    struct command_result result = wait_for_exit(client);
    assert_string_equal(result.err, "");
    assert_contains(result.out, "verified");
    return result.out;
}

static void check_request_integrity(struct test_app *app)
{
    test_app_run(app, 3, "--probation 0 --min-uptime 0");
    const char *command =
        format_text("%s %d 24 %d", get_fixture_path("integrity_client"), app->port, app->port);
    pid_t client = start_background("%s", command);
    wait_for_blocked_migrations(20);
    run_drover_ok("reload web");
    wait_for_blocked_migrations(20);
    assert_not_contains(stop_integrity_client(client), "reset");

    /* A kill resets its worker's connections, and must have no other effect. */
    client = start_background("%s", command);
    wait_for_blocked_migrations(10);
    pid_t killed_worker = get_serving_pid("web", 0);
    kill(killed_worker, SIGKILL);
    wait_for_replacement("web", 0, killed_worker);
    wait_for_blocked_migrations(10);
    assert_true(count_occurrences(stop_integrity_client(client), "reset") < 24);
}

static void no_request_is_lost_duplicated_or_reordered(void **)
{
    run_for_each_runtime(check_request_integrity);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(connection_with_state_is_closed_instead_of_migrated),
        SYSTEM_TEST(proxy_protocol_connection_is_not_migrated),
        SYSTEM_TEST(authenticated_connection_is_not_migrated),
        SYSTEM_TEST(migrate_connections_false_disables_migration),
        SYSTEM_TEST(migrated_connection_keeps_keep_alive_timeout),
        SYSTEM_TEST(restart_keeps_more_connections_than_primary_can_hold),
        SYSTEM_TEST(connection_survives_when_worker_cannot_send_descriptors),
        SYSTEM_TEST(block_watcher_does_not_wake_in_idle_worker),
        SYSTEM_TEST(blocked_worker_delays_no_idle_connection_in_any_mode),
        SYSTEM_TEST(connections_leave_a_native_call_and_spread_out_afterwards),
        SYSTEM_TEST(sticky_connection_stays_with_blocked_worker),
        SYSTEM_TEST(no_connection_migrates_while_every_worker_is_blocked),
        SYSTEM_TEST(no_request_is_lost_duplicated_or_reordered),
    };
    return RUN_TESTS(tests, argc, argv);
}
