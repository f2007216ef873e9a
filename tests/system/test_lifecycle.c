/* Starting, crashing and stopping. */
#include <sched.h>

#include "tests/harness/app_variants.h"

/* A worker handles IPC messages sequentially, so a response to a later diagnostic request proves that it
 * has received the drain request. */
static void wait_for_drain_request(void)
{
    WAIT_UNTIL(get_worker_pids("web", "draining").count == get_worker_pids("web", nullptr).count);
    run_drover("stack web --handles");
}

static void check_stop_serves_pending_requests(struct test_app *app)
{
    struct pid_list workers = test_app_run(app, 2, "");
    struct connection *busy = http_connect(app->port), *queued[12];
    assert_int_equal(http_request(busy, "/").status, 200);
    http_send(busy, "GET /slow?ms=20 HTTP/1.1\r\n");
    for (int i = 0; i < workers.count; i++)
        kill(workers.pid[i], SIGSTOP);
    for (size_t i = 0; i < countof(queued); i++)
        http_send_get(queued[i] = http_connect(app->port), "/slow?ms=20");
    kill(app->primary_pid, SIGTERM);
    WAIT_UNTIL(strcmp(get_app_string("web", "state"), "stopping") == 0);
    for (int i = 0; i < workers.count; i++)
        kill(workers.pid[i], SIGCONT);

    for (size_t i = 0; i < countof(queued); i++)
        assert_int_equal(http_read(queued[i]).status, 200);
    wait_for_drain_request();
    http_send(busy, "Host: web\r\n\r\n");
    struct response last = http_read(busy);
    assert_int_equal(last.status, 200);
    assert_false(last.keep_alive);
    assert_int_equal(wait_for_exit(app->primary_pid).status, 0);
    assert_int_equal(http_get(app->port, "/").error, ECONNREFUSED);
    app->primary_pid = 0;
}

static void stop_serves_accepted_and_queued_connections(void **)
{
    for_each_test_app_with_shared(check_stop_serves_pending_requests);
}

/* Leaves the app in the state "stopping", with the connection `*queued` waiting for a worker under
 * SIGSTOP. Returns that worker's pid. */
static pid_t begin_blocked_stop(struct test_app *app, struct connection **queued)
{
    pid_t worker = test_app_run(app, 1, "").pid[0];
    kill(worker, SIGSTOP);
    http_send_get(*queued = http_connect(app->port), "/");
    start_background("drover stop web");
    WAIT_UNTIL(strcmp(get_app_string("web", "state"), "stopping") == 0);
    assert_int_equal(http_connect(app->port)->error, ECONNREFUSED);
    return worker;
}

static void check_start_during_stop(struct test_app *app)
{
    struct connection *queued;
    pid_t worker = begin_blocked_stop(app, &queued);
    pid_t start = start_background("drover start web");
    WAIT_UNTIL(strcmp(get_app_string("web", "state"), "stopping") != 0);
    struct connection *late = http_connect(app->port);
    http_send_get(late, "/");
    kill(worker, SIGCONT);
    assert_int_equal(http_read(queued).status, 200);
    http_close(queued);
    assert_int_equal(http_read(late).status, 200);
    assert_int_equal(wait_for_exit(start).status, 0);
    assert_int_equal(http_get(app->port, "/").pid, get_serving_pid("web", 0));
    assert_int_equal(json_array_size(json_object_get(get_app_json("web"), "listeners")), 1);
}

static void stop_refuses_new_connections_until_next_start(void **)
{
    run_unprivileged();
    for_each_test_app_with_shared(check_start_during_stop);
}

static void check_stop_during_migration(struct test_app *app)
{
    /* The primary requests the migration of four connections from the first worker, which has only one
     * idle connection. */
    pid_t first = test_app_run(app, 1, "").pid[0];
    struct connection *idle = http_connect(app->port), *busy[8], *silent[12];
    assert_int_equal(http_request(idle, "/").status, 200);
    for (size_t i = 0; i < countof(busy); i++)
        http_send(busy[i] = http_connect(app->port), "GET / HTTP/1.1\r\n");
    run_drover_ok("scale web 2");
    WAIT_UNTIL(http_request(idle, "/").pid != first);
    http_close(idle);

    kill(first, SIGSTOP);
    for (size_t i = 0; i < countof(silent); i++)
        silent[i] = http_connect(app->port);
    kill(app->primary_pid, SIGTERM);
    WAIT_UNTIL(strcmp(get_app_string("web", "state"), "stopping") == 0);
    sleep_ms(100); /* exceeds the handshake grace period, after which the sibling could drain */
    kill(first, SIGCONT);
    for (size_t i = 0; i < countof(busy); i++) {
        http_send(busy[i], "Host: web\r\n\r\n");
        assert_int_equal(http_read(busy[i]).status, 200);
    }
    for (size_t i = 0; i < countof(silent); i++)
        assert_int_equal(http_request(silent[i], "/").status, 200);
    assert_int_equal(wait_for_exit(app->primary_pid).status, 0);
    app->primary_pid = 0;
}

