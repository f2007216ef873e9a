/* Drains, reloads and upgrades of a program that has no signal handler. */
#include <sys/resource.h>

#include "tests/harness/plain.h"

#include "supervisor/runtime/plain/plain.h"

static void reload_loses_no_request_with_one_worker(void **)
{
    int port = reserve_plain_port();
    run_plain_app("bind listen", 1, "--probation 50ms");
    assert_reloads_without_loss(port, "/slow?ms=20");
    assert_reloads_without_loss(port, "/");
}

static void reload_loses_no_request_with_several_unprivileged_workers(void **)
{
    run_unprivileged();
    int port = reserve_plain_port();
    run_plain_app("bind fork listen", 3, "--probation 50ms");
    assert_reloads_without_loss(port, "/slow?ms=20");
}

static void reload_loses_no_request_without_overlap(void **)
{
    int port = reserve_plain_port();
    run_plain_app("bind listen", 1, "--overlap=false");
    assert_reloads_without_loss(port, "/slow?ms=20");
}

static void scale_down_loses_no_request(void **)
{
    int port = reserve_plain_port();
    run_plain_app("bind listen", 4, "");
    struct traffic *traffic = start_new_connection_traffic(port, "/slow?ms=20");
    traffic_wait(traffic, 20);
    run_drover_ok("scale web 1");
    WAIT_UNTIL(get_worker_pids("web", nullptr).count == 1);
    assert_no_requests_lost(traffic_finish(traffic));
}

static void drain_waits_for_slow_requests_and_slow_readers(void **)
{
    int port = reserve_plain_port();
    pid_t old_worker = run_plain_app("bind listen", 1, "--probation 0").pid[0];
    struct connection *slow = http_connect(port), *reader = http_connect(port);
    http_send_get(slow, "/slow?ms=1500");
    http_send_get(reader, "/big");
    WAIT_UNTIL(json_get_integer(get_worker_json("web", 0), "connections") == 2);
    run_drover_ok("reload web");
    assert_int_equal(count_responses_from(port, 10, old_worker), 0);
    assert_int_equal(http_read(slow).pid, old_worker);
    sleep_ms(100);
    assert_true(is_process_alive(old_worker));
    assert_int_equal(http_read(reader).status, 200);
    WAIT_UNTIL(!is_process_alive(old_worker));
}

static void drain_waits_through_pause_in_long_response(void **)
{
    int port = reserve_plain_port();
    pid_t old_worker = run_plain_app("bind listen", 1, "--probation 0").pid[0];
    struct connection *reader = http_connect(port);
    http_send_get(reader, "/big");
    assert_true(http_wait_readable(reader, DEFAULT_TIMEOUT_MS));
    run_drover_ok("reload web");
    sleep_ms(DRAIN_GRACE_MS + 100);
    /* The reader empties the kernel's buffers while the worker cannot refill them. */
    start_background("sh -c 'kill -STOP %1$d; touch stopped; sleep 0.1; kill -CONT %1$d'", old_worker);
    WAIT_UNTIL(file_exists("stopped"));
    assert_int_equal(http_read(reader).status, 200);
}

static void drain_does_not_wait_for_keep_alive_connections(void **)
{
    int port = reserve_plain_port();
    pid_t old_worker = run_plain_app("bind listen", 1, "--probation 0 --drain-timeout 10m").pid[0];
    http_connect(port);
    http_request(http_connect(port), "/");
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .max_connections = 8, .path = "/slow?ms=50" });
    run_drover_ok("reload web");
    WAIT_UNTIL(!is_process_alive(old_worker));
    assert_no_requests_lost(traffic_finish(traffic));
}

