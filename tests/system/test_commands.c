/* The commands for interactive use and deploy scripts, run against the background primary. */
#include "tests/harness/harness.h"

static int start_demo(const char *name, const char *flags)
{
    int port = reserve_port();
    run_drover_ok("start drover-demo --name '%s' --listen 127.0.0.1:%d --probation 0 %s", name, port, flags);
    return port;
}

static const char *get_worker_variable(const char *app, const char *name)
{
    return run_shell_ok("tr '\\0' '\\n' </proc/%d/environ | sed -n 's/^%s=//p' | tr -d '\\n'",
                        get_serving_pid(app, 0), name);
}

/* Evaluates an expression over `j`, the JSON that a command prints. */
static const char *query_json(const char *command, const char *expression)
{
    return run_shell_ok(
        "drover %s | python3 -I -S -c \"import json,sys; j=json.load(sys.stdin); print(%s, end='')\"",
        command, expression);
}

static void commands_do_not_start_primary_when_none_is_running(void **)
{
    static const struct {
        const char *command;
        int status;
    } cases[] = { { "list", 0 },         { "pid web", 0 }, { "id web", 0 },    { "kill", 0 },
                  { "save", 0 },         { "update", 0 },  { "resurrect", 0 }, { "status", 1 },
                  { "describe web", 1 }, { "ping", 1 },    { "metrics", 1 },   { "events -f", 1 },
                  { "events", 0 },       { "crashes", 0 }, { "stop all", 1 },  { "delete web", 1 },
                  { "reload web", 1 },   { "reload", 1 },  { "upgrade", 1 },   { "scale web x", 2 },
                  { "stop", 2 },         { "", 2 } };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("drover %s", cases[i].command);
        assert_int_equal(run_drover("%s", cases[i].command).status, cases[i].status);
    }
    assert_string_equal(run_drover_ok("jlist"), "[]\n");
    assert_false(file_exists("home/primary.lock"));
}

static void concurrent_first_commands_start_one_primary(void **)
{
    pid_t starts[6];
    for (size_t i = 0; i < countof(starts); i++)
        starts[i] = start_background("drover start drover-demo --name app%zu --listen 127.0.0.1:%d", i,
                                     reserve_port());
    int launch_count = 0;
    for (size_t i = 0; i < countof(starts); i++) {
        TEST_CASE("app%zu", i);
        struct command_result result = wait_for_exit(starts[i]);
        assert_int_equal(result.status, 0);
        launch_count += count_occurrences(result.out, "Started the background primary");
    }
    assert_int_equal(launch_count, 1);
    assert_int_equal(json_array_size(json_object_get(get_status_json(), "apps")), countof(starts));
}

static void background_primary_detaches_from_caller(void **)
{
    /* cat exits only after every process has closed the write end of the pipe. */
    run_shell_ok("DROVER_HOME=./home drover start drover-demo --listen 127.0.0.1:%d 2>&1 7>&1 | cat",
                 reserve_port());
    pid_t primary = get_init_pid();
    assert_int_equal(getsid(primary), primary);
    assert_string_equal(run_shell_ok("readlink /proc/%d/cwd", primary), "/\n");
    pid_t worker = get_serving_pid(nullptr, 0);
    run_drover_ok("kill");
    assert_false(is_process_alive(primary) || is_process_alive(worker));
    assert_false(file_exists("home/control.sock"));
}

static void start_waits_for_readiness_or_reports_failure(void **)
{
    int port = reserve_port();
    run_shell_ok("PORT=%d BOOT_MS=200 drover start %s --min-uptime 20s", port, get_fixture_path("server.js"));
    assert_int_equal(http_get(port, "/").status, 200);
    assert_contains(run_drover_ok("describe server"), "interpreter");

    struct command_result second_start = run_drover("start %s -- other", get_fixture_path("server.js"));
    assert_int_equal(second_start.status, 1);
    assert_contains(second_start.err, "already running");

    write_file("bad.sh", "#!/bin/sh\nprintf 'no \\033[2Jdatabase\\n' >&2\nexit 3\n");
    struct command_result failed = run_drover("start ./bad.sh --min-uptime 20s");
    assert_int_equal(failed.status, 1);
    assert_contains(failed.err, "database");
    assert_not_contains(failed.err, "\033");
    assert_string_equal(query_json("jlist bad", "j[0]['pm2_env']['status'], j[0]['pm2_env']['exit_code']"),
                        "errored 3");
    assert_not_contains(run_drover_ok("events"), "\033");
}

