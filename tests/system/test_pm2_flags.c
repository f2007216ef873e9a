/* PM2's flags, the variables that filter_env keeps, and open_stdin. */
#include <stdlib.h>

#include "tests/harness/config_check.h"

static void filter_env_true_keeps_only_basic_variables(void **)
{
    static const char *const arguments[] = { "a.js --filter-env --env OWN=1",
                                             "--env OWN=1 a.js --filter-env",
                                             "boolean.config.js",
                                             "string.json",
                                             "drover.ini",
                                             "a.js --filter-env True --env OWN=1",
                                             "a.js --filter-env yes --env OWN=1" };
    setenv("SECRET", "1", 1);
    setenv("LC_TIME", "C", 1);
    setenv("TZ", "Asia/Tokyo", 1);
    write_file("a.js", "\n");
    write_file("boolean.config.js", "process.env.DOTENV = '1';\n"
                                    "module.exports = { script: 'a.js', filter_env: true, env: { OWN: 1 } }");
    write_file("string.json", "{ script: 'a.js', filter_env: 'true', env: { OWN: 1 } }");
    write_file("drover.ini", "%s", run_drover_ok("import boolean.config.js"));
    for (size_t i = 0; i < countof(arguments); i++) {
        TEST_CASE("%s", arguments[i]);
        const struct app_definition *app = check_single_app("%s", arguments[i]);
        assert_string_equal(get_app_variable(app, "SECRET"), "(unset)");
        assert_string_equal(get_app_variable(app, "DOTENV"), "(unset)");
        assert_string_equal(get_app_variable(app, "OWN"), "1");
        assert_string_equal(get_app_variable(app, "LC_TIME"), "C");
        assert_string_equal(get_app_variable(app, "TZ"), "Asia/Tokyo");
        assert_contains(get_app_variable(app, "PATH"), getenv("PATH"));
    }
    assert_string_equal(get_app_variable(check_single_app("--filter-env TZ a.js"), "SECRET"), "1");
}

static void stdin_stays_open_only_with_open_stdin(void **)
{
    write_file("a.js", "const { name } = process.env;\n"
                       "process.stdin.on('end', () => console.log(`${name} reached EOF`));\n"
                       "process.stdin.on('data', (data) => console.log(`${name} read ${data}`));\n"
                       "setInterval(() => {}, 1000);\n");
    write_file("apps.json",
               "[{ name: 'fork', script: 'a.js' }, { name: 'cluster', script: 'a.js', instances: 1 },"
               " { name: 'null', script: 'a.js', drover: { open_stdin: false } }]");
    run_drover_ok("start apps.json --min-uptime 0");
    run_drover_ok("upgrade");
    wait_for_log("null reached EOF");
    run_shell_ok("echo line | tee /proc/%d/fd/0 > /proc/%d/fd/0", get_serving_pid("fork", 0),
                 get_serving_pid("cluster", 0));
    wait_for_log("fork read line");
    wait_for_log("cluster read line");
    assert_int_equal(count_occurrences(read_primary_log(), "reached EOF"), 1);
}

static void flags_map_to_settings(void **)
{
    write_file("a.js", "\n");
    write_file("a.sh", "\n");
    const struct app_definition *app =
        check_single_app("a.js --source-map-support --node-args=--x --disable-logs -u %d --no-treekill "
                         "--deep-monitoring --ext ts,json",
                         getuid());
    assert_string_equal(format_app_argv(app), "node|--enable-source-maps|--x|@/a.js");
    assert_string_equal(app->config.out_file, "/dev/null");
    assert_string_equal(app->config.error_file, "/dev/null");
    assert_string_equal(app->config.user, format_text("%d", getuid()));
    assert_false(app->config.kill_orphans);
    assert_int_equal(app->config.watch_extensions.count, 2);
    assert_string_equal(format_app_argv(check_single_app("a.sh --source-map-support")), "bash|@/a.sh");

    write_file("a.js.map", "{}");
    write_file("app.json", "{ script: 'a.js' }");
    assert_contains(format_app_argv(check_single_app("app.json")), "--enable-source-maps");
    assert_string_equal(format_app_argv(check_single_app("app.json --disable-source-map-support")),
                        "node|@/a.js");
}

