/* Apps survive a crash of the primary. The tests of crash points try every CRASH_POINT_STRIDE-th one: set it
 * to 1 for all. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "supervisor/base/procfs.h"
#include "tests/fixtures/preload/crash_points.h"
#include "tests/harness/app_variants.h"

static volatile struct crash_points *points;

static json_int_t get_crash_count(void)
{
    return json_get_integer(json_object_get(get_status_json(), "primary"), "crashes");
}

static void crash_primary(int signal_number)
{
    pid_t primary = get_primary_pid();
    expect_primary_crashes();
    kill(primary, signal_number);
    WAIT_UNTIL(!is_process_alive(primary));
    assert_int_not_equal(get_primary_pid(), primary);
}

static void unmap_points(void *)
{
    munmap((void *)points, sizeof *points);
}

/* Applies to every program that the test starts from here on. */
static void preload_crash_points(void)
{
    AUTO_FREE char *repository_root = realpath(".", nullptr);
    run_shell_ok("cc -std=c23 -D_GNU_SOURCE -I '%s' -shared -fPIC '%s' -o crash_points.so", repository_root,
                 get_fixture_path("preload/crash_points.c"));
    AUTO_CLOSE int fd = open(write_file("points", "%*s", (int)sizeof *points, ""), O_RDWR);
    points = mmap(nullptr, sizeof *points, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    *points = (struct crash_points){};
    add_test_cleanup(unmap_points, nullptr);
    setenv("ASAN_OPTIONS", format_text("%s:verify_asan_link_order=0", getenv("ASAN_OPTIONS") ?: ""), 1);
    setenv("CRASH_POINTS_FILE", get_temp_path("points"), 1);
    setenv("LD_PRELOAD", get_temp_path("crash_points.so"), 1);
    expect_primary_crashes();
}

static void check_crashes_under_load(struct test_app *app)
{
    /* The history also has the events of the earlier cases. */
    int earlier_count = count_occurrences(run_drover_ok("events"), "was killed by SIGKILL");
    struct pid_list before = test_app_run(app, 2, "");
    struct traffic *keep_alive_traffic =
        traffic_start(app->port, (struct load_options){ .rate = 300, .path = "/slow?ms=5" });
    struct traffic *logging_traffic = traffic_start(
        app->port, (struct load_options){ .rate = 500, .new_connections = true, .path = "/log" });
    for (int i = 0; i < 4; i++) {
        double request_count = get_metric("drover_requests_total");
        crash_primary(SIGKILL);
        assert_true(get_metric("drover_requests_total") >= request_count);
        traffic_wait(logging_traffic, 20);
    }
    struct load_summary keep_alive_summary = traffic_finish(keep_alive_traffic),
                        logging_summary = traffic_finish(logging_traffic);
    assert_no_requests_lost(keep_alive_summary);
    assert_no_requests_lost(logging_summary);
    assert_memory_equal(wait_for_serving("web", 2).pid, before.pid, 2 * sizeof(pid_t));
    WAIT_UNTIL(get_metric("drover_requests_total") ==
               (double)(keep_alive_summary.sent_count + logging_summary.sent_count));
    WAIT_UNTIL(count_occurrences(get_process_output(app->primary_pid), "GET /log from") ==
               logging_summary.sent_count);
    assert_int_equal(count_occurrences(run_drover_ok("events"), "was killed by SIGKILL"), earlier_count + 4);
}

static void crashes_keep_workers_requests_counters_and_log_lines(void **)
{
    for_each_test_app_with_shared(check_crashes_under_load);
}

static void worker_exit_without_primary_keeps_its_status(void **)
{
    write_file("app", "#!/bin/sh\ntrap 'exit 42' USR1\necho started\nwhile :; do sleep 0.05; done\n");
    pid_t init = start_primary("./app --name web --min-uptime 0"), worker = wait_for_serving("web", 1).pid[0];
    wait_for_log("started");
    pid_t primary = get_primary_pid();
    expect_primary_crashes();
    kill(primary, SIGSTOP);
    kill(worker, SIGUSR1);
    WAIT_UNTIL(get_process_status_field(worker, "PPid") < 0);
    kill(primary, SIGKILL);
    wait_for_replacement("web", 0, worker);
    assert_int_equal(count_occurrences(run_drover_ok("events"), "exited with code 42"), 1);
    stop_primary(init);
}

static void frozen_primary_is_replaced_after_watchdog_interval(void **)
{
    struct test_app app = { "native", "round-robin", reserve_port() };
    setenv("WATCHDOG_USEC", "3000000", 1);
    pid_t worker = test_app_run(&app, 1, "--hang-timeout 1s").pid[0];
    expect_primary_crashes();
    kill(get_primary_pid(), SIGSTOP);
    assert_int_equal(http_get(app.port, "/").pid, worker);
    assert_contains(run_drover_ok("events"), "stopped responding");
    assert_int_equal(get_serving_pid("web", 0), worker);
}

static void interrupted_command_exits_1_and_rollout_continues(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    pid_t init = start_primary("%s --runtime native --name web -i 1 --probation 0 --listen 127.0.0.1:%d",
                               test_app_get_gated_program(&app), app.port);
    pid_t old_worker = wait_for_serving("web", 1).pid[0];
    write_file("gate", "\n");
    pid_t reload = start_background("drover reload web"),
          canary = wait_for_workers("web", "starting", 1).pid[0];
    crash_primary(SIGKILL);
    struct command_result result = wait_for_exit(reload);
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "the primary crashed before the command was done");
    unlink(get_temp_path("gate"));
    assert_int_equal(wait_for_replacement("web", 0, old_worker), canary);
    stop_primary(init);
}

