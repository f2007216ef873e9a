/* PM2's ecosystem files and dumps. */
#include "supervisor/base/resource_limits.h"
#include "tests/harness/config_check.h"

#define APP_OBJECT "{ name: 'web', script: 'a.js', instances: 2 }"

static const struct checked_config *check_pm2_file(const char *apps, const char *flags)
{
    write_file("a.js", "\n");
    write_file("a.py", "\n");
    write_file("pm2.json", "%s", apps);
    return check_config_in("", "pm2.json %s", flags);
}

static const struct app_definition *check_app_with_keys(const char *keys)
{
    return &check_pm2_file(format_text("{ script: 'a.js', %s }", keys), "")->apps[0];
}

static void every_file_format_gives_same_app(void **)
{
    static const char *const files[][2] = {
        { "ecosystem.config.js",
          "console.log('noise'); setInterval(() => {}, 1e3); module.exports = { apps: [" APP_OBJECT "] }" },
        { "one.config.cjs", "module.exports = " APP_OBJECT },
        { "named.config.mjs", "export const apps = [await Promise.resolve(" APP_OBJECT ")]" },
        { "esm/default.config.js", "export default { apps: [false, " APP_OBJECT "] }" },
        { "list.json5", "// c\n[" APP_OBJECT ",]" },
        { "OBJECT.JSON", "{ apps: " APP_OBJECT ", deploy: {}, extra: 1 }" },
        { "package.json", "{ name: 'x', pm2: " APP_OBJECT " }" },
        { "sum.json", "{ apps: [{ name: 'w' + 'eb', script: 'a.js', instances: 1 + 1 }] }" },
        { "process.yml", "apps:\n  - name     : web\n      # c\n    script   : a.js\n    instances: 2\n" },
    };
    write_file("a.js", "\n");
    write_file("esm/package.json", "{\"type\": \"module\"}");
    for (size_t i = 0; i < countof(files); i++) {
        TEST_CASE("%s", files[i][0]);
        write_file(files[i][0], "%s", files[i][1]);
        const struct app_definition *app = check_single_app("%s", files[i][0]);
        assert_string_equal(app->config.name, "web");
        assert_string_equal(format_app_argv(app), "node|@/a.js");
        assert_int_equal(app->config.workers.max, 2);
    }
}

static void invalid_file_is_rejected_with_cause(void **)
{
    static const char *const cases[][3] = {
        { "a.config.js", "module.exports = {\n apps: [nope] }", "a.config.js: line 2: ReferenceError: nope" },
        { "b.config.js", "process.exit(0)", "before the file had exported anything" },
        { "c.config.js", "module.exports = {}", "c.config.js defines no apps" },
        { "a.json", "{\n apps: [{ script: 'a' name: 'b' }] }", "a.json:2: '}' expected" },
        { "b.json", "[{ name: 'w' }]", "app w: it has no script" },
        { "c.json", "[{ script: 'sleep', env: 'A=1' }]", "app 1: env must be an object" },
        { "d.json", "[{ script: 'sleep', max_memory_restart: 'lots' }]", "\"lots\" is not a size" },
        { "a.yml", "", "a.yml defines no apps" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i][0]);
        write_file(cases[i][0], "%s", cases[i][1]);
        assert_contains(get_check_error(cases[i][0]), cases[i][2]);
    }
    assert_contains(run_shell("PATH=/nowhere %s check a.config.js", get_build_path("drover")).err,
                    "node is not in PATH");
}