static void relative_pwd_is_ignored(void **)
{
    write_file("a.js", "\n");
    assert_contains(run_shell_ok("env PWD=. drover check a.js"), get_temp_path("a.js"));
}

static void write_creates_file_that_gives_same_app(void **)
{
    write_file("sub/a b.sh", "exec sleep 600\n");
    run_drover_ok("start 'a b.sh' --cwd sub -w -n web -i 2 -k 300 --min-uptime 0 -o out.log --env A=b=c "
                  "--ignore-watch 'x y' -- 'one two' three");
    assert_string_equal(run_shell_ok("stat -c %%a web-pm2.json"), "600\n");
    const struct checked_config *checked = check_config_in("", "web-pm2.json");
    const struct app_definition *app = &checked->apps[0];
    assert_string_equal(checked->warnings, "");
    assert_string_equal(app->config.name, "web");
    assert_string_equal(format_app_argv(app), "bash|@/sub/a b.sh|one two|three");
    assert_string_equal(app->config.out_file, get_temp_path("out.log"));
    assert_string_equal(get_app_variable(app, "A"), "b=c");
    assert_int_equal(app->config.workers.max, 2);
    assert_int_equal(app->config.kill_timeout, 300);
    assert_int_equal(app->config.ignore_watch.count, 2);
}

static void attach_follows_logs_of_affected_apps(void **)
{
    static const char *const commands[] = { "start ./web --min-uptime 0", "restart web", "start drover.ini" };
    write_file("web", "#!/bin/sh\nwhile sleep 0.05; do cat message; done\n");
    write_file("drover.ini", "[app web]\ncommand = ./web\nmin_uptime = 0\nprobation = 0\n");
    run_drover_ok("start 'echo unrelated && sleep 600' --name other --min-uptime 0");
    wait_for_log("unrelated");
    for (size_t i = 0; i < countof(commands); i++) {
        TEST_CASE("%s", commands[i]);
        write_file("message", "before %zu\n", i);
        pid_t pid = start_background("drover -s %s --attach", commands[i]);
        WAIT_UNTIL(strstr(get_process_output(pid), format_text("before %zu", i)));
        write_file("message", "after %zu\n", i);
        WAIT_UNTIL(strstr(get_process_output(pid), format_text("after %zu", i)));
        assert_not_contains(get_process_output(pid), "unrelated");
        kill(pid, SIGTERM);
    }
}

static void list_sorts_rows_by_field(void **)
{
    static const char *const cases[][2] = {
        { "", "0 1 2 3" },
        { "--sort name", "2 0 1 3" },
        { "--sort NAME:desc", "3 0 1 2" },
        { "--sort id:desc", "3 2 1 0" },
        { "--sort status:desc", "3 0 1 2" },
    };
    write_file("drover.ini", "[app b]\ncommand = sleep 600\nworkers = 2\nmin_uptime = 0\n"
                             "[app a]\ncommand = sleep 600\nmin_uptime = 0\n"
                             "[app c]\ncommand = sleep 600\nautostart = false\n");
    run_drover_ok("start drover.ini");
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("list %s", cases[i][0]);
        assert_string_equal(run_drover_ok("list %s | awk '$1 ~ /^[0-9]/ { print $1 }' | xargs", cases[i][0]),
                            format_text("%s\n", cases[i][1]));
    }
    assert_string_equal(run_drover_ok("list --sort memory | awk 'NR == 2 { print $2 }'"), "c\n");
    struct command_result result = run_drover("list --sort size");
    assert_int_equal(result.status, 2);
    assert_contains(result.err, "--sort size: expected id, name");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(filter_env_true_keeps_only_basic_variables),
        SYSTEM_TEST(stdin_stays_open_only_with_open_stdin),
        SYSTEM_TEST(flags_map_to_settings),
        SYSTEM_TEST(relative_pwd_is_ignored),
        SYSTEM_TEST(write_creates_file_that_gives_same_app),
        SYSTEM_TEST(attach_follows_logs_of_affected_apps),
        SYSTEM_TEST(list_sorts_rows_by_field),
    };
    return RUN_TESTS(tests, argc, argv);
}
