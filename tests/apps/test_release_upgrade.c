/* Upgrades between commit 80eca4b, which setup-release builds, and the current build. */
#include "tests/harness/harness.h"

constexpr int WORKER_COUNT = 2;

static struct test_app {
    const char *name, *command, *dispatch;
    int port;
    int untracked_request_count; /* sent by the test itself rather than by a load client */
    struct pid_list workers;
    struct traffic *keep_alive_traffic, *new_connection_traffic;
} apps[] = {
    { "native", "build/drover-demo", "reuseport" },
    { "native-handoff", "build/drover-demo", "round-robin" },
    { "node", "tests/fixtures/server.js", "reuseport" },
    { "node-handoff", "tests/fixtures/server.js", "round-robin" },
    { "plain", "build/tests/fixtures/plain_server bind listen", "reuseport" },
};

#define FOR_EACH_APP(app) for (struct test_app * (app) = apps; (app) < apps + countof(apps); (app)++)

static const char *get_release_path(const char *name)
{
    return format_text("%s/%s", get_build_path("apps/release"), name);
}

/* The release's primary has no init process: it becomes that process in an upgrade. */
static void assert_primary_runs(pid_t primary_pid, const char *program)
{
    const json_t *primary = json_object_get(get_status_json(), "primary");
    assert_int_equal(json_get_integer(primary, "init_pid") ?: json_get_integer(primary, "pid"), primary_pid);
    run_shell_ok("test /proc/%d/exe -ef %s", primary_pid, program);
}

/* Starts the release's primary with the release's apps, and starts the load. Returns the primary's pid. */
static pid_t start_release_under_load(void)
{
    write_file("apps.ini", "[app job]\ncommand = true\nschedule = * * * * * *\n");
    FOR_EACH_APP (app) {
        app->port = reserve_port();
        app->untracked_request_count = 0;
        write_file(
            "apps.ini",
            "%s[app %s]\ncommand = %s\ndispatch = %s\nlisten = 127.0.0.1:%d\nworkers = %d\nprobation = 0\n",
            read_file("apps.ini"), app->name, get_release_path(app->command), app->dispatch, app->port,
            WORKER_COUNT);
    }
    run_shell_ok("mkdir watched && echo 'watch = watched' >> apps.ini");
    run_shell_ok("%s start apps.ini", get_release_path("build/drover"));
    FOR_EACH_APP (app) {
        TEST_CASE("%s", app->name);
        app->workers = wait_for_serving(app->name, WORKER_COUNT);
        app->new_connection_traffic =
            traffic_start(app->port, (struct load_options){ .rate = 100, .new_connections = true });
        /* plain_server closes each connection after one response. */
        app->keep_alive_traffic =
            strcmp(app->name, "plain") == 0
                ? nullptr
                : traffic_start(app->port, (struct load_options){ .rate = 100, .path = "/slow?ms=5" });
    }
    pid_t primary_pid = get_primary_pid();
    assert_primary_runs(primary_pid, get_release_path("build/droverd"));
    return primary_pid;
}

static void assert_workers_unchanged(void)
{
    FOR_EACH_APP (app) {
        TEST_CASE("%s", app->name);
        traffic_wait(app->new_connection_traffic, 20);
        assert_memory_equal(wait_for_serving(app->name, WORKER_COUNT).pid, app->workers.pid,
                            WORKER_COUNT * sizeof(pid_t));
    }
}

static void reload_apps(void)
{
    FOR_EACH_APP (app) {
        TEST_CASE("%s", app->name);
        run_drover_ok("reload %s", app->name);
        for (int i = 0; i < WORKER_COUNT; i++)
            WAIT_UNTIL(!is_process_alive(app->workers.pid[i]));
        app->workers = wait_for_serving(app->name, WORKER_COUNT);
    }
}

static void assert_all_requests_served_and_counted(void)
{
    FOR_EACH_APP (app) {
        TEST_CASE("%s", app->name);
        struct load_summary new_connections = traffic_finish(app->new_connection_traffic);
        assert_no_requests_lost(new_connections);
        if (!app->keep_alive_traffic)
            continue;
        struct load_summary keep_alive = traffic_finish(app->keep_alive_traffic);
        assert_no_requests_lost(keep_alive);
        WAIT_UNTIL(
            get_metric("drover_requests_total{app=\"%s\"}", app->name) ==
            (double)(new_connections.sent_count + keep_alive.sent_count + app->untracked_request_count));
    }
}