static void stop_cancels_connection_migration(void **)
{
    check_stop_during_migration(&(struct test_app){ "native", "round-robin", reserve_port() });
}

static void check_stop_during_drain(struct test_app *app)
{
    test_app_run(app, 1, "--probation 0");
    struct connection *busy = http_connect(app->port);
    assert_int_equal(http_request(busy, "/").status, 200);
    http_send(busy, "GET / HTTP/1.1\r\n");
    run_drover_ok("reload web");
    kill(app->primary_pid, SIGTERM);
    wait_for_drain_request();
    http_send(busy, "Host: web\r\n\r\n");
    struct response last = http_read(busy);
    assert_int_equal(last.status, 200);
    assert_false(last.keep_alive);
    assert_int_equal(wait_for_exit(app->primary_pid).status, 0);
    app->primary_pid = 0;
}

static void stop_closes_connections_of_replaced_worker(void **)
{
    for_each_test_app(check_stop_during_drain);
}

static void second_sigint_stops_immediately(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    pid_t worker = test_app_run(&app, 1, "--drain-timeout 5m").pid[0];
    struct connection *busy = http_connect(app.port);
    http_request(busy, "/");
    http_send_get(busy, "/slow?ms=60000");
    kill(app.primary_pid, SIGINT);
    wait_for_workers("web", "draining", 1);
    WAIT_UNTIL(http_get(app.port, "/").error == ECONNREFUSED);
    kill(app.primary_pid, SIGINT);
    assert_int_equal(wait_for_exit(app.primary_pid).status, 0);
    assert_false(is_process_alive(worker));
}

static void worker_is_killed_after_kill_timeout_when_it_ignores_stop_signal(void **)
{
    write_file("ignores-term",
               "#!/bin/sh\ntrap 'echo > signalled' TERM\necho > up\nwhile :; do sleep 600 & wait; done\n");
    pid_t primary = start_primary("./ignores-term --kill-timeout 2s");
    WAIT_UNTIL(file_exists("up"));
    stop_primary(primary);
    assert_true(file_exists("signalled"));
    assert_contains(read_primary_log(), "kill_timeout");
}

static void sigttin_and_sigttou_add_and_remove_highest_slot(void **)
{
    run_unprivileged();
    struct test_app app = { "native", "reuseport", reserve_port() };
    struct pid_list before = test_app_run(&app, 2, "");
    struct traffic *traffic = traffic_start(app.port, (struct load_options){ .rate = 500 });
    kill(app.primary_pid, SIGTTIN);
    wait_for_serving("web", 3);
    traffic_wait(traffic, 200);
    kill(app.primary_pid, SIGTTOU);
    struct pid_list after = wait_for_workers("web", nullptr, 2);
    assert_memory_equal(before.pid, after.pid, 2 * sizeof(pid_t));
    assert_no_requests_lost(traffic_finish(traffic));
}

static void workers_respawn_after_repeated_simultaneous_kills(void **)
{
    run_unprivileged();
    struct test_app app = { "native", "reuseport", reserve_port() };
    struct pid_list workers = test_app_run(&app, 2, "--min-uptime 0");
    /* A worker opens a second channel to the primary, for its block watcher, once it has served. */
    for (int i = 0; i < workers.count; i++)
        WAIT_UNTIL(http_request(http_connect(app.port), "/").pid == workers.pid[i] &&
                   get_process_status_field(workers.pid[i], "Threads") > 1);
    wait_for_serving("web", 2);
    int fd_count = count_process_fds(app.primary_pid);
    for (int round = 1; round <= 20; round++) {
        TEST_CASE("round %d", round);
        kill(workers.pid[0], SIGKILL);
        kill(workers.pid[1], SIGKILL);
        WAIT_UNTIL(get_app_number("web", "restarts") == 2 * round);
        count_responses_from(app.port, 4, 0);
        workers = wait_for_serving("web", 2);
    }
    wait_for_log("SIGKILL");
    WAIT_UNTIL(count_process_fds(app.primary_pid) <= fd_count + 1);
}

static const char *write_flaky_app(void)
{
    return write_file("flaky", "#!/bin/sh\n[ -e database ] || { echo 'no database' >&2; exit 3; }\nexec %s\n",
                      get_build_path("drover-demo"));
}

static void run_exits_with_stderr_when_only_app_cannot_start(void **)
{
    struct command_result result = run_drover("run %s -i 2", write_flaky_app());
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "exited with code 3");
    assert_contains(result.err, "Its last stderr:");
    assert_contains(result.err, "no database");
}

