/* pre_deploy, post_deploy, depends_on and essential. */
#include "tests/harness/harness.h"

static void hooks_run_once_for_each_start_and_reload(void **)
{
    static const char *const worker_settings[] = { "workers = 2", "" };
    for (size_t i = 0; i < countof(worker_settings); i++) {
        TEST_CASE("with \"%s\"", worker_settings[i]);
        write_file("order", "%s", "");
        write_file(
            "drover.ini",
            "[app web]\ncommand = drover-demo\nlisten = 127.0.0.1:%d\nprobation = 0\n%s\nenv.WORD = hello\n"
            "pre_deploy = echo pre $DROVER_APP >>order && echo migrated $WORD\n"
            "post_deploy = echo post >>order\n",
            reserve_port(), worker_settings[i]);
        run_drover_ok("start drover.ini");
        assert_string_equal(read_file("order"), "pre web\npost\n");
        assert_contains(run_drover_ok("reload web 2>&1"), "web: pre_deploy: migrated hello");
        run_drover_ok("restart web");
        assert_string_equal(read_file("order"), "pre web\npost\npre web\npost\npre web\npost\n");
        run_drover_ok("delete web");
    }
}

static void failed_pre_deploy_leaves_the_running_release(void **)
{
    write_file("hook.sh", "echo no such table; exit 3\n");
    struct command_result result = run_drover("start drover-demo -s --name web --listen 127.0.0.1:%d "
                                              "--pre-deploy 'sh hook.sh' --post-deploy 'touch post'",
                                              reserve_port());
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "pre_deploy exited with code 3");
    assert_contains(result.err, "no such table");
    assert_string_equal(get_app_string("web", "state"), "errored");
    assert_false(file_exists("post"));

    write_file("hook.sh", "true\n");
    run_drover_ok("start web");
    pid_t pid = get_serving_pid("web", 0);
    write_file("hook.sh", "exit 4\n");
    assert_contains(run_drover("reload web").err, "pre_deploy exited with code 4");
    assert_contains(run_drover("restart web").err, "pre_deploy exited with code 4");
    write_file("hook.sh", "sleep 60\n");
    result = run_drover("reload web --hook-timeout 100ms");
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "timed out after 0.1 s (hook_timeout)");
    assert_int_equal(get_serving_pid("web", 0), pid);
    assert_string_equal(get_app_string("web", "state"), "online");
}

static void stop_cancels_a_running_pre_deploy(void **)
{
    write_file("hook.sh", "true\n");
    run_drover_ok("start drover-demo --name web --listen 127.0.0.1:%d --pre-deploy '. ./hook.sh'",
                  reserve_port());
    write_file("hook.sh", "echo $$ >pid; exec sleep 60\n");
    pid_t reload = start_background("drover reload web");
    WAIT_UNTIL(strchr(read_file("pid"), '\n'));
    run_drover_ok("delete web");
    assert_false(is_process_alive((pid_t)strtol(read_file("pid"), nullptr, 10)));
    assert_contains(wait_for_exit(reload).err, "was stopped meanwhile");
    assert_null(get_app_json("web"));
}

static void failed_pre_deploy_is_retried_when_a_file_is_run(void **)
{
    write_file("drover.ini",
               "[app other]\ncommand = sleep 600\n[app web]\ncommand = sleep 600\nmin_uptime = 0\n"
               "pre_deploy = test -e first || { touch first && false; }\n");
    pid_t primary = start_primary("drover.ini");
    wait_for_serving("web", 1);
    wait_for_log("pre_deploy exited with code 1");
    stop_primary(primary);
}

static void write_dependent_apps(void)
{
    write_file("app.sh",
               "trap 'sleep $2; echo stop $1 >>order; exit' TERM\nsleep 0.2; echo start $1 >>order\n"
               "while :; do sleep 0.05; done\n");
    write_file(
        "drover.ini",
        "[app web]\ncommand = sh app.sh web 0.3\ndepends_on = migrate\nhealth_command = "
        "grep -q 'start web' order\n"
        "[app migrate]\ncommand = sleep 0.3 && echo migrate >>order\nautorestart = false\nmin_uptime = 0\n"
        "depends_on = db\n"
        "[app db]\ncommand = sh app.sh db 0\nhealth_command = grep -q 'start db' order\n");
    write_file("order", "%s", "");
}

static void apps_start_in_dependency_order_and_stop_in_reverse(void **)
{
    static const char expected[] = "start db\nmigrate\nstart web\nstop web\nstop db\n";
    write_dependent_apps();
    pid_t primary = start_primary("drover.ini");
    wait_for_serving("web", 1);
    run_drover_ok("save");
    stop_primary(primary);
    assert_string_equal(read_file("order"), expected);

    write_dependent_apps();
    run_drover_ok("start drover.ini");
    run_drover_ok("stop all");
    assert_string_equal(read_file("order"), expected);
    assert_contains(run_drover("start migrate").err, "it depends on db, which is not running");

    write_dependent_apps();
    run_drover_ok("start drover.ini");
    run_drover_ok("save");
    run_drover_ok("kill");
    write_dependent_apps();
    run_drover_ok("resurrect");
    run_drover_ok("kill");
    assert_string_equal(read_file("order"), expected);
}