static void interrupted_hook_is_killed_before_it_runs_again(void **)
{
    write_file("hook", "#!/bin/sh\n[ -e hook.pid ] || { echo $$ > hook.pid; exec sleep 600; }\n");
    pid_t init = start_primary("'sleep 600' --name web --min-uptime 0 --pre-deploy ./hook");
    WAIT_UNTIL(*read_file("hook.pid"));
    crash_primary(SIGKILL);
    wait_for_serving("web", 1);
    WAIT_UNTIL(!is_process_alive((pid_t)strtol(read_file("hook.pid"), nullptr, 10)));
    stop_primary(init);
}

static void stop_signal_survives_crash(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    test_app_run(&app, 1, "");
    struct connection *connection = http_connect(app.port);
    assert_int_equal(http_request(connection, "/").status, 200);
    pid_t primary = get_primary_pid();
    expect_primary_crashes();
    kill(primary, SIGSTOP);
    http_send_get(connection, "/slow?ms=700");
    kill(app.primary_pid, SIGTERM);
    kill(primary, SIGKILL);
    wait_for_workers("web", "draining", 1);
    kill(get_primary_pid(), SIGKILL);
    assert_int_equal(http_read(connection).status, 200);
    assert_int_equal(wait_for_exit(app.primary_pid).status, 0);
}

static void poison_checkpoint_ends_retries_and_keeps_workers(void **)
{
    preload_crash_points();
    struct test_app app = { "native", "reuseport", reserve_port() };
    pid_t worker = test_app_run(&app, 1, "").pid[0];
    points->is_poisoned = true;
    wait_for_log("run unsupervised");
    struct command_result status = run_drover("status");
    assert_int_equal(status.status, 1);
    assert_contains(status.err, "run unsupervised");
    assert_int_equal(http_get(app.port, "/").pid, worker);
    assert_in_range(points->crash_count, 2, 16);
    points->is_poisoned = false;
    kill(app.primary_pid, SIGHUP);
    WAIT_UNTIL(get_serving_pid("web", 0) == worker);
    stop_primary(app.primary_pid);
}

/* Whether the app is online with only serving workers, and no process is left over. */
static bool is_settled(pid_t init)
{
    const json_t *app = get_app_json("web"), *workers = json_object_get(app, "workers");
    bool is_serving = app && strcmp(json_get_string(app, "state"), "online") == 0;
    for (size_t i = 0; i < json_array_size(workers); i++)
        is_serving &= strcmp(json_get_string(json_array_get(workers, i), "state"), "serving") == 0;
    constexpr int PRIMARY_AND_LOGGER = 2;
    return is_serving && procfs_count_children(init) == (int)json_array_size(workers) + PRIMARY_AND_LOGGER;
}

/* Runs `command` again and again, with a crash at a later point each time, until it ends before that point.
 */