static void failing_app_retries_with_backoff_when_other_apps_run(void **)
{
    int port = reserve_ports(2);
    write_file("app.ini",
               "[app late]\ncommand = %s\nruntime = native\nlisten = 127.0.0.1:%d\nbackoff = 20ms\n"
               "[app web]\ncommand = %s\nlisten = 127.0.0.1:%d\n",
               write_flaky_app(), port, get_build_path("drover-demo"), port + 1);
    start_primary("app.ini");
    WAIT_UNTIL(get_app_number("late", "restarts") >= 5);
    wait_for_workers("late", "backoff", 1);
    assert_int_equal(http_get(port + 1, "/").status, 200);
    struct connection *queued = http_connect(port);
    http_send_get(queued, "/");
    write_file("database", "up");
    assert_int_equal(http_read(queued).status, 200);
}

static pid_t wait_for_pid_file(const char *name)
{
    WAIT_UNTIL(strchr(read_file(name), '\n'));
    return (pid_t)strtol(read_file(name), nullptr, 10);
}

static void descendants_are_killed_when_worker_exits(void **)
{
    write_file("parent", "#!/bin/sh\n[ -e child ] && exec sleep 600\n"
                         "sh -c 'trap \"\" TERM INT; echo $$ > child; exec sleep 600' &\n"
                         "(env -i setsid /bin/sh -c 'echo $$ > daemon; exec /bin/sleep 600' &)\nwait\n");
    start_primary("./parent --min-uptime 0");
    pid_t child = wait_for_pid_file("child"), daemon = wait_for_pid_file("daemon"),
          worker = wait_for_serving(nullptr, 1).pid[0];
    assert_true(is_process_alive(daemon));
    kill(worker, SIGKILL);
    WAIT_UNTIL(get_app_number(nullptr, "restarts") == 1);
    assert_false(is_process_alive(child));
    WAIT_UNTIL(!is_process_alive(daemon));
}

static void orphan_exit_does_not_restart_worker(void **)
{
    write_file("parent", "#!/bin/sh\n(sh -c 'sleep 0.1; echo $$ > orphan; exit 3' &)\nexec sleep 600\n");
    start_primary("./parent --min-uptime 0");
    pid_t worker = wait_for_serving(nullptr, 1).pid[0], orphan = wait_for_pid_file("orphan");
    WAIT_UNTIL(get_process_status_field(orphan, "PPid") < 0);
    assert_int_equal(get_serving_pid(nullptr, 0), worker);
    assert_int_equal(get_app_number(nullptr, "restarts"), 0);
}

static void check_drain_after_primary_kill(struct test_app *app)
{
    struct pid_list workers = test_app_run(app, 2, "");
    struct connection *busy = http_connect(app->port);
    http_request(busy, "/");
    http_send_get(busy, "/slow?ms=300");
    kill(app->primary_pid, SIGKILL);
    assert_int_equal(http_read(busy).status, 200);
    WAIT_UNTIL(!is_process_alive(workers.pid[0]) && !is_process_alive(workers.pid[1]));
    app->primary_pid = 0;
}

static void workers_drain_and_exit_when_primary_is_killed(void **)
{
    for_each_test_app(check_drain_after_primary_kill);
}

static void worker_of_another_user_exits_when_primary_is_killed(void **)
{
    if (geteuid() != 0)
        skip();
    pid_t primary = start_primary("'sleep 600' --user nobody --cwd / --min-uptime 0");
    pid_t worker = wait_for_serving(nullptr, 1).pid[0];
    WAIT_UNTIL(get_process_status_field(worker, "Uid") == 65534);
    kill(primary, SIGKILL);
    WAIT_UNTIL(!is_process_alive(worker));
}

static void stop_succeeds_during_spawn(void **)
{
    for (int round = 0; round < 10; round++) {
        TEST_CASE("round %d", round);
        pid_t primary = start_primary("'sleep 600' -i 20 --kill-timeout 5m");
        WAIT_UNTIL(get_status_json());
        stop_primary(primary);
    }
}

static void worker_inherits_no_signal_mask_or_descriptor(void **)
{
    pid_t primary = start_background(
        "env --block-signal=TERM,HUP --ignore-signal=INT drover run 'sleep 600' --adopt=false "
        "--min-uptime 0 -i 2 9</dev/null");
    pid_t worker = wait_for_serving(nullptr, 2).pid[1];
    WAIT_UNTIL(strcmp(read_file(format_text("/proc/%d/comm", worker)), "sleep\n") == 0);
    assert_int_equal(get_process_status_field(worker, "SigBlk"), 0);
    assert_contains(read_file(format_text("/proc/%d/status", worker)), "SigIgn:\t0000000000000000");
    WAIT_UNTIL(count_process_fds(worker) == 3);
    stop_primary(primary);
}