static void app_does_not_start_when_its_dependency_fails(void **)
{
    write_file("drover.ini", "[app migrate]\ncommand = false\nautorestart = false\n"
                             "[app web]\ncommand = touch started\ndepends_on = migrate\n");
    struct command_result result = run_drover("start drover.ini");
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "web: not started: it depends on migrate, which has failed");
    assert_int_equal(run_drover("kill").status, 0);
    assert_int_equal(wait_for_exit(start_primary("drover.ini")).status, 1);
    assert_false(file_exists("started"));
}

static void config_is_rejected_for_a_cycle_or_an_unknown_name(void **)
{
    write_file("drover.ini",
               "[app a]\ncommand = true\ndepends_on = b\n[app b]\ncommand = true\ndepends_on = c\n"
               "[app c]\ncommand = true\ndepends_on = b\n");
    assert_contains(run_drover("check drover.ini").err, "depends_on has a cycle: b -> c -> b");
    write_file("drover.ini", "[app a]\ncommand = true\ndepends_on = redis\n");
    assert_contains(run_drover("check drover.ini").err, "app a: depends_on names \"redis\"");
}

static void app_keeps_trying_while_its_file_is_starting(void **)
{
    write_file("drover.ini",
               "[app db]\ncommand = sleep 0.8 && touch ready && sleep 600\nhealth_command = test -e ready\n"
               "[app web]\ncommand = test -e ready && drover-demo\nruntime = native\nlisten = 127.0.0.1:%d\n",
               reserve_port());
    run_drover_ok("start drover.ini");
    assert_string_equal(get_app_string("web", "state"), "online");
    write_file("broken.ini", "[app a]\ncommand = false\n[app b]\ncommand = false\n");
    assert_int_equal(run_drover("start broken.ini").status, 1);
}

static void dependent_waits_for_a_server_that_listens_after_min_uptime(void **)
{
    write_file("db.js",
               "setTimeout(() => require('net').createServer().listen(%d, '127.0.0.1',\n"
               "  require('fs').writeFileSync('ready', '')), 500);\n",
               reserve_port());
    write_file("drover.ini", "[app db]\ncommand = db.js\nmin_uptime = 0\n"
                             "[app seed]\ncommand = test -e ready\nautorestart = false\ndepends_on = db\n");
    run_drover_ok("start drover.ini");
}

static void primary_exits_when_an_essential_app_gives_up(void **)
{
    write_file("drover.ini", "[app other]\ncommand = sleep 600\n"
                             "[app main]\ncommand = false\nmax_restarts = 1\nessential = true\n");
    assert_int_equal(wait_for_exit(start_primary("drover.ini")).status, 1);
    assert_contains(read_primary_log(), "main is essential and has given up");
}

static void post_deploy_runs_once_when_start_succeeds_after_reported_failure(void **)
{
    write_file("drover.ini",
               "[app other]\ncommand = sleep 600\n[app web]\ncommand = sleep 600\nmin_uptime = 0\n"
               "pre_deploy = test -e first || { touch first && false; }\npost_deploy = echo post >>order\n");
    pid_t primary = start_primary("drover.ini");
    WAIT_UNTIL(*read_file("order"));
    pid_t pid = get_serving_pid("web", 0);
    kill(pid, SIGKILL);
    wait_for_replacement("web", 0, pid);
    stop_primary(primary);
    assert_string_equal(read_file("order"), "post\n");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(hooks_run_once_for_each_start_and_reload),
        SYSTEM_TEST(failed_pre_deploy_leaves_the_running_release),
        SYSTEM_TEST(stop_cancels_a_running_pre_deploy),
        SYSTEM_TEST(failed_pre_deploy_is_retried_when_a_file_is_run),
        SYSTEM_TEST(apps_start_in_dependency_order_and_stop_in_reverse),
        SYSTEM_TEST(app_does_not_start_when_its_dependency_fails),
        SYSTEM_TEST(config_is_rejected_for_a_cycle_or_an_unknown_name),
        SYSTEM_TEST(app_keeps_trying_while_its_file_is_starting),
        SYSTEM_TEST(dependent_waits_for_a_server_that_listens_after_min_uptime),
        SYSTEM_TEST(primary_exits_when_an_essential_app_gives_up),
        SYSTEM_TEST(post_deploy_runs_once_when_start_succeeds_after_reported_failure),
    };
    return RUN_TESTS(tests, argc, argv);
}