static void crash_at_each_point(pid_t init, const char *command, const char *reset_command, int stride)
{
    const char *stride_text = getenv("CRASH_POINT_STRIDE");
    stride = stride_text ? (int)strtol(stride_text, nullptr, 10) : stride;
    int point = 1;
    for (bool has_crashed = true; has_crashed; point += stride) {
        TEST_CASE("%s, crash point %d", command, point);
        int crash_count = points->crash_count;
        points->remaining_count = point;
        struct command_result result = run_drover("%s", command);
        points->remaining_count = 0;
        has_crashed = points->crash_count > crash_count;
        assert_in_range(result.status, 0, has_crashed);
        if (reset_command)
            run_drover("%s", reset_command);
        WAIT_UNTIL(is_settled(init) || (strcmp(get_app_string("web", "state"), "degraded") == 0 &&
                                        (run_drover("reload web"), false)));
    }
    assert_true(point > 8);
}

static void check_reload_at_each_point(struct test_app *app)
{
    test_app_run(app, 1, "--probation 0");
    int fd_count = count_process_fds(app->primary_pid);
    struct traffic *traffic = traffic_start(
        app->port, (struct load_options){ .rate = 100, .mixes_connections = true, .max_connections = 2 });
    crash_at_each_point(app->primary_pid, "reload web", nullptr, strcmp(app->runtime, "node") == 0 ? 29 : 7);
    assert_no_requests_lost(traffic_finish(traffic));
    WAIT_UNTIL(count_process_fds(app->primary_pid) <= fd_count + 3);
}

static void crash_at_any_point_of_reload_loses_no_request(void **)
{
    preload_crash_points();
    for_each_test_app(check_reload_at_each_point);
}

static void crash_at_any_point_of_plain_reload_loses_no_request(void **)
{
    preload_crash_points();
    int port = reserve_port();
    pid_t init =
        start_primary("'%s bind listen' --name web -i 1 --probation 0 --min-uptime 0 --listen 127.0.0.1:%d",
                      get_fixture_path("plain_server"), port);
    wait_for_serving("web", 1);
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .rate = 100, .new_connections = true });
    crash_at_each_point(init, "reload web", nullptr, 5);
    assert_no_requests_lost(traffic_finish(traffic));
    stop_primary(init);
}

static void crash_at_any_point_of_scale_or_upgrade_keeps_worker(void **)
{
    preload_crash_points();
    struct test_app app = { "native", "round-robin", reserve_port() };
    pid_t worker = test_app_run(&app, 1, "").pid[0];
    struct traffic *traffic =
        traffic_start(app.port, (struct load_options){ .rate = 100, .new_connections = true });
    crash_at_each_point(app.primary_pid, "scale web 2", "scale web 1", 3);
    crash_at_each_point(app.primary_pid, "upgrade", nullptr, 2);
    assert_no_requests_lost(traffic_finish(traffic));
    assert_int_equal(get_serving_pid("web", 0), worker);
    stop_primary(app.primary_pid);
}

static void crash_at_any_point_of_recovery_keeps_worker(void **)
{
    preload_crash_points();
    struct test_app app = { "native", "round-robin", reserve_port() };
    pid_t worker = test_app_run(&app, 1, "").pid[0];
    struct traffic *traffic =
        traffic_start(app.port, (struct load_options){ .rate = 300, .new_connections = true });
    for (int point = 1; point <= 24; point++) {
        TEST_CASE("crash point %d", point);
        pid_t primary = get_primary_pid();
        kill(primary, SIGSTOP);
        points->remaining_count = point;
        kill(primary, SIGKILL);
        WAIT_UNTIL(points->remaining_count == 0);
    }
    assert_no_requests_lost(traffic_finish(traffic));
    assert_int_equal(wait_for_serving("web", 1).pid[0], worker);
    assert_true(get_crash_count() >= 24);
    stop_primary(app.primary_pid);
}

struct saved_lists {
    const char *path, *old_text, *new_text;
};

/* Leaves `new_text` as the result of the next save, and `old_text` as the previous list. */
static struct saved_lists save_two_lists(void)
{
    struct saved_lists lists = { format_text("%s/saved.jsonl", getenv("DROVER_HOME")) };
    run_shell_ok("drover start 'sleep 600' --name web --min-uptime 0 && drover save");
    lists.old_text = read_file(lists.path);
    run_shell_ok("cp %s old.jsonl && drover start 'sleep 600' --name other --min-uptime 0 && drover save",
                 lists.path);
    lists.new_text = read_file(lists.path);
    assert_string_not_equal(lists.old_text, lists.new_text);
    return lists;
}

