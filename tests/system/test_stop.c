/* How a worker is asked to exit: which process gets which signal, stop_command, and the report of a SIGKILL.
 */
#include "tests/harness/harness.h"

/* A queue consumer whose job runs in a child process. The job ends once the file `release` exists, and dies
 * on SIGTERM. Each stop signal of the main process appends a line to `signals`. */
static void write_consumer(void)
{
    write_file("consumer", "#!/usr/bin/perl\n"
                           "$SIG{TERM} = sub { open my $f, '>>', 'signals'; print $f \"TERM\\n\" };\n"
                           "my $job = fork or do {\n"
                           "  $SIG{TERM} = 'DEFAULT';\n"
                           "  open my $f, '>', 'started';\n"
                           "  select undef, undef, undef, 0.02 until -e 'release';\n"
                           "  open $f, '>', 'finished';\n"
                           "  exit;\n"
                           "};\n"
                           "waitpid $job, 0;\n"
                           "print \"goodbye\\n\";\n");
}

static void start_consumer(const char *script, const char *flags)
{
    write_consumer();
    write_file("wrapper", "%s\n", script);
    run_shell_ok("rm -f started release finished signals");
    run_drover_ok("start ./wrapper --name consumer --min-uptime 0 %s", flags);
    WAIT_UNTIL(file_exists("started"));
}

static void stop_signal_reaches_only_main_process_behind_any_wrapper(void **)
{
    static const char *const scripts[] = {
        "#!/bin/sh\nexec ./consumer",
        "#!/bin/sh\n./consumer; touch unexpected",
        "#!/bin/sh\nwhile :; do sh -c './consumer; touch unexpected'; done",
        "#!/bin/bash\ntrap 'echo cleanup' EXIT\n./consumer",
        "#!/bin/sh\ntrap 'kill $child' TERM\n./consumer & child=$!\nwait; wait",
        "#!/usr/bin/perl\nfork or exec './consumer'; wait;",
        "#!/bin/sh\n./consumer | cat > piped",
    };
    for (size_t i = 0; i < countof(scripts); i++) {
        TEST_CASE("%s", scripts[i]);
        start_consumer(scripts[i], "");
        pid_t command = start_background("drover delete consumer");
        WAIT_UNTIL(*read_file("signals"));
        write_file("release", "\n");
        assert_int_equal(wait_for_exit(command).status, 0);
        assert_true(file_exists("finished"));
        assert_string_equal(read_file("signals"), "TERM\n");
        assert_false(file_exists("unexpected"));
    }
    assert_not_contains(run_drover_ok("events"), "SIGKILL");
}

static void consumer_finishes_job_when_primary_is_killed(void **)
{
    start_consumer("#!/bin/sh\n./consumer; touch unexpected", "");
    kill(get_init_pid(), SIGKILL);
    WAIT_UNTIL(*read_file("signals"));
    write_file("release", "\n");
    WAIT_UNTIL(file_exists("finished"));
}

static void stop_signal_reaches_children_with_treekill(void **)
{
    start_consumer("#!/bin/sh\nexec ./consumer", "--treekill");
    run_drover_ok("stop consumer");
    assert_false(file_exists("finished"));
    assert_not_contains(run_drover_ok("events"), "SIGKILL");
}

static void stop_signal_reaches_background_command_after_its_shell_exits(void **)
{
    write_file("wrapper", "#!/bin/sh\ntrap 'exit 0' TERM\n(touch started; exec sleep 600) &\nwait\n");
    run_drover_ok("start ./wrapper --min-uptime 0");
    WAIT_UNTIL(file_exists("started"));
    assert_not_contains(run_drover("stop wrapper").out, "SIGKILL");
}

static void wrapper_that_outlives_its_server_gets_stop_signal(void **)
{
    run_drover_ok("start 'node --watch %s' --name watcher --env PORT=%d", get_fixture_path("server.js"),
                  reserve_port());
    assert_not_contains(run_drover_ok("stop watcher"), "SIGKILL");
}

static void wrapper_finishes_cleanup_step_after_its_server_exits(void **)
{
    write_file("wrapper", "#!/bin/sh\nnode %s\nsleep 1.5\ntouch finished\n", get_fixture_path("server.js"));
    int port = reserve_port();
    run_drover_ok("start ./wrapper --env PORT=%d", port);
    WAIT_UNTIL(http_get(port, "/").status == 200);
    run_drover_ok("stop wrapper");
    assert_true(file_exists("finished"));
}

static void consumer_is_killed_and_reported_after_drain_timeout_plus_kill_timeout(void **)
{
    start_consumer("#!/bin/sh\nexec ./consumer", "--drain-timeout 600ms --kill-timeout 100ms");
    msec_t started_at = get_time_ms();
    struct command_result stop = run_drover("stop consumer");
    assert_true(get_time_ms() - started_at >= 700);
    assert_contains(stop.out, "0.7 s after its stop signal (drain_timeout + kill_timeout)");
    assert_contains(stop.out, "SIGKILL");
    assert_contains(run_drover_ok("events"), "SIGKILL");
}

