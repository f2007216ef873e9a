/* Exits that need special handling: code 0 during a reload, a job over max_memory, and escaped descendants.
 */
#include "tests/harness/harness.h"

static void reload_rolls_back_when_release_exits_zero_at_startup(void **)
{
    static const char *const options[] = { "--restart-delay 50ms", "--no-autorestart",
                                           "--stop-exit-codes 0" };
    for (size_t i = 0; i < countof(options); i++) {
        TEST_CASE("%s", options[i]);
        int port = reserve_port();
        write_file("app.js",
                   "require('http').createServer((_, response) => response.end()).listen(%d, '127.0.0.1');\n",
                   port);
        run_drover_ok("start app.js --name web -i 1 %s", options[i]);
        pid_t old_pid = wait_for_serving("web", 1).pid[0];
        write_file("app.js", "process.exit(0);\n");
        struct command_result reload = run_drover("reload web");
        assert_int_equal(reload.status, 1);
        assert_contains(reload.err, "rolled back");
        assert_contains(reload.err, "exited with code 0");
        run_drover_ok("upgrade");
        assert_int_equal(get_serving_pid("web", 0), old_pid);
        assert_int_equal(http_get(port, "/").status, 200);
        run_drover_ok("delete web");
    }
}

static json_t *get_job_json(void)
{
    return json_object_get(get_app_json("job"), "job");
}

static void job_run_fails_when_it_exceeds_max_memory(void **)
{
    write_file("job.js", "globalThis.buffer = Buffer.alloc(200 << 20, 1);\n"
                         "process.on('SIGTERM', () => process.exit(0));\nsetInterval(() => {}, 1000);\n");
    run_drover_ok("start job.js --name job --max-memory 150M --schedule '* * * * * *'");
    WAIT_UNTIL(json_get_integer(get_job_json(), "runs") > 0);
    json_t *last_run = json_object_get(get_job_json(), "last_run");
    assert_string_equal(json_get_string(last_run, "result"), "exceeded max_memory");
    assert_false(json_get_bool(last_run, "ok"));
    assert_contains(run_drover_ok("events"), "max_memory, at");
}

static pid_t wait_for_pid_file(const char *name)
{
    WAIT_UNTIL(strchr(read_file(name), '\n'));
    return (pid_t)strtol(read_file(name), nullptr, 10);
}

static void escaped_process_is_killed_with_its_worker_when_hard_limits_are_finite(void **)
{
    static const char *const limits[] = { "--locks=1024", "--locks=0", "--locks=1024 --rss=512",
                                          "--locks=0 --rss=1073741824" };
    write_file("parent", "#!/bin/sh\n(env -i setsid /bin/sh -c 'echo $$ > $0; exec /bin/sleep 600' "
                         "daemon$DROVER_WORKER &)\nexec sleep 600\n");
    for (size_t i = 0; i < countof(limits); i++) {
        TEST_CASE("%s", limits[i]);
        run_shell_ok("rm -f daemon* && prlimit %s drover start ./parent -i 2 --min-uptime 0", limits[i]);
        pid_t first_daemon = wait_for_pid_file("daemon1"), second_daemon = wait_for_pid_file("daemon2");
        kill(wait_for_serving(nullptr, 2).pid[0], SIGKILL);
        WAIT_UNTIL(!is_process_alive(first_daemon));
        pid_t third_daemon = wait_for_pid_file("daemon3");
        assert_true(is_process_alive(second_daemon));
        run_drover_ok("kill");
        assert_false(is_process_alive(second_daemon));
        assert_false(is_process_alive(third_daemon));
        assert_int_equal(count_occurrences(read_primary_log(),
                                           format_text("parent[0]: killed process %d (", first_daemon)),
                         1);
        assert_int_equal(count_occurrences(read_primary_log(),
                                           format_text("parent[1]: killed process %d (", second_daemon)),
                         1);
    }
}

static void descendants_survive_stop_and_crash_without_treekill(void **)
{
    static const char *const targets[] = { "app.json", "./parent --no-treekill --name web" };
    write_file("parent", "#!/bin/sh\n(setsid sh -c 'echo $$ > $0; exec sleep 600' daemon$DROVER_WORKER &)\n"
                         "(sh -c 'echo $$ > $0; exec sleep 600' member$DROVER_WORKER &)\n"
                         "trap '' INT TERM\necho $$ > leader$DROVER_WORKER\nexec sleep 600\n");
    write_file("app.json", "{ name: 'web', script: './parent', treekill: false }");
    for (size_t i = 0; i < countof(targets); i++) {
        TEST_CASE("%s", targets[i]);
        run_shell_ok("rm -f daemon* member* leader* && drover start %s --min-uptime 0 -k 100", targets[i]);
        kill(wait_for_pid_file("leader1"), SIGKILL);
        pid_t leader = wait_for_pid_file("leader2");
        const pid_t descendants[] = { wait_for_pid_file("daemon1"), wait_for_pid_file("member1"),
                                      wait_for_pid_file("daemon2"), wait_for_pid_file("member2") };
        run_drover_ok("kill");
        assert_false(is_process_alive(leader));
        for (size_t j = 0; j < countof(descendants); j++)
            assert_true(is_process_alive(descendants[j]));
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(reload_rolls_back_when_release_exits_zero_at_startup),
        SYSTEM_TEST(job_run_fails_when_it_exceeds_max_memory),
        SYSTEM_TEST(escaped_process_is_killed_with_its_worker_when_hard_limits_are_finite),
        SYSTEM_TEST(descendants_survive_stop_and_crash_without_treekill),
    };
    return RUN_TESTS(tests, argc, argv);
}
