/* Resolution of a target and flags into app definitions. */
#include <pwd.h>

#include "tests/harness/config_check.h"

static void write_script(const char *name)
{
    write_file(name, "// nothing\n");
}

static void interpreter_is_selected_from_extension_shebang_or_flag(void **)
{
    write_script("my app.js");
    write_script("job.py");
    write_script("www");
    write_script("app.ts");
    write_script("app.jar");
    write_file("node_modules/.bin/tsx", "#!/usr/bin/env node\n");
    write_file("bin/java", "#!/bin/sh\n");
    write_file("tool", "#!/usr/bin/env -S node --no-warnings\r\n");
    const char *const cases[][2] = {
        { "'my app.js' -- 'a b' '$c'", "node|@/my app.js|a b|$c" },
        { "job.py --interpreter-args -u", "python3|-u|@/job.py" },
        { "www", "node|@/www" },
        { "tool", "node|--no-warnings|@/tool" },
        { "app.ts", "@/node_modules/.bin/tsx|@/app.ts" },
        { "app.jar --env PATH=bin --interpreter-args -Xmx1g", "java|-Xmx1g|-jar|@/app.jar" },
        { "job.py --interpreter 'sh -e'", "sh|-e|@/job.py" },
        { "'node www a' --node-args '--a --b'", "node|--a|--b|www|a" },
        { "-- sleep 1", "sleep|1" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i][0]);
        assert_string_equal(format_app_argv(check_single_app("%s", cases[i][0])), cases[i][1]);
    }
    assert_string_equal(check_single_app("'node -r ./job.py \"my app.js\"'")->config.name, "my app");
    assert_contains(check_config_in("", "'node gone.js'")->warnings, "/gone.js does not exist");
    assert_string_equal(get_app_variable(check_single_app("job.py"), "PYTHONUNBUFFERED"), "1");
}

static void runtime_is_detected_from_last_command(void **)
{
    write_file("node.sh",
               "#!/bin/sh\nset -e\n# python3 x\nif true; then\n  exec env A=1 node x.js \"$@\"\nfi\n");
    write_file("python.sh", "#!/bin/sh\nnpm run build\nexec python3 x.py\n");
    write_file("shims/node", "#!/bin/sh\nexec manager run node\n");
    const struct {
        const char *target;
        enum runtime runtime;
    } cases[] = {
        { "'npx serve'", RUNTIME_NODE },
        { "'sleep 1 && node x | cat'", RUNTIME_NODE },
        { "\"sh -c 'node a && node b'\"", RUNTIME_NODE },
        { "node.sh", RUNTIME_NODE },
        { "'shims/node x'", RUNTIME_NODE },
        { "'node migrate && sleep 1'", RUNTIME_PLAIN },
        { "python.sh", RUNTIME_PLAIN },
        { "'echo node'", RUNTIME_PLAIN },
        { "drover-demo", RUNTIME_NATIVE },
        { "drover", RUNTIME_PLAIN },
        { "'node x' --runtime plain", RUNTIME_PLAIN },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i].target);
        assert_int_equal(check_single_app("%s", cases[i].target)->config.runtime, cases[i].runtime);
    }
}

static void package_script_runs_without_package_manager(void **)
{
    write_file("node_modules/.bin/next", "#!/usr/bin/env node\n");
    write_file("package.json",
               "{\"name\": \"shop\", \"version\": \"1.2.3\", \"scripts\": {\"start\": \"A=b next start\", "
               "\"both\": \"node a && node b\", \"again\": \"npm start\", \"loop\": \"npm run loop\", "
               "\"py\": \"sleep 1\", \"built\": \"node a\", \"prebuilt\": \"make\"}}");
    const struct app_definition *app = check_single_app("npm -- start -- -p 1");
    assert_string_equal(format_app_argv(app), "node|@/node_modules/.bin/next|start|-p|1");
    assert_string_equal(get_app_variable(app, "A"), "b");
    assert_string_equal(get_app_variable(app, "npm_package_version"), "1.2.3");
    assert_string_equal(get_app_variable(app, "npm_lifecycle_event"), "start");
    assert_contains(get_app_variable(app, "PATH"), "/node_modules/.bin:");
    assert_string_equal(format_app_argv(check_single_app("'yarn run both'")), "sh|-c|node a && exec node b");
    assert_contains(format_app_argv(check_single_app("'pnpm run again'")), "/next|start");
    assert_int_equal(check_single_app("'npm run py'")->config.runtime, RUNTIME_PLAIN);
    assert_contains(format_app_argv(check_single_app("'npm run built'")), "|run|built");
    assert_contains(get_check_error("'npm run loop'"), "package.json: its scripts run each other");
    write_file(".npmrc", "node-options=--inspect\n");
    assert_not_contains(format_app_argv(check_single_app("'npm start'")), "next");
}