static void stop_command_replaces_signal_and_runs_in_app_context(void **)
{
    start_consumer("#!/bin/sh\n./consumer; true",
                   "--env COLOR=red --stop-command 'echo $COLOR $(cat /proc/$DROVER_PID/comm) > context; "
                   "touch release'");
    run_shell_ok("cd / && drover stop consumer");
    assert_string_equal(read_file("context"), "red consumer\n");
    assert_true(file_exists("finished"));
    assert_false(file_exists("signals"));
}

static void stop_signal_is_sent_when_stop_command_fails(void **)
{
    run_drover_ok("start 'sleep 600' --name idle --min-uptime 0 --stop-command 'exit 3'");
    struct command_result stop = run_drover("stop idle");
    assert_contains(stop.out, "stop_command exited with code 3");
    assert_not_contains(stop.out, "SIGKILL");
}

static void stop_command_is_killed_with_worker_when_it_hangs(void **)
{
    run_drover_ok("start 'sleep 600' --name idle --min-uptime 0 --drain-timeout 200ms --kill-timeout 800ms "
                  "--stop-command 'echo $$ > command_pid; exec sleep 600'");
    assert_contains(run_drover("stop idle").out, "SIGKILL");
    assert_false(is_process_alive((pid_t)strtol(read_file("command_pid"), nullptr, 10)));
}

static void auto_stop_signal_is_selected_by_process_title(void **)
{
    static const struct {
        const char *title, *expected_signal;
    } cases[] = {
        { "php-fpm: master process (/etc/php-fpm.conf)", "QUIT" },
        { "/usr/sbin/haproxy", "USR1" },
        { "/srv/venv/bin/uwsgi", "INT" },
        { "nginx-prometheus-exporter", "TERM" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i].title);
        write_file(
            "server.pl",
            "$SIG{$_} = sub { open my $f, '>', 'signal'; print $f $_[0]; exit } for qw(TERM QUIT USR1 INT);\n"
            "open my $f, '>', 'started%zu'; sleep 600;\n",
            i);
        write_file("server", "#!/bin/bash\nexec -a '%s' perl server.pl\n", cases[i].title);
        run_drover_ok("start ./server --min-uptime 0");
        WAIT_UNTIL(file_exists(format_text("started%zu", i)));
        run_drover_ok("delete server");
        assert_string_equal(read_file("signal"), cases[i].expected_signal);
    }
}

static void start_fails_once_with_cause_when_program_daemonizes(void **)
{
    static const char *const commands[] = { "setsid -f sleep 600", "sleep 600 &" };
    for (size_t i = 0; i < countof(commands); i++) {
        TEST_CASE("%s", commands[i]);
        write_file("daemon", "#!/bin/sh\necho run >> runs%zu\n%s\n", i, commands[i]);
        struct command_result start = run_drover("start ./daemon --name daemon%zu --min-uptime 10s", i);
        assert_int_equal(start.status, 1);
        assert_contains(start.err, "it daemonizes");
        assert_string_equal(read_file(format_text("runs%zu", i)), "run\n");
    }
}

static void start_fails_with_cause_when_server_listens_and_then_daemonizes(void **)
{
    write_file("daemon",
               "#!/usr/bin/perl\n"
               "use IO::Socket::INET;\n"
               "my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1:%d', Listen => 1) or die;\n"
               "for (1 .. 100000) {}\n"
               "exit if fork;\n"
               "sleep 600;\n",
               reserve_port());
    struct command_result start = run_drover("start ./daemon");
    assert_int_equal(start.status, 1);
    assert_contains(start.err, "it daemonizes");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(stop_signal_reaches_only_main_process_behind_any_wrapper),
        SYSTEM_TEST(consumer_finishes_job_when_primary_is_killed),
        SYSTEM_TEST(stop_signal_reaches_children_with_treekill),
        SYSTEM_TEST(stop_signal_reaches_background_command_after_its_shell_exits),
        SYSTEM_TEST(wrapper_that_outlives_its_server_gets_stop_signal),
        SYSTEM_TEST(wrapper_finishes_cleanup_step_after_its_server_exits),
        SYSTEM_TEST(consumer_is_killed_and_reported_after_drain_timeout_plus_kill_timeout),
        SYSTEM_TEST(stop_command_replaces_signal_and_runs_in_app_context),
        SYSTEM_TEST(stop_signal_is_sent_when_stop_command_fails),
        SYSTEM_TEST(stop_command_is_killed_with_worker_when_it_hangs),
        SYSTEM_TEST(auto_stop_signal_is_selected_by_process_title),
        SYSTEM_TEST(start_fails_with_cause_when_server_listens_and_then_daemonizes),
        SYSTEM_TEST(start_fails_once_with_cause_when_program_daemonizes),
    };
    return RUN_TESTS(tests, argc, argv);
}
