/* No app runs twice after all of drover's processes are killed, or after DROVER_HOME is deleted. */
#include "tests/harness/harness.h"

static bool is_recorded(pid_t pid)
{
    return run_shell("grep -q '\"group\":%d,' home/workers.jsonl", pid).status == 0;
}

/* The consumer appends to the file "history", and needs 300 ms to stop. It ignores SIGPIPE and writes no
 * output, so it outlives the logger. */
static pid_t start_consumer(const char *on_term, const char *flags)
{
    write_file("consumer.sh",
               "#!/bin/sh\nexec >/dev/null 2>&1\ntrap '%s' TERM\necho started >> history\n"
               "while :; do sleep 0.05; done\n",
               on_term);
    run_drover_ok("start consumer.sh --name consumer --min-uptime 100ms %s", flags);
    run_drover_ok("save");
    pid_t pid = get_serving_pid("consumer", 0);
    WAIT_UNTIL(is_recorded(pid) && *read_file("history"));
    return pid;
}

static const char stop_slowly[] = "sleep 0.3; echo stopped >> history; exit";

/* Stops them first, so that none reacts to the death of another. */
static void kill_drover_processes(void)
{
    const char *pids =
        run_shell_ok("for pid in $(ps -o ppid= -p %1$d) %1$d $(ps -o pid= --ppid $(ps -o ppid= -p "
                     "%2$d)) $(ps -o pid= --ppid %1$d); do case $(cat /proc/$pid/comm) in "
                     "drover*) grep -qzxF \"DROVER_HOME=$DROVER_HOME\" /proc/$pid/environ && "
                     "echo $pid;; esac; done | sort -u",
                     get_primary_pid(), get_serving_pid("consumer", 0));
    struct pid_list processes = {};
    for (char *cursor = (char *)pids; strspn(cursor, "\n") < strlen(cursor);)
        processes.pid[processes.count++] = (pid_t)strtol(cursor, &cursor, 10);
    assert_true(processes.count >= 2);
    for (int i = 0; i < processes.count; i++)
        kill(processes.pid[i], SIGSTOP);
    for (int i = 0; i < processes.count; i++)
        kill(processes.pid[i], SIGKILL);
    for (int i = 0; i < processes.count; i++)
        WAIT_UNTIL(!is_process_alive(processes.pid[i]));
}

static void leftover_worker_stops_before_its_replacement_starts(void **)
{
    static const char *const commands[] = { "resurrect", "run consumer.sh --name consumer",
                                            "resurrect --no-daemon" };
    for (size_t i = 0; i < countof(commands); i++) {
        TEST_CASE("%s", commands[i]);
        run_shell_ok("rm -f history");
        pid_t old_pid = start_consumer(stop_slowly, "");
        kill_drover_processes();
        assert_true(is_process_alive(old_pid));
        pid_t command = start_background("drover %s", commands[i]);
        WAIT_UNTIL(count_occurrences(read_file("history"), "started") == 2);
        assert_string_equal(read_file("history"), "started\nstopped\nstarted\n");
        assert_contains(get_process_output(command), format_text("consumer[0] (pid %d)", old_pid));
        run_drover_ok("kill");
        assert_false(file_exists("home/workers.jsonl"));
    }
}

static void leftover_worker_is_killed_when_it_ignores_its_stop_signal(void **)
{
    pid_t old_pid = start_consumer(":", "--kill-timeout 100ms --drain-timeout 0");
    kill_drover_processes();
    run_drover_ok("kill");
    assert_false(is_process_alive(old_pid));
}

static void process_is_kept_when_its_record_does_not_identify_it(void **)
{
    static const char *const edits[] = { "s/_start\":/_start\":1/g", "s/\"scope\":\"/&another boot/",
                                         "s/}//" };
    pid_t pid = start_consumer("exit", "");
    kill_drover_processes();
    run_shell_ok("cp home/workers.jsonl record");
    for (size_t i = 0; i < countof(edits); i++) {
        TEST_CASE("%s", edits[i]);
        run_shell_ok("umask 022; sed '%s' record > home/workers.jsonl && drover kill", edits[i]);
        assert_true(is_process_alive(pid));
    }
    run_shell_ok("cp record home/workers.jsonl && drover kill");
    assert_false(is_process_alive(pid));
}

static void leftover_worker_is_found_after_obsolete_records_are_removed(void **)
{
    pid_t pid = start_consumer("exit", "");
    run_drover_ok("start /bin/sleep --name others -i 70 --min-uptime 0 -- 1000");
    WAIT_UNTIL(count_occurrences(read_file("home/workers.jsonl"), "\"others\"") >= 70);
    run_drover_ok("delete others");
    WAIT_UNTIL(count_occurrences(read_file("home/workers.jsonl"), "\"others\"") < 10);
    kill_drover_processes();
    assert_true(is_process_alive(pid));
    run_drover_ok("kill");
    assert_false(is_process_alive(pid));
}

static void primary_is_found_after_its_home_is_deleted(void **)
{
    pid_t pid = start_consumer("exit", ""), primary_pid = get_init_pid();
    run_shell_ok("rm -r home");
    assert_contains(run_drover("run consumer.sh").err, "already runs");
    WAIT_UNTIL(is_recorded(pid));
    run_drover_ok("upgrade");
    run_shell_ok("mv home old_home");
    run_drover_ok("start 'sleep 1000' --name other --min-uptime 0");
    run_shell_ok("rm home/control.sock");
    assert_int_equal(get_init_pid(), primary_pid);
    assert_int_equal(get_serving_pid("consumer", 0), pid);
    assert_string_equal(read_file("history"), "started\n");
    run_drover_ok("kill");
    assert_false(is_process_alive(pid));
}

static void save_names_dropped_apps_and_keeps_the_previous_list(void **)
{
    start_consumer("exit", "");
    run_drover_ok("start 'sleep 1000' --name other --min-uptime 0");
    assert_string_equal(run_drover("save").err, "");
    run_drover_ok("delete consumer");
    assert_contains(run_drover("save").err, "no longer saved: consumer.");
    assert_string_equal(run_drover("save").err, "");
    assert_string_equal(run_shell_ok("stat -c %%a home/saved.jsonl.previous"), "600\n");
    run_shell_ok("mv home/saved.jsonl.previous home/saved.jsonl && drover resurrect");
    wait_for_serving("consumer", 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(leftover_worker_stops_before_its_replacement_starts),
        SYSTEM_TEST(leftover_worker_is_killed_when_it_ignores_its_stop_signal),
        SYSTEM_TEST(process_is_kept_when_its_record_does_not_identify_it),
        SYSTEM_TEST(leftover_worker_is_found_after_obsolete_records_are_removed),
        SYSTEM_TEST(primary_is_found_after_its_home_is_deleted),
        SYSTEM_TEST(save_names_dropped_apps_and_keeps_the_previous_list),
    };
    return RUN_TESTS(tests, argc, argv);
}