static void environment_follows_source_precedence(void **)
{
    static const char *const inherited[] = { "A",
                                             "B",
                                             "C",
                                             "D",
                                             "PORT",
                                             "AWS_KEY",
                                             "NOTIFY_SOCKET",
                                             "LISTEN_FDS",
                                             "NODE_UNIQUE_ID",
                                             "name",
                                             "LISTEN_ADDRESS" };
    for (size_t i = 0; i < countof(inherited); i++)
        setenv(inherited[i], "caller", 1);
    setenv("BYTES", "\xff\n", 1);
    write_file("site/.env", "B=file\nC=file\nD=file\nPORT=1\n");
    write_file("a.ini", "[app a]\ncommand = sleep 1\ncwd = site\nenv.C = key\nenv.D = key\nenv_file = .env\n"
                        "listen = a.sock/s, 127.0.0.1:8\nfilter_env = AWS_\nthreadpool_size = 9\n");
    const struct app_definition *app = check_single_app("a.ini --env D=flag");
    static const char *const expected[][2] = {
        { "A", "caller" },
        { "B", "file" },
        { "C", "key" },
        { "D", "flag" },
        { "PORT", "8" },
        { "UV_THREADPOOL_SIZE", "9" },
        { "name", "a" },
        { "BYTES", "\xff\n" },
        { "LISTEN_ADDRESS", "caller" },
        { "AWS_KEY", "(unset)" },
        { "NOTIFY_SOCKET", "(unset)" },
        { "LISTEN_FDS", "(unset)" },
        { "NODE_UNIQUE_ID", "(unset)" },
    };
    for (size_t i = 0; i < countof(expected); i++) {
        TEST_CASE("%s", expected[i][0]);
        assert_string_equal(get_app_variable(app, expected[i][0]), expected[i][1]);
    }
    assert_not_contains(run_drover_ok("check a.ini --json --env D=secret"), "secret");
}

static void relative_paths_resolve_against_config_file_and_flags_override(void **)
{
    write_script("conf/app/server.js");
    write_file("conf/a.ini",
               "[app a]\ncommand = server.js\ncwd = app\nout_file = logs/../o.log\nlisten = 1, unix:s\n"
               "watch = true\nworkers = 3\n[app b]\ncommand = missing\n");
    const struct app_config *config = &check_single_app("conf/a.ini --only a -e e.log")->config;
    assert_string_equal(config->cwd, get_temp_path("conf/app"));
    assert_string_equal(config->out_file, get_temp_path("conf/o.log"));
    assert_string_equal(config->error_file, get_temp_path("e.log"));
    assert_string_equal(config->watch.items[0], config->cwd);
    assert_string_equal(address_get_path(&config->listen.items[1]), get_temp_path("conf/s"));

    config =
        &check_single_app("conf/a.ini --only a -i 2 --listen 9 --no-watch -k 300 --watch-delay 2 -x")->config;
    assert_true(config->workers.min == 2 && config->listen.count == 1 && config->watch.count == 0);
    assert_true(config->kill_timeout == 300 && config->watch_delay == 2000 && config->overlap == TOGGLE_OFF);
    assert_contains(get_check_error("conf/a.ini"), "conf/a.ini:8: app b: missing is not in PATH");
    assert_contains(get_check_error("conf/a.ini --only c"), "has no app \"c\"");
    assert_int_equal(run_drover("check conf/a.ini --workers many").status, 2);
}

