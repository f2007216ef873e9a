/* Apps that set none of workers, spares and overlap. */
#include "tests/harness/plain.h"

static int port;

/* Points `current` at a new release directory, which contains the file `fault` unless that is nullptr. */
static void switch_release(const char *name, const char *fault)
{
    run_shell_ok("mkdir -p %1$s && cp %2$s %1$s/app.js && ln -sfn %1$s current", name,
                 get_fixture_path("exclusive.js"));
    if (fault)
        write_file(format_text("%s/%s", name, fault), "%s", "");
}

static void start_exclusive_app(const char *flags)
{
    port = reserve_plain_port();
    switch_release("first", nullptr);
    run_drover_ok("start app.js --name web --cwd current --min-uptime 20s --probation 0 %s", flags);
}

static struct traffic *start_keep_alive_traffic(void)
{
    return traffic_start(port, (struct load_options){ .rate = 100 });
}

static void copies_never_overlap_and_replacements_lose_no_request(void **)
{
    static const char *const commands[] = { "drover reload web", "drover restart 0", "drover start web",
                                            "drover reload web & drover reload web; wait",
                                            "touch watched/file" };
    run_shell_ok("mkdir watched");
    start_exclusive_app("--watch watched");
    assert_contains(http_get(port, "/").body, "primary");
    assert_contains(run_drover_ok("describe web"), "single-instance");
    constexpr int rate = 40;
    struct traffic *keep_alive = traffic_start(port, (struct load_options){ .rate = rate }),
                   *new_connections =
                       traffic_start(port, (struct load_options){ .rate = rate, .new_connections = true });
    for (size_t i = 0; i < countof(commands); i++) {
        TEST_CASE("%s", commands[i]);
        pid_t old_pid = get_serving_pid("web", 0);
        run_shell_ok("%s", commands[i]);
        wait_for_replacement("web", 0, old_pid);
        assert_false(file_exists("overlap"));
        /* On a busy machine, consecutive replacements would leave no time to serve the queued requests. */
        WAIT_UNTIL(run_shell("ss -Htn state established 'sport = :%d' | grep -q '^[1-9]'", port).status != 0);
    }
    assert_no_requests_lost(traffic_finish(keep_alive));
    assert_no_requests_lost(traffic_finish(new_connections));
}

static void recycled_and_hung_workers_exit_before_their_replacements(void **)
{
    start_exclusive_app("--max-requests 5 --hang-timeout 1s --drain-timeout 1s");
    pid_t old_pid = get_serving_pid("web", 0);
    WAIT_UNTIL(http_get(port, "/").pid != old_pid);
    old_pid = wait_for_replacement("web", 0, old_pid);
    http_send_get(http_connect(port), "/block");
    wait_for_replacement("web", 0, old_pid);
    assert_false(file_exists("overlap"));
}

static void cron_restart_starts_replacement_after_exit(void **)
{
    start_exclusive_app("--cron '* * * * * *'");
    wait_for_replacement("web", 0, http_get(port, "/").pid);
    assert_false(file_exists("overlap"));
}

static void unhealthy_worker_exits_before_its_replacement(void **)
{
    start_exclusive_app("--health-url / --health-interval 100ms");
    pid_t old_pid = get_serving_pid("web", 0);
    write_file("first/fails", "%s", "");
    WAIT_UNTIL(atoi(read_file("last.pid")) != old_pid);
    run_shell_ok("rm first/fails");
    wait_for_replacement("web", 0, old_pid);
    assert_contains(run_drover_ok("events"), "fails health_url");
    assert_false(file_exists("overlap"));
}

static void sigttin_scales_only_clusters(void **)
{
    start_exclusive_app("");
    pid_t pid = get_serving_pid("web", 0);
    run_drover_ok("start drover-demo --name cluster -i 1 --listen 127.0.0.1:%d", reserve_port());
    run_drover_ok("start drover-demo --name fork --overlap=false --listen 127.0.0.1:%d", reserve_port());
    kill(get_primary_pid(), SIGTTIN);
    wait_for_serving("cluster", 2);
    assert_int_equal(get_worker_pids("fork", nullptr).count, 1);
    assert_contains(run_drover_ok("describe web"), "single-instance");
    assert_int_equal(get_worker_pids("web", nullptr).count, 1);
    assert_int_equal(get_serving_pid("web", 0), pid);
}