static void primary_crash_at_any_point_of_save_is_reported_and_keeps_old_list(void **)
{
    preload_crash_points();
    struct saved_lists lists = save_two_lists();
    points->includes_unjournaled_transfers = true;
    int failure_count = 0;
    for (int point = 1; points->crash_count == point - 1; point++) {
        TEST_CASE("crash point %d", point);
        run_shell_ok("cp old.jsonl %s", lists.path);
        points->remaining_count = point;
        struct command_result result = run_drover("save");
        points->remaining_count = 0;
        assert_in_range(result.status, 0, 1);
        assert_string_equal(read_file(lists.path), result.status == 0 ? lists.new_text : lists.old_text);
        if (result.status == 1)
            assert_contains(result.err, "the primary crashed before the command was done");
        failure_count += result.status;
    }
    assert_true(failure_count > 0);
}

static void cli_crash_at_any_point_of_save_leaves_whole_lists(void **)
{
    preload_crash_points();
    struct saved_lists lists = save_two_lists();
    int old_count = 0, new_count = 0;
    for (int call = 1, status = -1; status != 0; call++) {
        TEST_CASE("file call %d", call);
        status = run_shell("cp old.jsonl %s && CRASH_AT_FILE_CALL=%d drover save; exit $?", lists.path, call)
                     .status;
        assert_true(status == 0 || status == 128 + SIGKILL);
        bool is_old = status != 0 && strcmp(read_file(lists.path), lists.old_text) == 0;
        assert_string_equal(read_file(lists.path), is_old ? lists.old_text : lists.new_text);
        assert_string_equal(read_file(format_text("%s.previous", lists.path)), lists.old_text);
        *(is_old ? &old_count : &new_count) += status != 0;
    }
    assert_true(old_count > 0 && new_count > 0);
}

/* A commit compares only the queued records of an app with over 32 slots. */
static void large_app_keeps_respawn_across_crash(void **)
{
    constexpr int WORKER_COUNT = 34;
    struct test_app app = { "native", "reuseport", reserve_port() };
    pid_t killed_worker = test_app_run(&app, WORKER_COUNT, "--min-uptime 0").pid[5];
    kill(killed_worker, SIGKILL);
    wait_for_replacement("web", 5, killed_worker);
    struct pid_list before = wait_for_serving("web", WORKER_COUNT);
    crash_primary(SIGKILL);
    assert_memory_equal(wait_for_serving("web", WORKER_COUNT).pid, before.pid, WORKER_COUNT * sizeof(pid_t));
    assert_int_equal(json_get_integer(get_app_json("web"), "crashes"), 1);
    for (int i = 0; i < WORKER_COUNT; i++)
        assert_int_equal(http_get(app.port, "/").status, 200);

    /* FDSize is the capacity of the table that the worker got at its spawn. */
    assert_true(get_process_status_field(before.pid[5], "FDSize") <
                get_process_status_field(get_primary_pid(), "FDSize") / 2);
    stop_primary(app.primary_pid);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(crashes_keep_workers_requests_counters_and_log_lines),
        SYSTEM_TEST(worker_exit_without_primary_keeps_its_status),
        SYSTEM_TEST(frozen_primary_is_replaced_after_watchdog_interval),
        SYSTEM_TEST(interrupted_command_exits_1_and_rollout_continues),
        SYSTEM_TEST(interrupted_hook_is_killed_before_it_runs_again),
        SYSTEM_TEST(stop_signal_survives_crash),
        SYSTEM_TEST(poison_checkpoint_ends_retries_and_keeps_workers),
        SYSTEM_TEST(crash_at_any_point_of_reload_loses_no_request),
        SYSTEM_TEST(crash_at_any_point_of_plain_reload_loses_no_request),
        SYSTEM_TEST(crash_at_any_point_of_scale_or_upgrade_keeps_worker),
        SYSTEM_TEST(crash_at_any_point_of_recovery_keeps_worker),
        SYSTEM_TEST(primary_crash_at_any_point_of_save_is_reported_and_keeps_old_list),
        SYSTEM_TEST(cli_crash_at_any_point_of_save_leaves_whole_lists),
        SYSTEM_TEST(large_app_keeps_respawn_across_crash),
    };
    return RUN_TESTS(tests, argc, argv);
}