static void primary_memory_is_independent_of_descriptor_limit(void **)
{
    long rss_kb[2];
    for (int is_high_limit = 0; is_high_limit < 2; is_high_limit++) {
        TEST_CASE("%s descriptor limit", is_high_limit ? "high" : "low");
        pid_t primary = start_background("prlimit --nofile=%s drover run 'sleep 600' --min-uptime 0",
                                         is_high_limit ? "$(ulimit -Hn)" : "256");
        wait_for_serving(nullptr, 1);
        rss_kb[is_high_limit] = get_process_status_field(get_primary_pid(), "RssAnon");
        stop_primary(primary);
    }
    assert_true(rss_kb[1] < rss_kb[0] * 5 / 4);
}

static void auto_worker_count_follows_cpu_affinity(void **)
{
    start_background("taskset -c %d drover run 'sleep 600' -i auto --min-uptime 0", sched_getcpu());
    wait_for_serving(nullptr, 1);
    assert_int_equal(get_app_number(nullptr, "count"), 1);
}

static void run_exits_when_only_app_exits(void **)
{
    assert_int_equal(run_drover("run 'echo done' --no-autorestart").status, 0);
    assert_int_equal(run_drover("run false --no-autorestart").status, 1);
}

static void stop_serves_connections_queued_for_starting_worker(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    write_file("gate", "closed");
    pid_t primary = start_primary("%s --runtime native --listen 127.0.0.1:%d",
                                  test_app_get_gated_program(&app), app.port);
    wait_for_workers(nullptr, "starting", 1);
    struct connection *queued = http_connect(app.port);
    http_send_get(queued, "/");
    kill(primary, SIGTERM);
    WAIT_UNTIL(strcmp(get_app_string(nullptr, "state"), "stopping") == 0);
    run_shell_ok("rm gate");
    assert_int_equal(wait_for_exit(primary).status, 0);
    assert_int_equal(http_read(queued).status, 200);
}

static void scale_fails_when_new_workers_keep_crashing(void **)
{
    write_file("app.js",
               "require('net').createServer().listen(%d, () => { if (process.env.NODE_APP_INSTANCE !== '0') "
               "process.exit(1); });\n",
               reserve_port());
    run_drover_ok("start app.js --backoff 10ms");
    struct command_result scale = run_drover("scale app 3");
    assert_int_equal(scale.status, 1);
    assert_contains(scale.err, "exited with code 1");
}

static void stop_exit_code_applies_after_cluster_disconnect(void **)
{
    write_file("app.js",
               "const server = require('net').createServer();\n"
               "server.listen(%d, () => setTimeout(() => require('cluster').worker.disconnect(), 100));\n",
               reserve_port());
    struct command_result run = run_drover("run app.js -i 1 --stop-exit-codes 0");
    assert_int_equal(run.status, 0);
    assert_int_equal(count_occurrences(run.err, "is ready"), 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(stop_serves_accepted_and_queued_connections),
        SYSTEM_TEST(stop_refuses_new_connections_until_next_start),
        SYSTEM_TEST(stop_cancels_connection_migration),
        SYSTEM_TEST(stop_closes_connections_of_replaced_worker),
        SYSTEM_TEST(stop_serves_connections_queued_for_starting_worker),
        SYSTEM_TEST(scale_fails_when_new_workers_keep_crashing),
        SYSTEM_TEST(stop_exit_code_applies_after_cluster_disconnect),
        SYSTEM_TEST(second_sigint_stops_immediately),
        SYSTEM_TEST(worker_is_killed_after_kill_timeout_when_it_ignores_stop_signal),
        SYSTEM_TEST(sigttin_and_sigttou_add_and_remove_highest_slot),
        SYSTEM_TEST(workers_respawn_after_repeated_simultaneous_kills),
        SYSTEM_TEST(run_exits_with_stderr_when_only_app_cannot_start),
        SYSTEM_TEST(failing_app_retries_with_backoff_when_other_apps_run),
        SYSTEM_TEST(descendants_are_killed_when_worker_exits),
        SYSTEM_TEST(orphan_exit_does_not_restart_worker),
        SYSTEM_TEST(workers_drain_and_exit_when_primary_is_killed),
        SYSTEM_TEST(worker_of_another_user_exits_when_primary_is_killed),
        SYSTEM_TEST(stop_succeeds_during_spawn),
        SYSTEM_TEST(worker_inherits_no_signal_mask_or_descriptor),
        SYSTEM_TEST(primary_memory_is_independent_of_descriptor_limit),
        SYSTEM_TEST(auto_worker_count_follows_cpu_affinity),
        SYSTEM_TEST(run_exits_when_only_app_exits),
    };
    return RUN_TESTS(tests, argc, argv);
}