static void plain_and_native_reloads_lose_no_request(void **)
{
    const char *programs[] = { format_text("%s bind listen", get_fixture_path("plain_server")),
                               "drover-demo" };
    for (size_t i = 0; i < countof(programs); i++) {
        TEST_CASE("%s", programs[i]);
        port = reserve_plain_port();
        run_drover_ok("start '%s' --name web --listen 127.0.0.1:%d --probation 0", programs[i], port);
        assert_reloads_without_loss(port, "/");
        pid_t pid = wait_for_serving("web", 1).pid[0];
        run_drover_ok("scale web 2");
        assert_int_equal(wait_for_serving("web", 2).pid[0], pid);
        assert_not_contains(run_drover_ok("describe web"), "single-instance");
        run_drover_ok("delete web");
    }
}

static void failed_release_is_replaced_by_previous_release(void **)
{
    static const char *const cases[][2] = { { "throws", "broken release" },
                                            { "exits", "exited with code 3" },
                                            { "fails", "5xx" } };
    start_exclusive_app("");
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i][0]);
        struct traffic *traffic = start_new_connection_traffic(port, "/");
        switch_release(format_text("bad%zu", i), cases[i][0]);
        struct command_result reload = run_drover("reload web --probation 20s");
        assert_int_equal(reload.status, 1);
        assert_contains(reload.err, cases[i][1]);
        assert_contains(reload.err, "starting the previous release again");
        assert_contains(reload.err, "is running again");
        assert_string_equal(get_app_string("web", "state"), "online");
        assert_contains(http_get(port, "/").body, "first");
        struct load_summary summary = traffic_finish(traffic);
        if (i == 0)
            assert_no_requests_lost(summary);
    }
    assert_false(file_exists("overlap"));
}

static void error_rate_of_previous_release_is_canary_baseline(void **)
{
    start_exclusive_app("");
    write_file("first/fails", "%s", "");
    traffic_wait(start_keep_alive_traffic(), 30);
    WAIT_UNTIL(get_metric("drover_requests_total{app=\"web\"}") >= 30);
    run_drover_ok("reload web --probation 1s");
}

static void reload_reports_that_overwritten_release_cannot_be_restored(void **)
{
    start_exclusive_app("");
    write_file("first/throws", "%s", "");
    struct command_result reload = run_drover("reload web");
    assert_int_equal(reload.status, 1);
    assert_contains(reload.err, "cannot be restored");
    assert_contains(reload.err, "cannot become ready");
    assert_not_contains(reload.err, "is running again");
    run_shell_ok("rm first/throws");
    run_drover_ok("reload web");
    assert_int_equal(http_get(port, "/").status, 200);
}

static void assert_is_cluster(int worker_count)
{
    struct pid_list workers = wait_for_serving("web", worker_count);
    for (int i = 0; i < workers.count; i++) {
        struct response response;
        WAIT_UNTIL((response = http_get(port, "/")).pid == workers.pid[i]);
        assert_contains(response.body, "worker");
    }
}

static void scale_converts_to_cluster_that_survives_reload_and_resurrect(void **)
{
    start_exclusive_app("");
    struct traffic *traffic = start_keep_alive_traffic();
    run_drover_ok("scale web 2");
    assert_is_cluster(2);
    run_drover_ok("upgrade");
    run_drover_ok("reload web");
    assert_is_cluster(2);
    assert_no_requests_lost(traffic_finish(traffic));
    run_shell_ok("drover save && drover kill && drover resurrect");
    assert_is_cluster(2);
}

static void removing_workers_setting_stops_all_old_workers_first(void **)
{
    port = reserve_plain_port();
    switch_release("first", nullptr);
    const char *section = "[app web]\ncommand = first/app.js\nprobation = 0\nmin_uptime = 20s\n";
    static const char *const commands[] = { "reload", "restart" };
    for (size_t i = 0; i < countof(commands); i++) {
        TEST_CASE("%s", commands[i]);
        write_file("web.ini", "%sworkers = 2\nspares = 1\n", section);
        run_drover_ok("start web.ini");
        struct traffic *traffic = start_keep_alive_traffic();
        /* The spare is in the highest slot, and is the last to exit. */
        pid_t spare = wait_for_workers("web", "spare", 1).pid[0];
        write_file("last.pid", "%d", spare);
        kill(spare, SIGSTOP);
        write_file("web.ini", "%s", section);
        pid_t command = start_background("sh -c 'rm -f overlap && drover %s web'", commands[i]);
        WAIT_UNTIL(pid_list_contains((struct pid_list[]){ get_worker_pids("web", "draining") }, spare) &&
                   get_worker_pids("web", nullptr).count == 1);
        kill(spare, SIGCONT);
        assert_int_equal(wait_for_exit(command).status, 0);
        assert_no_requests_lost(traffic_finish(traffic));
        assert_false(file_exists("overlap"));
        assert_contains(http_get(port, "/").body, "primary");
    }
}

