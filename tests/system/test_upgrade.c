/* `drover upgrade`: the primary replaces its own executable. */
#include "tests/harness/app_variants.h"

static void check_upgrade_under_load(struct test_app *app)
{
    struct pid_list before = test_app_run(app, 2, "--probation 0");
    struct traffic *keep_alive_traffic =
        traffic_start(app->port, (struct load_options){ .rate = 500, .path = "/slow?ms=5" });
    struct traffic *new_connection_traffic =
        traffic_start(app->port, (struct load_options){ .rate = 500, .new_connections = true });
    for (int i = 0; i < 3; i++) {
        run_drover_ok("upgrade");
        traffic_wait(new_connection_traffic, 30);
    }
    assert_int_equal(get_init_pid(), app->primary_pid);
    assert_memory_equal(wait_for_serving("web", 2).pid, before.pid, 2 * sizeof(pid_t));
    run_drover_ok("reload web");
    run_drover_ok("upgrade");
    struct load_summary keep_alive_summary = traffic_finish(keep_alive_traffic),
                        new_connection_summary = traffic_finish(new_connection_traffic);
    assert_no_requests_lost(keep_alive_summary);
    assert_no_requests_lost(new_connection_summary);
    WAIT_UNTIL(get_metric("drover_requests_total") ==
               (double)(keep_alive_summary.sent_count + new_connection_summary.sent_count));

    pid_t logging_worker = http_get(app->port, "/log").pid;
    wait_for_log(format_text("GET /log from %d", logging_worker));
    kill(logging_worker, SIGKILL);
    WAIT_UNTIL(get_app_number("web", "restarts") == 3);
    wait_for_serving("web", 2);
}

static void upgrade_keeps_workers_listeners_counters_and_logs(void **)
{
    for_each_test_app_with_shared(check_upgrade_under_load);
}

static void upgrades_leak_no_descriptor(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    test_app_run(&app, 2, "");
    int fd_count = count_process_fds(app.primary_pid);
    for (int i = 0; i < 20; i++)
        run_drover_ok("upgrade");
    WAIT_UNTIL(count_process_fds(app.primary_pid) <= fd_count);
}

static void upgrade_keeps_old_program_when_new_one_cannot_resume(void **)
{
    struct test_app app = { "native", "round-robin", reserve_port() };
    pid_t worker = test_app_run(&app, 1, "").pid[0];
    struct traffic *traffic =
        traffic_start(app.port, (struct load_options){ .rate = 300, .new_connections = true });
    const char *const programs[] = {
        "/bin/true",
        write_file("truncated", "#!/nonexistent\n"),
        write_file("crashes", "#!/bin/sh\nkill -SEGV $$\n"),
        /* Simulates a release that reads another snapshot version. */
        write_file(
            "refuses",
            "#!/bin/sh\nsed 's/\"version\":1,\"clock/\"version\":0,\"clock/' > %s\nexec %s $1 9 9< %s\n",
            get_temp_path("state"), get_build_path("droverd"), get_temp_path("state")),
    };
    for (size_t i = 0; i < countof(programs); i++) {
        TEST_CASE("%s", programs[i]);
        struct command_result upgrade = run_drover("upgrade %s", programs[i]);
        assert_int_equal(upgrade.status, 1);
        assert_contains(upgrade.err, "cannot take over");
        assert_int_equal(get_serving_pid("web", 0), worker);
    }
    assert_no_requests_lost(traffic_finish(traffic));
}

static void install_copy(const char *directory)
{
    run_shell_ok("mkdir -p %s && cd %s && cp -R drover droverd drover-tools node %s", directory,
                 get_build_path(""), get_temp_path(directory));
}

/* A reload runs `drover resolve`, and the new worker needs the preload. */
static void assert_workers_use_directory(const char *directory)
{
    run_drover_ok("reload web");
    assert_contains(run_shell_ok("tr '\\0' '\\n' </proc/%d/environ", wait_for_serving("web", 1).pid[0]),
                    format_text("--require=%s/node/", get_temp_path(directory)));
}

static void primary_finds_its_files_after_they_are_replaced_or_moved(void **)
{
    install_copy("package");
    run_shell_ok("package/drover start %s --name web -i 1 --probation 0 --listen 127.0.0.1:%d",
                 get_fixture_path("server.js"), reserve_port());
    /* npm replaces a package in these steps. */
    run_shell_ok("mv package .package-retired");
    assert_workers_use_directory(".package-retired");
    install_copy("package");
    run_shell_ok("rm -r .package-retired");
    assert_workers_use_directory("package");

    install_copy("other");
    run_shell_ok("rm -r package && other/drover upgrade");
    assert_workers_use_directory("other");
}

static void restarted_logger_compresses_logs_after_files_are_replaced(void **)
{
    install_copy("package");
    run_shell_ok("package/drover start 'sleep 600' --name idle && mv package .package-retired");
    install_copy("package");
    run_shell_ok("rm -r .package-retired");
    pid_t logger = wait_for_new_logger(0);
    kill(logger, SIGKILL);
    run_drover_ok("start 'while seq 1000; do sleep 0.1; done' --name app --log-max-size 1K --log-compress");
    WAIT_UNTIL(strstr(run_shell_ok("ls home/logs"), ".gz\n"));
}

static void start_upgrade_and_ping_print_the_same_pid(void **)
{
    const char *start_output = run_drover_ok("start drover-demo --listen 127.0.0.1:%d", reserve_port());
    assert_contains(start_output, format_text("primary, pid %d,", get_init_pid()));
    assert_contains(run_drover_ok("upgrade"), format_text("primary, pid %d,", get_init_pid()));
    assert_contains(run_drover_ok("ping"), format_text("pid %d\n", get_init_pid()));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(upgrade_keeps_workers_listeners_counters_and_logs),
        SYSTEM_TEST(primary_finds_its_files_after_they_are_replaced_or_moved),
        SYSTEM_TEST(restarted_logger_compresses_logs_after_files_are_replaced),
        SYSTEM_TEST(upgrades_leak_no_descriptor),
        SYSTEM_TEST(upgrade_keeps_old_program_when_new_one_cannot_resume),
        SYSTEM_TEST(start_upgrade_and_ping_print_the_same_pid),
    };
    return RUN_TESTS(tests, argc, argv);
}