/* With this many connections a scan takes many time slices, between which workers start and exit. */
static void drain_counts_thousands_of_connections(void **)
{
    constexpr int IDLE_COUNT = 3000;
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
    int port = reserve_plain_port();
    pid_t old_worker = run_plain_app("ignore bind listen", 1, "--probation 0").pid[0];
    for (int i = 0; i < IDLE_COUNT; i++)
        assert_int_equal(http_connect(port)->error, 0);
    struct connection *reader = http_connect(port);
    http_send_get(reader, "/big");
    assert_true(http_wait_readable(reader, DEFAULT_TIMEOUT_MS));
    WAIT_UNTIL(json_get_integer(get_worker_json("web", 0), "connections") == IDLE_COUNT + 1);
    assert_true(get_metric("drover_connections") == IDLE_COUNT + 1);
    run_drover_ok("reload web");
    run_drover_ok("reload web");
    assert_int_equal(http_read(reader).pid, old_worker);
    WAIT_UNTIL(!is_process_alive(old_worker));
}

static void stop_serves_open_connections(void **)
{
    int port = reserve_plain_port();
    pid_t primary = start_plain_app("bind listen", 1, "");
    wait_for_serving("web", 1);
    struct connection *slow = http_connect(port);
    http_send_get(slow, "/slow?ms=200");
    kill(primary, SIGTERM);
    assert_int_equal(http_read(slow).status, 200);
    http_close(slow);
    assert_int_equal(wait_for_exit(primary).status, 0);
}

static void reload_to_broken_release_fails_without_loss(void **)
{
    int port = reserve_plain_port();
    write_file("web", "#!/bin/sh\nexec %s bind listen\n", get_fixture_path("plain_server"));
    start_primary("./web -i 2 --name web");
    struct pid_list old_worker = wait_for_serving("web", 2);
    struct traffic *traffic = start_new_connection_traffic(port, "/");
    write_file("web", "#!/bin/sh\necho no database >&2\nexec %s bind no-such-step\n",
               get_fixture_path("plain_server"));
    struct command_result reload = run_drover("reload web");
    assert_int_equal(reload.status, 1);
    assert_contains(reload.err, "no database");
    assert_no_requests_lost(traffic_finish(traffic));
    assert_all_workers_respond(port, &old_worker);
}

static void write_release(const char *host, const char *steps)
{
    write_file("web", "#!/bin/sh\nBIND_HOST=%s exec %s %s\n", host, get_fixture_path("plain_server"), steps);
}

static void reload_loses_no_request_when_host_changes(void **)
{
    static const char *const hosts[] = { "0.0.0.0", "[::]", "127.0.0.1", "[::]" };
    int port = reserve_plain_port();
    write_release("127.0.0.1", "bind listen");
    start_primary("./web -i 2 --name web --probation 50ms");
    wait_for_serving("web", 2);
    for (size_t i = 0; i < countof(hosts); i++) {
        TEST_CASE("%s", hosts[i]);
        write_release(hosts[i], "bind listen");
        assert_reloads_without_loss(port, "/slow?ms=50");
    }
}

static void probe_reaches_replacement_on_wildcard_host(void **)
{
    reserve_plain_port();
    write_release("127.0.0.1", "bind listen");
    start_primary("./web --name web --probation 0 --health-url /health");
    wait_for_serving("web", 1);
    write_release("0.0.0.0", "bind listen await");
    pid_t reload = start_background("drover reload web");
    /* The replacement does not accept yet, so a probe that reached it stays in its accept queue. */
    WAIT_UNTIL(get_metric("drover_accept_queue_connections{address=\"0.0.0.0:%s\"}", getenv("PORT")) >= 1);
    assert_int_equal(get_worker_pids("web", "starting").count, 1);
    write_file("go", "%s", "");
    assert_int_equal(wait_for_exit(reload).status, 0);
}

static void upgrade_keeps_serving_and_draining_workers(void **)
{
    int port = reserve_plain_port();
    pid_t old_worker = run_plain_app("bind listen", 1, "--probation 0").pid[0];
    struct connection *reader = http_connect(port);
    http_send_get(reader, "/big");
    assert_true(http_wait_readable(reader, DEFAULT_TIMEOUT_MS));
    run_drover_ok("reload web");
    pid_t new_worker = wait_for_serving("web", 1).pid[0];
    struct traffic *traffic = start_new_connection_traffic(port, "/slow?ms=20");
    run_drover_ok("upgrade");
    assert_no_requests_lost(traffic_finish(traffic));
    assert_int_equal(get_serving_pid("web", 0), new_worker);
    assert_int_equal(http_read(reader).pid, old_worker);
    http_close(reader);
    WAIT_UNTIL(!is_process_alive(old_worker));
}