static void instances_and_exec_mode_match_pm2(void **)
{
    struct resource_limits resources;
    resource_limits_read("", &resources);
    const struct {
        const char *keys;
        int worker_count;
        bool is_fork_mode, merges_logs;
    } cases[] = {
        { "", 1, true, true },
        { "instances: 1.0", 1, false, false },
        { "instances: '4'", 4, false, false },
        { "instances: 0", resources.cpu_count, false, true },
        { "instances: 'max', execMode: 'cluster_mode'", resources.cpu_count, false, false },
        { "instances: '-1'", MAX(resources.cpu_count - 1, 1), false, false },
        { "instances: 2, exec_mode: 'fork', combine_logs: true", 2, true, true },
        { "instances: 2, script: 'a.py'", 2, true, false },
        { "instances: 2, exec_mode: 'cluster', execute_command: true", 2, true, false },
        { "instances: 3, script: 'npm', args: 'start'", 3, false, false },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("{ %s }", cases[i].keys);
        const struct app_config *config = &check_app_with_keys(cases[i].keys)->config;
        assert_int_equal(config->workers.max, cases[i].worker_count);
        assert_int_equal(config->overlap == TOGGLE_OFF, cases[i].is_fork_mode);
        assert_int_equal(config->adopt, !cases[i].is_fork_mode);
        assert_int_equal(config->merge_logs, cases[i].merges_logs);
    }
}

static void scripts_and_arguments_match_pm2(void **)
{
    static const char *const cases[][2] = {
        { "args: '-a \"b c\" k=\"d e\" $F'", "node|@/a.js|-a|b c|k=\"d e\"|$F" },
        { "args: ['a b', 1], nodeArgs: ['--x', '--y=a b']", "node|--x|--y=a b|@/a.js|a b|1" },
        { "script: 'node', args: 'a.js', interpreter: 'node'", "node|a.js" },
        { "script: 'sleep 1', args: '2', interpreter: 'none'", "sleep|1|2" },
        { "script: 'cd . && sleep $A'", "bash|-c|cd . && sleep $A" },
        { "script: 'a.py', interpreter: './venv/bin/python'", "@/venv/bin/python|@/a.py" },
        { "interpreter: 'bash', exec_mode: 'cluster'", "node|@/a.js" },
        { "script: 'tool', interpreter: './tool', exec_mode: 'cluster', node_args: '--x', args: 'y'",
          "node|--x|@/tool|y" },
        { "script: './ts-node', interpreter: './ts-node', exec_mode: 'cluster', node_args: '--x'",
          "node|--x|@/ts-node" },
        { "script: './ts-node', node_args: '--x', args: 'a.ts'", "node|--x|@/ts-node|a.ts" },
        { "interpreter: './ts-node', exec_mode: 'cluster', node_args: '--x'", "node|--x|@/ts-node|@/a.js" },
        { "interpreter: './ts-node', node_args: '--x'", "@/ts-node|--x|@/a.js" },
        { "script: 'tool', interpreter: 'none', node_args: '--x'", "node|@/tool" },
        { "source_map_support: true", "node|--enable-source-maps|@/a.js" },
    };
    write_file("tool", "#!/usr/bin/env node\n");
    write_file("ts-node", "#!/usr/bin/env node\n");
    run_shell_ok("mkdir -p venv/bin && ln -s /bin/sh venv/bin/python");
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("{ %s }", cases[i][0]);
        assert_string_equal(format_app_argv(check_app_with_keys(cases[i][0])), cases[i][1]);
    }
}