static void app_that_forks_its_own_cluster_serves_across_reload(void **)
{
    port = reserve_plain_port();
    write_file("app.js", "const cluster = require('cluster');\n"
                         "if (cluster.isPrimary) { cluster.fork(); cluster.fork(); }\n"
                         "else require('http').createServer((_, response) => \n"
                         "  setTimeout(() => response.end(`${process.ppid} <${process.execArgv}>`), 50))\n"
                         "  .listen(process.env.PORT, '127.0.0.1');\n");
    run_drover_ok("start app.js --name web --probation 0 --min-uptime 20s");
    assert_contains(http_get(port, "/").body, "<>");
    struct traffic *keep_alive =
        traffic_start(port, (struct load_options){ .rate = 100, .max_connections = 8 });
    assert_reloads_without_loss(port, "/");
    assert_no_requests_lost(traffic_finish(keep_alive));
    assert_int_equal(http_get(port, "/").pid, get_serving_pid("web", 0));
}

static void check_reports_single_instance_only_without_cluster_settings(void **)
{
    static const char *const flags[] = { "-i 1", "--spares 0", "--overlap auto" };
    assert_contains(run_drover_ok("check drover-demo"), "single-instance");
    for (size_t i = 0; i < countof(flags); i++)
        assert_not_contains(run_drover_ok("check drover-demo %s", flags[i]), "single-instance");
    write_file("pm2.json", "{apps: [{script: 'drover-demo', exec_mode: 'cluster'}]}");
    assert_not_contains(run_drover_ok("check pm2.json"), "single-instance");
}

static void drill_skips_scale_scenario(void **)
{
    const char *drill = format_text(
        "drill drover-demo --listen %d --calm 50ms --probation 0 --json --scenario", reserve_port());
    const json_t *report = parse_json(run_drover_ok("%s reload,scale,bad-release", drill));
    assert_int_equal(json_array_size(json_object_get(report, "scenarios")), 2);
    assert_contains(run_drover("%s scale", drill).err, "single-instance");
}

static void listener_is_held_when_wrapped_app_listens_at_startup(void **)
{
    port = reserve_plain_port();
    write_file("app.js",
               "require('http').createServer((_, response) => response.end()).listen(%d, '127.0.0.1');\n",
               port);
    run_drover_ok("start 'node app.js; true' --runtime node --name web --probation 0 --min-uptime 10s");
    assert_int_equal(json_array_size(json_object_get(get_app_json("web"), "listeners")), 1);
    assert_reloads_without_loss(port, "/");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(copies_never_overlap_and_replacements_lose_no_request),
        SYSTEM_TEST(recycled_and_hung_workers_exit_before_their_replacements),
        SYSTEM_TEST(cron_restart_starts_replacement_after_exit),
        SYSTEM_TEST(unhealthy_worker_exits_before_its_replacement),
        SYSTEM_TEST(sigttin_scales_only_clusters),
        SYSTEM_TEST(plain_and_native_reloads_lose_no_request),
        SYSTEM_TEST(failed_release_is_replaced_by_previous_release),
        SYSTEM_TEST(error_rate_of_previous_release_is_canary_baseline),
        SYSTEM_TEST(reload_reports_that_overwritten_release_cannot_be_restored),
        SYSTEM_TEST(scale_converts_to_cluster_that_survives_reload_and_resurrect),
        SYSTEM_TEST(removing_workers_setting_stops_all_old_workers_first),
        SYSTEM_TEST(app_that_forks_its_own_cluster_serves_across_reload),
        SYSTEM_TEST(check_reports_single_instance_only_without_cluster_settings),
        SYSTEM_TEST(drill_skips_scale_scenario),
        SYSTEM_TEST(listener_is_held_when_wrapped_app_listens_at_startup),
    };
    return RUN_TESTS(tests, argc, argv);
}