static void lifecycle_commands_match_pm2_behaviour(void **)
{
    int port = start_demo("web", "-i 2");
    struct pid_list first = wait_for_serving("web", 2);
    assert_string_equal(run_drover_ok("pid web"), format_text("%d\n%d\n", first.pid[0], first.pid[1]));
    assert_string_equal(run_drover_ok("id web"), "[ 0, 1 ]\n");
    run_shell_ok("drover ls | grep web | grep -q online");

    assert_string_equal(run_drover_ok("restart web -s"), "");
    assert_false(is_process_alive(first.pid[0]));
    assert_string_equal(query_json("jlist", "[(p['pm_id'], p['pm2_env']['restart_time']) for p in j]"),
                        "[(0, 1), (1, 1)]");
    run_drover_ok("reset web");
    assert_int_equal(get_app_number("web", "restarts"), 0);

    run_drover_ok("scale web +2");
    pid_t slot_0_worker = get_serving_pid("web", 0);
    assert_int_equal(get_worker_pids("web", "serving").count, 4);
    run_drover_ok("scale web -3");
    assert_int_equal(get_worker_pids("web", "serving").count, 1);
    assert_int_equal(get_serving_pid("web", 0), slot_0_worker);
    assert_int_equal(run_drover("scale web -1").status, 1);

    run_drover_ok("stop web");
    run_drover_ok("stop web");
    run_drover_ok("describe web");
    assert_string_equal(query_json("jlist", "j[0]['pid'], j[0]['pm2_env']['status']"), "0 stopped");
    run_drover_ok("start web");
    assert_int_equal(http_get(port, "/").status, 200);
    run_drover_ok("stop all");
    run_drover_ok("start drover-demo --name web");
    assert_int_equal(http_get(port, "/").status, 200);

    run_drover_ok("delete web");
    assert_int_equal(run_drover("describe web").status, 1);
    assert_int_equal(run_drover("delete all").status, 1);
    assert_string_equal(run_drover_ok("pid web"), "");
}

static void targets_match_names_namespaces_ids_scripts_and_patterns(void **)
{
    start_demo("api-a", "--namespace shop -i 2");
    start_demo("api-b", "");
    start_demo("0", "--namespace shop");
    assert_string_equal(run_drover_ok("id shop"), "[ 0, 1, 3 ]\n");
    assert_string_equal(run_drover_ok("id /^api-/"), "[ 0, 1, 2 ]\n");
    assert_string_equal(run_drover_ok("id 0"), "[ 3 ]\n");
    assert_string_equal(run_drover_ok("id 1"), "[ 1 ]\n");
    assert_string_equal(run_drover_ok("id %s", get_build_path("drover-demo")), "[ 0, 1, 2, 3 ]\n");
    assert_contains(run_drover("stop apia").err, "did you mean 'api-a'");

    /* One unknown target rejects the whole command, so api-b keeps running. */
    assert_int_equal(run_drover("stop api-b nothing").status, 1);
    assert_string_equal(query_json("status --json", "[a['state'] for a in j['apps']]"),
                        "['online', 'online', 'online']");
    run_drover_ok("stop 2");
    assert_string_equal(get_app_string("api-b", "state"), "stopped");

    struct pid_list before = get_worker_pids("api-a", "serving");
    run_drover_ok("sendSignal SIGKILL 1");
    WAIT_UNTIL(!is_process_alive(before.pid[1]));
    assert_int_equal(get_serving_pid("api-a", 0), before.pid[0]);
}