static void pm2_keys_map_to_equivalent_settings(void **)
{
    const struct app_config *config = &check_app_with_keys("")->config;
    assert_string_equal(config->name, "a");
    assert_true(config->stop_signal == SIGINT && config->kill_timeout == 1600 && config->treekill);

    config =
        &check_app_with_keys(
             "maxMemoryRestart: '2018M', min_uptime: '1h', kill_timeout: '3000', restart_delay: 7200000, "
             "watch: ['a b', 'c'], watch_delay: 500, stop_exit_codes: 0, log_date_format: false, "
             "max_restarts: 0, "
             "cron: '0 1-5,7 * * *', autorestart: false, out: '/dev/stdout', err: 'NULL', log: 'l/all.log', "
             "listen_timeout: 3000, namespace: null, vizion: false, drover: { spares: 1 }")
             ->config;
    assert_true(config->max_memory == INT64_C(2018) << 20 && config->kill_timeout == 3000);
    assert_true(config->stable_uptime == 3600000 && config->min_uptime == 1000 &&
                config->restart_delay == 7200000);
    assert_true(config->watch.count == 2 && config->watch_delay == 500 && config->stop_exit_codes.count == 1);
    assert_true(!config->log_date_format && !config->autorestart && config->spares == 1);
    assert_int_equal(config->ready_timeout, 60000);
    assert_string_equal(config->watch.items[0], get_temp_path("a b"));
    assert_string_equal(config->cron_restart, "0 1-5,7 * * *");
    assert_string_equal(config->out_file, "/dev/stdout");
    assert_string_equal(config->error_file, "/dev/null");
    assert_string_equal(config->log_file, get_temp_path("l/all.log"));

    config =
        &check_app_with_keys("wait_ready: true, listen_timeout: 2000, time: true, log_date_format: 'YYYY'")
             ->config;
    assert_true(config->ready_timeout == 2000 && config->time && !config->log_date_format);
}

static void unknown_keys_cause_warnings(void **)
{
    const struct checked_config *checked =
        check_pm2_file("{ script: 'a.js', instnces: 2, health_url: 7, invented: {}, pmx: false }", "--env x");
    assert_contains(checked->warnings, "\"instnces\" is ignored; did you mean \"instances\"?");
    assert_contains(checked->warnings, "write drover: { health_url: ... }");
    assert_contains(checked->warnings, "unknown key \"invented\"");
    assert_contains(checked->warnings, "has no env_x");
    assert_not_contains(checked->warnings, "pmx");
    assert_contains(check_pm2_file("{ script: 'a.js', instances: 'two' }", "")->warnings, "one for each CPU");
}

static void misspelled_env_name_is_refused(void **)
{
    write_file("a.js", "\n");
    write_file("pm2.json", "{ script: 'a.js', env_production: { SECRET: 'x' } }");
    struct command_result result = run_drover("check pm2.json --env prodcution");
    assert_int_not_equal(result.status, 0);
    assert_contains(result.err, "did you mean --env production?");
    run_drover_ok("check pm2.json --env development");
}

static void check_warns_of_port_conflict_and_unwritable_log(void **)
{
    run_unprivileged();
    const char *conflict_warning = "cannot share their PORT",
               *app = "script: 'a.py', instances: 2, env: {PORT: 1}";
    assert_contains(check_pm2_file(format_text("{ %s }", app), "")->warnings, conflict_warning);
    assert_not_contains(check_pm2_file(format_text("{ %s, exec_mode: 'cluster' }", app), "")->warnings,
                        conflict_warning);
    assert_not_contains(check_pm2_file(format_text("{ %s, increment_var: 'PORT' }", app), "")->warnings,
                        conflict_warning);

    const char *warnings =
        check_pm2_file("{ script: 'a.js', out_file: '/usr/new/out.log', error_file: 'new/error.log' }", "")
            ->warnings;
    assert_contains(warnings, "cannot write the log /usr/new/out.log");
    assert_not_contains(warnings, "error.log");
}