static json_int_t count_job_runs(void)
{
    return json_get_integer(json_object_get(get_app_json("job"), "job"), "runs");
}

static void upgrade_from_release_then_reload_loses_no_request(void **)
{
    pid_t primary_pid = start_release_under_load();
    WAIT_UNTIL(count_job_runs() > 0);
    json_int_t run_count = count_job_runs();

    run_drover_ok("upgrade %s", get_build_path("droverd"));
    assert_primary_runs(primary_pid, get_build_path("droverd"));
    expect_primary_crashes();
    pid_t crashed_pid = get_primary_pid();
    kill(crashed_pid, SIGKILL);
    WAIT_UNTIL(get_primary_pid() != crashed_pid);
    assert_true(count_job_runs() >= run_count);
    assert_workers_unchanged();
    pid_t logging_pid = http_get(apps[0].port, "/log").pid;
    wait_for_log(format_text("GET /log from %d", logging_pid));
    apps[0].untracked_request_count = 1;

    reload_apps();
    assert_all_requests_served_and_counted();
    FOR_EACH_APP (app) {
        TEST_CASE("%s", app->name);
        assert_int_equal(get_app_number(app->name, "restarts"), WORKER_COUNT);
    }
    WAIT_UNTIL(count_job_runs() > run_count);
}

/* The current build must also write format 1 exactly. */
static void downgrade_to_release_then_reload_loses_no_request(void **)
{
    pid_t primary_pid = start_release_under_load();
    run_drover_ok("upgrade %s", get_build_path("droverd"));
    reload_apps();

    run_drover_ok("upgrade %s", get_release_path("build/droverd"));
    assert_primary_runs(primary_pid, get_release_path("build/droverd"));
    assert_workers_unchanged();
    reload_apps();
    assert_all_requests_served_and_counted();
}

/* The wrapper adds an invalid "watcher", a key that the release ignores, so the restore fails at the last
 * app. */
static void failed_restore_returns_to_release_and_loses_no_request(void **)
{
    pid_t primary_pid = start_release_under_load();
    const char *wrapper = write_file(
        "wrapper",
        "#!/bin/bash\n"
        "[ $1 = --resume ] || exec %1$s \"$@\"\n"
        "sed -E "
        "'s/(\"lock\":([0-9]+).*\"changed\":false)/\\1,\"watcher\":{\"fd\":\\2,\"output\":[{\"bytes\":1}]}/' "
        "/proc/self/fd/$2 > %2$s\n"
        "exec {fd}< %2$s\n"
        "exec %1$s --resume $fd\n",
        get_build_path("droverd"), get_temp_path("snapshot.json"));
    assert_int_equal(run_drover("upgrade %s", wrapper).status, 1);
    assert_contains(run_drover_ok("events"), "not upgraded: plain: \"triggers\"");
    assert_primary_runs(primary_pid, get_release_path("build/droverd"));
    assert_workers_unchanged();
    reload_apps();
    assert_all_requests_served_and_counted();
}

static void app_without_workers_becomes_single_instance_unless_scaled(void **)
{
    int port = reserve_ports(2);
    const char *release = get_release_path("build/drover"), *script = get_fixture_path("server.js");
    run_shell_ok("PORT=%d %s start %s --name one --probation 0", port, release, script);
    run_shell_ok("PORT=%d %s start %s --name two --probation 0", port + 1, release, script);
    run_shell_ok("%1$s scale two 2 && %1$s save", release);
    struct traffic *traffic = traffic_start(port, (struct load_options){ .rate = 100 });
    run_drover_ok("upgrade %s", get_build_path("droverd"));
    run_drover_ok("reload all");
    assert_no_requests_lost(traffic_finish(traffic));
    for (int is_resurrected = 0; is_resurrected < 2; is_resurrected++) {
        TEST_CASE("%s", is_resurrected ? "resurrected" : "upgraded");
        if (is_resurrected)
            run_shell_ok("drover kill && drover resurrect");
        assert_contains(run_drover_ok("describe one"), "single-instance");
        assert_not_contains(run_drover_ok("describe two"), "single-instance");
        wait_for_serving("two", 2);
        WAIT_UNTIL(http_get(port, "/").status == 200);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(upgrade_from_release_then_reload_loses_no_request),
        SYSTEM_TEST(downgrade_to_release_then_reload_loses_no_request),
        SYSTEM_TEST(failed_restore_returns_to_release_and_loses_no_request),
        SYSTEM_TEST(app_without_workers_becomes_single_instance_unless_scaled),
    };
    return RUN_TESTS(tests, argc, argv);
}