static void reload_keeps_environment_without_update_env(void **)
{
    run_shell_ok("SECRET=hunter2 KEPT=1 drover start drover-demo -n web --listen 127.0.0.1:%d --probation 0 "
                 "--env KEY=swordfish",
                 reserve_port());
    run_shell_ok("SECRET=other drover reload web");
    assert_string_equal(get_worker_variable("web", "SECRET"), "hunter2");

    static const char *const reports[] = { "status --json", "jlist", "describe web", "describe web --json",
                                           "events" };
    for (size_t i = 0; i < countof(reports); i++) {
        TEST_CASE("drover %s", reports[i]);
        assert_not_contains(run_drover_ok("%s", reports[i]), "hunter2");
        assert_not_contains(run_drover_ok("%s", reports[i]), "swordfish");
    }
    assert_contains(run_drover_ok("env 0"), "SECRET: hunter2\n");
    assert_string_equal(query_json("jlist --show-env", "j[0]['pm2_env']['env']['KEY']"), "swordfish");

    run_shell_ok("SECRET=other drover reload web --update-env");
    assert_string_equal(get_worker_variable("web", "SECRET"), "other");
    assert_string_equal(get_worker_variable("web", "KEPT"), "1");

    assert_int_equal(run_drover("reload web -i lots").status, 2);
    run_drover_ok("reload web -i 2");
    run_drover_ok("reload web");
    assert_int_equal(get_app_number("web", "count"), 2);
    assert_string_equal(get_worker_variable("web", "SECRET"), "other");
}

static void start_or_reload_switches_release_directory(void **)
{
    int port = reserve_ports(2);
    for (int release_number = 1; release_number <= 2; release_number++)
        write_file(format_text("r%d/pm2.json", release_number),
                   "{apps: [{name: 'web', script: 'drover-demo', env: {MODE: 'dev', RELEASE: %d},"
                   " env_production: {MODE: 'live'}, drover: {listen: '127.0.0.1:%d', probation: 0}},"
                   " {name: 'jobs', script: 'drover-demo', drover: {listen: '127.0.0.1:%d', probation: 0}}]}",
                   release_number, port, port + 1);
    run_drover_ok("delete r1/pm2.json");
    run_shell_ok(
        "cd r1 && FROM=first drover startOrReload pm2.json --env production --only web && drover save");
    assert_null(get_app_json("jobs"));
    run_shell_ok("cd r1 && FROM=apart drover start pm2.json --only jobs -i 2");

    run_shell_ok("cd r2 && FROM=second drover startOrReload pm2.json");
    assert_string_equal(get_worker_variable("web", "RELEASE"), "2");
    assert_string_equal(get_worker_variable("web", "MODE"), "live");
    assert_string_equal(get_worker_variable("web", "FROM"), "first");
    assert_string_equal(get_worker_variable("jobs", "FROM"), "apart");
    assert_int_equal(get_app_number("jobs", "count"), 2);
    assert_int_equal(get_app_number("web", "count"), 1);

    run_shell_ok("cd r2 && FROM=third drover reload pm2.json --update-env");
    assert_string_equal(get_worker_variable("web", "FROM"), "third");
    assert_string_equal(get_worker_variable("web", "MODE"), "live");

    run_drover_ok("stop r1/pm2.json --only jobs");
    assert_string_equal(get_app_string("jobs", "state"), "stopped");
    assert_int_equal(http_get(port, "/").status, 200);
    run_drover_ok("delete r2/pm2.json");
    assert_string_equal(run_drover_ok("jlist"), "[]\n");
}

static void metrics_command_prints_json(void **)
{
    assert_int_equal(http_get(start_demo("a \"b\", c", ""), "/").status, 200);
    const char *expression = "[(f['type'], s['labels'], s['value']) for f in j for s in f['samples']"
                             " if s['name'] == 'drover_requests_total']";
    WAIT_UNTIL(get_metric("drover_requests_total") == 1);
    assert_string_equal(query_json("metrics --json", expression),
                        "[('counter', {'app': 'a \"b\", c', 'slot': '0'}, 1)]");
}

static void jlist_describes_node_app(void **)
{
    write_file("idle.js", "setInterval(() => {}, 1000); process.send('ready');");
    run_drover_ok("start 'node --no-warnings idle.js one idle.js' --wait-ready");
    assert_string_equal(query_json("jlist", "j[0]['pm2_env']['args']"), "['one', 'idle.js']");
    write_file("package.json", "{\"version\": \"1.2.3\"}");
    assert_string_equal(query_json("jlist", "j[0]['pm2_env']['version']"), "1.2.3");
    run_shell_ok("rm package.json && mkfifo package.json");
    assert_string_equal(query_json("jlist", "j[0]['pm2_env']['version']"), "N/A");
    run_drover_ok("upgrade");
    assert_string_equal(format_text("v%s\n", query_json("jlist", "j[0]['pm2_env']['node_version']")),
                        run_shell_ok("node -v"));
}