static void env_and_only_flags_select_from_file(void **)
{
    setenv("OUTER", "caller", 1);
    setenv("SECRET", "caller", 1);
    setenv("SECRET_2", "caller", 1);
    write_file("a.js", "\n");
    write_file(
        "ecosystem.config.js",
        "process.env.DOTENV = process.env.OUTER + '!';\n"
        "module.exports = { deploy: { live: { env: { A: 'deploy', B: 'deploy' } } }, apps: [\n"
        " { name: 'my web', script: 'a.js', port: 1, filter_env: 'SECRET',\n"
        "   env: { B: 'env', C: 'env', PORT: 2, N: 0.1, T: true, U: undefined, O: { a: [1] } }, env_live: { "
        "C: 'live' } },\n"
        " { name: 'b', script: 'a.js', append_env_to_name: true }, { name: 'c', script: 'missing.js' } ] }");
    const struct checked_config *checked = check_config_in("", "--env live --only 'my web,b'");
    static const char *const expected[][2] = {
        { "A", "deploy" },
        { "B", "env" },
        { "C", "live" },
        { "PORT", "1" },
        { "N", "0.1" },
        { "T", "true" },
        { "U", "(unset)" },
        { "O", "{\"a\":[1]}" },
        { "DOTENV", "caller!" },
        { "SECRET", "(unset)" },
        { "SECRET_2", "caller" },
        { "name", "my web" },
        { "exec_mode", "fork_mode" },
    };
    for (size_t i = 0; i < countof(expected); i++) {
        TEST_CASE("%s", expected[i][0]);
        assert_string_equal(get_app_variable(&checked->apps[0], expected[i][0]), expected[i][1]);
    }
    assert_int_equal(checked->app_count, 2);
    assert_string_equal(checked->apps[1].config.name, "b-live");
}

static void cwd_defaults_to_invocation_directory(void **)
{
    write_file("a.js", "\n");
    write_file("conf/b.js", "\n");
    write_file("conf/pm2.json", "[{ script: 'a.js' }, { script: 'b.js' }, { script: 'npm', args: 'start' }]");
    write_file("conf/package.json", "{\"scripts\": {\"start\": \"node b.js\"}}");
    const struct checked_config *checked = check_config_in("", "conf/pm2.json");
    assert_string_equal(format_app_argv(&checked->apps[0]), "node|@/a.js");
    assert_string_equal(checked->apps[1].config.cwd, get_temp_path("conf"));
    assert_string_equal(checked->apps[2].config.cwd, get_temp_path("conf"));
}

static void imported_config_resolves_like_original_file(void **)
{
    setenv("PM2_HOME", "/given", 1);
    const struct checked_config *before = check_pm2_file(
        "[{ name: 'a ; b', script: 'a.js', args: ['it\\'s ; #', ''], instances: 2, watch: ['x,y'], "
        "ignore_watch: 'a b', log_date_format: 'YYYY ; MM', env_live: { A: ' x\\n\"y\" ; z', B: '' } },"
        " { script: 'sleep 1; sleep 2 # c', cron_restart: '* * * * *', log_file: true }]",
        "--env live");
    write_file("elsewhere/a.ini", "%s", run_drover_ok("import pm2.json --env live"));
    const struct checked_config *after = check_config_in("", "elsewhere/a.ini");
    assert_int_equal(after->app_count, 2);
    for (size_t i = 0; i < after->app_count; i++) {
        AUTO_JSON json_t *expected = json_loads(before->apps[i].json, 0, nullptr);
        AUTO_JSON json_t *imported = json_loads(after->apps[i].json, 0, nullptr);
        json_object_del(expected, "from_pm2_file");
        if (!json_equal(expected, imported))
            FAIL("%s\nbecame\n%s", before->apps[i].json, after->apps[i].json);
    }
}

static void dump_import_groups_processes_by_name(void **)
{
    static const char record[] =
        "{\"name\": \"%s\", \"status\": \"%s\", \"pm_exec_path\": \"/srv/a.js\", \"pm_cwd\": \"/srv\", "
        "\"args\": [\"-v\"], "
        "\"exec_mode\": \"cluster_mode\", \"exec_interpreter\": \"node\", \"autorestart\": true, "
        "\"axm_actions\": [], "
        "\"max_memory_restart\": 1073741824, \"pm_out_log_path\": \"/var/log/o-7.log\", "
        "\"pm_err_log_path\": \"/home/u/.pm2/logs/web-error-7.log\", "
        "\"env\": {\"PORT\": 80, \"web\": \"{}\", \"unique_id\": \"x\", \"PM2_USAGE\": \"CLI\", \"SSH_TTY\": "
        "\"t\"}}";
    write_file("dump.pm2", "[%s, %s, %s]", format_text(record, "web", "online"),
               format_text(record, "off", "stopped"), format_text(record, "web", "stopped"));
    struct command_result result = run_drover("import dump.pm2 --only web");
    assert_string_equal(result.err, "");
    assert_string_equal(
        result.out,
        format_text("[app web]\ncommand = /srv/a.js -v\ncwd = /srv\ninterpreter = node\nworkers = 2\n"
                    "stop_signal = SIGINT\nkill_timeout = 1600ms\ntreekill = true\nopen_stdin = "
                    "true\nmax_memory = 1073741824\n"
                    "out_file = /var/log/o.log\nmerge_logs = false\nenv.PORT = 80\nshare_port = %s\n",
                    get_temp_path("dump.pm2")));
    assert_contains(run_drover_ok("import dump.pm2 --only off"), "autostart = false");
}

