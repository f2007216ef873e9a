/* Commands in an app's context, Procfiles and Python environments. */
#include <unistd.h>

#include "tests/harness/harness.h"

static void exec_uses_the_apps_context_and_passes_on_the_status(void **)
{
    write_file("site/marker", "in site\n");
    run_drover_ok("start 'sleep 600' --name web --cwd site --env WORD=hello --min-uptime 0");
    struct command_result result =
        run_drover("exec web -- sh -c 'cat marker; echo $WORD $DROVER_APP; exit 7'");
    assert_string_equal(result.out, "in site\nhello web\n");
    assert_int_equal(result.status, 7);
    assert_int_equal(run_drover("exec web -- no-such-program").status, 127);
    assert_int_equal(run_drover("exec absent -- true").status, 1);
}

static void run_job_passes_on_the_status_with_wait(void **)
{
    write_file("job.sh", "sleep 0.1; exit 5\n");
    run_drover_ok("start job.sh --schedule '0 0 1 1 *'");
    assert_int_equal(run_drover("runJob job --wait").status, 5);
    write_file("job.sh", "kill -9 $$\n");
    assert_int_equal(run_drover("runJob job --wait").status, 128 + SIGKILL);
    write_file("job.sh", "sleep 0.1; touch done\n");
    run_drover_ok("runJob job --wait");
    assert_true(file_exists("done"));
}

static void worker_is_replaced_when_health_command_fails(void **)
{
    run_drover_ok(
        "start 'sleep 600' --name queue --health-interval 50ms --health-command 'test ! -e bad-$DROVER_PID'");
    pid_t pid = get_serving_pid("queue", 0);
    write_file(format_text("bad-%d", pid), "%s", "");
    wait_for_replacement("queue", 0, pid);
    wait_for_log("fails health_command");
    assert_contains(
        run_drover(
            "start 'sleep 600' --name other --ready-timeout 1s --health-command 'echo loading; exit 2'")
            .err,
        "exited with code 2: loading");
}

static void health_command_reaches_a_starting_worker_through_its_port(void **)
{
    int port = reserve_port();
    run_drover_ok("start drover-demo -i 2 --listen 127.0.0.1:%d --ready-timeout 15s "
                  "--health-command 'curl -fs --noproxy 127.0.0.1 127.0.0.1:%d'",
                  port, port);
    assert_int_equal(http_get(port, "/").status, 200);
}

static void procfile_runs_its_release_task_first(void **)
{
    unsetenv("PORT");
    write_file(".env", "WORD=hello\n");
    write_file("Procfile", "# apps\r\nweb: echo $WORD $PORT >>order && sleep 600\r\n\r\n"
                           "release:sleep 0.2 && echo release >>order\r\n");
    run_drover_ok("start --min-uptime 0");
    WAIT_UNTIL(strstr(read_file("order"), "hello"));
    assert_string_equal(read_file("order"), "release\nhello 5000\n");
    write_file("Procfile.dev", "web: true\nnode server.js\n");
    assert_contains(run_drover("check Procfile.dev").err, "Procfile.dev:2: expected NAME: COMMAND");
}

static void python_script_uses_the_venv_beside_it(void **)
{
    unsetenv("VIRTUAL_ENV");
    static const char interpreter[] = "#!/bin/sh\necho $VIRTUAL_ENV >used\n";
    write_file("site/.venv/bin/python", "%s", interpreter);
    write_file("site/.venv/bin/python3", "%s", interpreter);
    write_file("site/app.py", "pass\n");
    run_drover_ok("start site/app.py --no-autorestart");
    WAIT_UNTIL(strstr(read_file("used"), "/site/.venv\n"));
}

static void exec_switches_from_root_to_user_of_app(void **)
{
    if (geteuid() != 0)
        skip();
    run_shell_ok("chmod 755 .");
    run_drover_ok("start 'sleep 600' --name web --user nobody --min-uptime 0");
    assert_string_equal(run_drover_ok("exec web -- id"), run_shell_ok("id nobody"));
}

static void exec_switches_from_root_to_user_of_primary(void **)
{
    if (geteuid() != 0)
        skip();
    run_unprivileged();
    run_drover_ok("start 'sleep 600' --name web --min-uptime 0");
    /* The harness runs its commands as nobody, so this one is started directly. */
    /* NOLINTNEXTLINE(bugprone-command-processor) */
    FILE *output = popen(format_text("%s exec web -- id", get_build_path("drover")), "r");
    assert_non_null(output);
    char identity[256] = "";
    size_t size = fread(identity, 1, sizeof identity - 1, output);
    assert_int_equal(pclose(output), 0);
    assert_true(size > 0);
    assert_string_equal(identity, run_shell_ok("id nobody"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(exec_uses_the_apps_context_and_passes_on_the_status),
        SYSTEM_TEST(run_job_passes_on_the_status_with_wait),
        SYSTEM_TEST(worker_is_replaced_when_health_command_fails),
        SYSTEM_TEST(health_command_reaches_a_starting_worker_through_its_port),
        SYSTEM_TEST(procfile_runs_its_release_task_first),
        SYSTEM_TEST(python_script_uses_the_venv_beside_it),
        SYSTEM_TEST(exec_switches_from_root_to_user_of_app),
        SYSTEM_TEST(exec_switches_from_root_to_user_of_primary),
    };
    return RUN_TESTS(tests, argc, argv);
}