static void start_with_force_creates_second_app(void **)
{
    run_drover_ok("start 'sleep 600' --name nap --min-uptime 10ms");
    run_drover_ok("start 'sleep 600' --name nap --min-uptime 10ms -f");
    assert_string_equal(run_drover_ok("names"), "nap\nnap-2\n");
}

static void events_follow_continues_across_upgrade(void **)
{
    start_demo("web", "");
    pid_t worker = get_serving_pid("web", 0), follower = start_background("drover events -f --json");
    WAIT_UNTIL(strstr(get_process_output(follower), "\"start\""));
    assert_contains(run_drover_ok("upgrade"), "Upgraded");
    assert_int_equal(run_drover("upgrade /bin/false").status, 1);
    assert_int_equal(get_serving_pid("web", 0), worker);
    run_drover_ok("scale web 2");
    WAIT_UNTIL(strstr(get_process_output(follower), "\"scale\""));
    assert_contains(run_drover_ok("stack web"), "web, slot 1");
    run_drover_ok("kill");
    struct command_result followed = wait_for_exit(follower);
    assert_int_equal(followed.status, 0);
    assert_int_equal(count_occurrences(followed.out, "\"start\""), 1);
}

static void status_fits_terminal_and_honours_no_color(void **)
{
    start_demo("a-name-that-is-far-too-long-for-a-narrow-terminal-to-show-whole", "");
    const char *terminal_command = "script -qec 'stty cols 60 -onlcr; drover status' /dev/null";
    assert_contains(run_shell_ok("TERM=xterm NO_COLOR= %s", terminal_command), "\033[32monline");
    const char *uncoloured = run_shell_ok("TERM=xterm NO_COLOR=1 %s", terminal_command);
    assert_not_contains(uncoloured, "\033");
    assert_contains(uncoloured, "online");
    for (const char *line = uncoloured; *line; line += strcspn(line, "\n") + 1)
        assert_in_range(strcspn(line, "\n"), 0, 60);
    assert_contains(run_drover_ok("status"), "to-show-whole");
}

static void manuals_and_completions_match_command_table(void **)
{
    AUTO_FREE char *page = realpath("docs/commands.md", nullptr);
    assert_non_null(page);
    if (strcmp(run_drover_ok("manual"), read_file(page)) != 0)
        FAIL("docs/commands.md is stale: run `make docs`");
    run_drover_ok("manual .");
    assert_contains(read_file("drover-start.1"), "\\-\\-drain\\-timeout");
    assert_contains(run_drover_ok("start --help"), "--drain-timeout");

    start_demo("web", "");
    write_file("complete",
               "source <(drover completions bash)\n"
               "COMP_WORDS=(drover \"$@\") COMP_CWORD=$#\n_drover drover\necho -n \"${COMPREPLY[*]}\"\n");
    assert_string_equal(run_shell_ok("bash complete desc"), "describe");
    assert_string_equal(run_shell_ok("bash complete del w"), "web");
    assert_string_equal(run_shell_ok("bash complete start x --drain"), "--drain-timeout");
    assert_string_equal(run_shell_ok("bash complete start x --dispatch ro"), "round-robin");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(commands_do_not_start_primary_when_none_is_running),
        SYSTEM_TEST(concurrent_first_commands_start_one_primary),
        SYSTEM_TEST(background_primary_detaches_from_caller),
        SYSTEM_TEST(start_waits_for_readiness_or_reports_failure),
        SYSTEM_TEST(lifecycle_commands_match_pm2_behaviour),
        SYSTEM_TEST(targets_match_names_namespaces_ids_scripts_and_patterns),
        SYSTEM_TEST(reload_keeps_environment_without_update_env),
        SYSTEM_TEST(start_or_reload_switches_release_directory),
        SYSTEM_TEST(metrics_command_prints_json),
        SYSTEM_TEST(jlist_describes_node_app),
        SYSTEM_TEST(start_with_force_creates_second_app),
        SYSTEM_TEST(events_follow_continues_across_upgrade),
        SYSTEM_TEST(status_fits_terminal_and_honours_no_color),
        SYSTEM_TEST(manuals_and_completions_match_command_table),
    };
    return RUN_TESTS(tests, argc, argv);
}