static void write_ecosystem(const char *script, int instances, int port, const char *variables)
{
    write_file(script,
               "require('http').createServer((_, r) => r.end(`%s ${process.env.OLD} ${process.env.MODE}`))"
               ".listen(process.env.PORT, '127.0.0.1')",
               script);
    write_file("ecosystem.config.js",
               "console.log('noise'); module.exports = { apps: [{ name: 'web', script: '%s', instances: %d, "
               "port: %d, env: { %s }, env_live: { MODE: 'live' }, drover: { probation: '0' } }] }",
               script, instances, port, variables);
}

static void reload_applies_every_ecosystem_change(void **)
{
    int port = reserve_port();
    write_ecosystem("a.js", 1, port, "OLD: 'old'");
    pid_t primary = start_primary("ecosystem.config.js --env live --min-uptime 20s");
    wait_for_serving("web", 1);
    WAIT_UNTIL(strcmp(http_get(port, "/").body, "a.js old live") == 0);
    write_ecosystem("b.js", 2, port, "");
    run_drover_ok("reload web");
    wait_for_serving("web", 2);
    assert_string_equal(http_get(port, "/").body, "b.js undefined live");
    stop_primary(primary);
}

static void unhandled_rejection_terminates_worker(void **)
{
    write_file("a.js", "process.on('SIGUSR2', () => Promise.reject(new Error('unhandled')));\n"
                       "require('http').createServer().listen(process.env.PORT, '127.0.0.1');\n");
    write_file("pm2.json", "{ script: 'a.js', instances: 1, port: %d }", reserve_port());
    pid_t primary = start_primary("pm2.json --min-uptime 20s");
    pid_t first = wait_for_serving("a", 1).pid[0];
    kill(first, SIGUSR2);
    wait_for_log("Error: unhandled");
    WAIT_UNTIL(get_app_number("a", "restarts") == 1);
    assert_int_not_equal(wait_for_serving("a", 1).pid[0], first);
    stop_primary(primary);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(every_file_format_gives_same_app),
        SYSTEM_TEST(invalid_file_is_rejected_with_cause),
        SYSTEM_TEST(instances_and_exec_mode_match_pm2),
        SYSTEM_TEST(scripts_and_arguments_match_pm2),
        SYSTEM_TEST(pm2_keys_map_to_equivalent_settings),
        SYSTEM_TEST(unknown_keys_cause_warnings),
        SYSTEM_TEST(misspelled_env_name_is_refused),
        SYSTEM_TEST(check_warns_of_port_conflict_and_unwritable_log),
        SYSTEM_TEST(env_and_only_flags_select_from_file),
        SYSTEM_TEST(cwd_defaults_to_invocation_directory),
        SYSTEM_TEST(imported_config_resolves_like_original_file),
        SYSTEM_TEST(dump_import_groups_processes_by_name),
        SYSTEM_TEST(reload_applies_every_ecosystem_change),
        SYSTEM_TEST(unhandled_rejection_terminates_worker),
    };
    return RUN_TESTS(tests, argc, argv);
}