static void config_directory_loads_main_file_and_drop_ins(void **)
{
    AUTO_FREE char *sample = realpath("conf/drover.ini", nullptr);
    run_shell_ok("mkdir etc && cp '%s' etc/", sample);
    assert_int_equal(check_config_in("", "etc/")->app_count, 0);
    write_file("etc/conf.d/10-b.ini", "[app b]\ncommand = sleep 1\n");
    write_file("etc/conf.d/2-a.ini", "[app a]\ncommand = sleep 1\nschedule = @daily\n");
    write_file("etc/conf.d/2-a.ini.dpkg-old", "malformed");
    const struct checked_config *checked = check_config_in("", "etc/");
    assert_int_equal(checked->app_count, 2);
    assert_string_equal(checked->apps[0].config.name, "a");
    assert_false(checked->apps[0].config.adopt || checked->apps[0].config.autorestart);

    /* The commented-out examples must be valid too, once their programs and users are replaced with
     * existing ones. */
    run_shell_ok(
        "sed -E 's/^;([a-z[])/\\1/; /^(cwd|user|env_file|[a-z]*_group) /d; s/^command .*/command = sleep 1/' "
        "etc/drover.ini > all.ini");
    assert_int_equal(check_config_in("", "all.ini")->app_count, 5);
}

static void check_rejects_contradictory_settings(void **)
{
    static const char *const cases[][2] = {
        { "sleep --dispatch round-robin", "needs a Node or native worker" },
        { "sleep --sticky --dispatch shared", "cannot choose a worker" },
        { "sleep --sticky -i 257", "at most 256 workers" },
        { "sleep --spares 1 --port-per-worker", "exclude each other" },
        { "sleep --spares 1 --dispatch shared", "would take traffic" },
        { "sleep --spares 1 --listen unix:@a", "would take traffic" },
        { "sleep --socket-activation", "needs listen" },
        { "sleep --listen 65535 -i 2 --port-per-worker", "past port 65535" },
        { "sleep --listen 80 --admin 127.0.0.1:80", "where admin listens" },
        { "sleep --user no-such-user", "no user \"no-such-user\"" },
        { "sleep --cwd missing", "missing: No such file" },
        { "sleep --env-file missing", "env_file: " },
        { "missing.js", "missing.js does not exist" },
        { "missing.ini", "missing.ini: No such file" },
        { "empty.ini", "no [app NAME] section" },
        { "twice.conf", "twice.conf:3: app a: another app has the name" },
        { "ports.ini", "ports.ini:6: app b: 0.0.0.0:82 collides with 127.0.0.1:80, where a listens" },
        { "huge.ini", "larger than the limit" },
    };
    write_file("empty.ini", "; nothing\n");
    write_file("twice.conf", "[app a]\ncommand = sleep\n[app a]\ncommand = sleep\n");
    write_file("ports.ini",
               "[app a]\ncommand = sleep\nlisten = localhost:80\nworkers = 3\nport_per_worker = on\n"
               "[app b]\ncommand = sleep\nlisten = 82\n");
    run_shell_ok("truncate -s 1G huge.ini");
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i][0]);
        assert_contains(get_check_error(cases[i][0]), cases[i][1]);
    }
}

static void user_setting_resolves_groups_and_home(void **)
{
    const struct app_definition *app = check_single_app("sleep --user nobody");
    const struct passwd *nobody = getpwnam("nobody");
    assert_true(app->should_switch_user && app->uid == nobody->pw_uid && app->gid == nobody->pw_gid);
    assert_int_equal(app->groups.items[0], nobody->pw_gid);
    assert_string_equal(get_app_variable(app, "HOME"), nobody->pw_dir);
    app = check_single_app("sleep --uid 54321 --gid 12345");
    assert_true(app->uid == 54321 && app->gid == 12345 && app->groups.count == 1);
    assert_false(check_single_app("sleep")->should_switch_user);
}

