/* `start` on a running app, --update-env, and the separation of apps' files. */
#include "tests/harness/harness.h"

static bool has_worker_variable(const char *assignment)
{
    return run_shell("grep -qzx '%s' /proc/%d/environ", assignment, get_serving_pid("web", 0)).status == 0;
}

static void update_env_merges_inherited_variables_and_drops_removed_ones(void **)
{
    static const char *const commands[] = { "reload web --update-env", "restart web --update-env",
                                            "reload web --update-env --nice 1", "reload web.ini --update-env",
                                            "start web.ini" };
    write_file("web.ini",
               "[app web]\ncommand = drover-demo\nlisten = 127.0.0.1:%d\nprobation = 0\nenv_file = web.env\n",
               reserve_port());
    write_file("web.env", "FROM_FILE=1\n");
    run_shell_ok("SECRET=value RELEASE=first drover start web.ini");
    assert_true(has_worker_variable("FROM_FILE=1"));
    write_file("web.env", "%s", "");
    for (size_t i = 0; i < countof(commands); i++) {
        TEST_CASE("%s", commands[i]);
        run_shell_ok("RELEASE=%zu drover %s", i, commands[i]);
        assert_true(has_worker_variable("SECRET=value"));
        assert_true(has_worker_variable(format_text("RELEASE=%zu", i)));
        assert_false(has_worker_variable("FROM_FILE=1"));
    }
    run_drover_ok("reload web --filter-env =SECRET");
    assert_false(has_worker_variable("SECRET=value"));
}

static void start_reloads_running_app_and_keeps_it_if_release_fails(void **)
{
    static const char *const commands[][2] = {
        { "web.ini", "web.ini" },
        { "web.ini", "web" },
        { "./web.sh -i 2 --probation 0", "./web.sh" },
        { "./web.sh -i 2 --probation 0", "./web.sh -i 2 --probation 0" },
    };
    int port = reserve_port();
    setenv("PORT", format_text("%d", port), 1);
    write_file("web.sh", "#!/bin/sh\n[ ! -e broken ] && exec %s bind listen\n",
               get_fixture_path("plain_server"));
    write_file("web.ini", "[app web]\ncommand = ./web.sh\nworkers = 2\nprobation = 0\n");
    for (size_t i = 0; i < countof(commands); i++) {
        TEST_CASE("start %s", commands[i][1]);
        run_shell_ok("SECRET=value drover start %s", commands[i][0]);
        pid_t old_pid = get_serving_pid("web", 0);
        write_file("broken", "%s", "");
        assert_int_equal(run_drover("start %s", commands[i][1]).status, 1);
        assert_int_equal(get_serving_pid("web", 0), old_pid);
        run_shell_ok("rm broken && drover start %s", commands[i][1]);
        assert_int_not_equal(wait_for_serving("web", 2).pid[0], old_pid);
        assert_true(has_worker_variable("SECRET=value"));
        run_drover_ok("delete web");
    }
}

static void apps_with_similar_names_have_separate_log_files(void **)
{
    static const char *const names[] = {
        "api:v1", "api-v1", "api v1", "api-v1-out", "drover", "web-6", "web"
    };
    write_file("app.sh", "#!/bin/sh\necho \"from <$DROVER_APP>\"\nexec sleep 100\n");
    for (size_t i = 0; i < countof(names); i++)
        run_drover_ok("start ./app.sh --name '%s' --min-uptime 0 --log-file=true %s", names[i],
                      strcmp(names[i], "web") == 0 ? "--no-merge-logs" : "");
    for (size_t i = 0; i < countof(names); i++) {
        TEST_CASE("%s", names[i]);
        WAIT_UNTIL(count_occurrences(run_shell("grep -rh 'from <%s>' home/logs", names[i]).out, "\n") == 2);
    }
    assert_string_equal(run_shell_ok("grep -rc 'from <' home/logs | grep -v ':[01]$' || true"), "");
    assert_not_contains(read_file("home/logs/drover.log"), "from <");
    run_drover_ok("flush api:v1");
    assert_string_equal(read_file("home/logs/api:v1-out.log"), "");
    assert_string_equal(read_file("home/logs/api-v1-out.log"), "from <api-v1>\n");
    assert_string_equal(read_file("home/logs/web-6.log"), "from <web-6>\n");
}

static void numbered_path_of_another_app_is_refused(void **)
{
    const char *start = "start 'sleep 100' --min-uptime 0";
    run_drover_ok("%s --name web --pid-file web.pid --out-file web.log --no-merge-logs", start);
    assert_contains(run_drover("%s --name other --out-file web-1.log", start).err,
                    "web-1.log is a file of other");
    assert_null(get_app_json("other"));
    run_drover_ok("%s --name web-1 --pid-file web-1.pid", start);
    assert_contains(run_drover("scale web 2").err, "web-1.pid is a file of web-1");
    assert_contains(run_drover("reload web -i 2").err, "web-1.pid is a file of web-1");
    assert_int_equal(get_app_number("web", "count"), 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(update_env_merges_inherited_variables_and_drops_removed_ones),
        SYSTEM_TEST(start_reloads_running_app_and_keeps_it_if_release_fails),
        SYSTEM_TEST(apps_with_similar_names_have_separate_log_files),
        SYSTEM_TEST(numbered_path_of_another_app_is_refused),
    };
    return RUN_TESTS(tests, argc, argv);
}