static void worker_binds_before_upgrade_and_listens_after_it(void **)
{
    int port = reserve_plain_port();
    struct pid_list workers = run_plain_app("bind await listen", 2, "--min-uptime 200ms");
    run_drover_ok("upgrade");
    write_file("go", "%s", "");
    WAIT_UNTIL(http_connect(port)->error == 0);
    assert_all_workers_respond(port, &workers);
}

/* Starts a worker that runs `trap_command` on SIGTERM, kills the primary, and returns the worker's pid. */
static pid_t start_and_kill_primary(const char *trap_command, const char *kill_timeout)
{
    write_file("web", "#!/bin/sh\ntrap '%s' TERM\necho armed\nwhile :; do sleep 0.02; done\n", trap_command);
    pid_t primary = start_primary("./web --name web --min-uptime 50ms --kill-timeout %s", kill_timeout);
    pid_t worker = wait_for_serving("web", 1).pid[0];
    wait_for_log("armed");
    kill(primary, SIGKILL);
    return worker;
}

static void worker_can_bind_after_primary_is_killed(void **)
{
    int port = reserve_plain_port();
    pid_t worker =
        start_and_kill_primary(format_text("exec %s bind listen", get_fixture_path("plain_server")), "1m");
    WAIT_UNTIL(http_get(port, "/").pid == worker);
}

static void workers_are_stopped_when_primary_is_killed(void **)
{
    pid_t worker = start_and_kill_primary("", "200ms");
    WAIT_UNTIL(!is_process_alive(worker));
}

static void stop_serves_connections_queued_for_replacement(void **)
{
    run_unprivileged();
    int port = reserve_plain_port();
    write_file("web", "#!/bin/sh\n[ -e slow ] && exec sleep 60\nexec %s bind listen\n",
               get_fixture_path("plain_server"));
    run_drover_ok("start ./web -i 2 --listen 127.0.0.1:%d", port);
    struct pid_list web = wait_for_serving("web", 2);
    write_file("slow", "yes");
    kill(web.pid[0], SIGSTOP);
    kill(web.pid[1], SIGSTOP);
    struct connection *queued[20];
    for (size_t i = 0; i < countof(queued); i++)
        http_send_get(queued[i] = http_connect(port), "/");
    kill(web.pid[0], SIGKILL);
    wait_for_workers("web", "starting", 1);
    kill(web.pid[1], SIGCONT);
    run_drover_ok("stop web");
    for (size_t i = 0; i < countof(queued); i++)
        assert_int_equal(http_read(queued[i]).status, 200);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(reload_loses_no_request_with_one_worker),
        SYSTEM_TEST(reload_loses_no_request_with_several_unprivileged_workers),
        SYSTEM_TEST(reload_loses_no_request_without_overlap),
        SYSTEM_TEST(scale_down_loses_no_request),
        SYSTEM_TEST(drain_waits_for_slow_requests_and_slow_readers),
        SYSTEM_TEST(drain_waits_through_pause_in_long_response),
        SYSTEM_TEST(drain_does_not_wait_for_keep_alive_connections),
        SYSTEM_TEST(drain_counts_thousands_of_connections),
        SYSTEM_TEST(stop_serves_open_connections),
        SYSTEM_TEST(reload_to_broken_release_fails_without_loss),
        SYSTEM_TEST(reload_loses_no_request_when_host_changes),
        SYSTEM_TEST(probe_reaches_replacement_on_wildcard_host),
        SYSTEM_TEST(upgrade_keeps_serving_and_draining_workers),
        SYSTEM_TEST(worker_binds_before_upgrade_and_listens_after_it),
        SYSTEM_TEST(worker_can_bind_after_primary_is_killed),
        SYSTEM_TEST(workers_are_stopped_when_primary_is_killed),
        SYSTEM_TEST(stop_serves_connections_queued_for_replacement),
    };
    return RUN_TESTS(tests, argc, argv);
}