static void node_is_resolved_again_when_nvm_removed_it(void **)
{
    write_script("a.js");
    run_shell_ok("for v in 20.9.0 20.11.1 22.1.0; do mkdir -p versions/node/v$v/bin; ln -s /bin/sh "
                 "versions/node/v$v/bin/node; done");
    const struct checked_config *checked =
        check_config_in("", "a.js --env PATH=%s:/usr/bin", get_temp_path("versions/node/v20.5.0/bin"));
    assert_contains(checked->apps[0].program, "/v20.11.1/bin/node");
    assert_contains(checked->warnings, "v20.5.0/bin is gone");
    assert_contains(check_single_app("a.js --interpreter versions/node/v22.1.0/bin/node")->program,
                    "/v22.1.0/");
    assert_contains(
        check_single_app("a.js --interpreter %s", get_temp_path("versions/node/v18.0.0/bin/node"))->program,
        "/v22.1.0/");
}

static void write_release(int number)
{
    write_file(format_text("releases/%d/run.sh", number),
               "#!/bin/sh\necho \"%d $GONE$KEPT\" > %s\nexec sleep 600\n", number, get_temp_path("ran"));
    run_shell_ok("ln -sfn releases/%d current", number);
}

static void symlink_is_resolved_at_reload_but_not_at_respawn(void **)
{
    write_release(1);
    write_file("releases/1/a.ini",
               "[app a]\ncommand = run.sh\nmin_uptime = 50ms\nprobation = 0\nenv.GONE = gone\n");
    pid_t primary = start_background("sh -c 'cd current && KEPT=kept exec drover run a.ini'");
    pid_t first = wait_for_serving("a", 1).pid[0];
    WAIT_UNTIL(strcmp(read_file("ran"), "1 gonekept\n") == 0);

    write_release(2);
    write_file("releases/2/a.ini", "[app a]\ncommand = run.sh\nmin_uptime = 50ms\nprobation = 0\n");
    write_file("ran", "-");
    kill(first, SIGKILL);
    WAIT_UNTIL(strcmp(read_file("ran"), "1 gonekept\n") == 0);
    run_drover_ok("reload a");
    WAIT_UNTIL(strcmp(read_file("ran"), "2 kept\n") == 0);
    stop_primary(primary);
}

static void shell_command_execs_without_leaving_shell(void **)
{
    pid_t primary = start_primary("'cd . && WORD=$((1 + 1)) sleep 600 > /dev/null' --min-uptime 50");
    pid_t worker = wait_for_serving("sleep", 1).pid[0];
    WAIT_UNTIL(strcmp(read_file(format_text("/proc/%d/comm", worker)), "sleep\n") == 0);
    run_shell_ok("grep -zx WORD=2 /proc/%d/environ", worker);
    stop_primary(primary);
}

static void init_writes_valid_config_and_never_overwrites(void **)
{
    write_script("server.js");
    run_drover_ok("init");
    assert_string_equal(format_app_argv(check_single_app("%s", "")), "node|@/server.js");
    write_file("drover.ini", "mine");
    assert_int_equal(run_drover("init").status, 1);
    assert_string_equal(read_file("drover.ini"), "mine");
}

static void configuration_page_matches_settings_table(void **)
{
    AUTO_FREE char *page = realpath("docs/configuration.md", nullptr);
    const char *generated = strstr(read_file(page), "settings_table.c. -->\n");
    if (!generated || strcmp(strchr(generated, '\n') + 1, run_drover_ok("reference")) != 0)
        FAIL("docs/configuration.md is stale: run `make docs`");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(interpreter_is_selected_from_extension_shebang_or_flag),
        SYSTEM_TEST(runtime_is_detected_from_last_command),
        SYSTEM_TEST(package_script_runs_without_package_manager),
        SYSTEM_TEST(environment_follows_source_precedence),
        SYSTEM_TEST(relative_paths_resolve_against_config_file_and_flags_override),
        SYSTEM_TEST(config_directory_loads_main_file_and_drop_ins),
        SYSTEM_TEST(check_rejects_contradictory_settings),
        SYSTEM_TEST(user_setting_resolves_groups_and_home),
        SYSTEM_TEST(node_is_resolved_again_when_nvm_removed_it),
        SYSTEM_TEST(symlink_is_resolved_at_reload_but_not_at_respawn),
        SYSTEM_TEST(shell_command_execs_without_leaving_shell),
        SYSTEM_TEST(init_writes_valid_config_and_never_overwrites),
        SYSTEM_TEST(configuration_page_matches_settings_table),
    };
    return RUN_TESTS(tests, argc, argv);
}
