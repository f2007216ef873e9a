/* Actions that run without a command: scheduled jobs, cron_restart, watch and on_event. */
#include "tests/harness/harness.h"

#define EVERY_SECOND "'* * * * * *'"

static json_t *get_job_json(const char *app)
{
    return json_object_get(get_app_json(app), "job");
}

static const char *get_last_result(const char *app)
{
    const char *result = json_get_string(json_object_get(get_job_json(app), "last_run"), "result");
    return result ? result : "";
}

static void job_runs_never_overlap_across_reload_and_upgrade(void **)
{
    time_t start_ms = clock_get_usec(CLOCK_REALTIME) / 1000000;
    run_drover_ok("start 'echo ran >> held; until [ -e go ]; do sleep 0.05; done; exit 3' --name held "
                  "--schedule " EVERY_SECOND);
    run_drover_ok("start 'sleep 600' --name slow --timeout 100ms --schedule " EVERY_SECOND);
    WAIT_UNTIL(*read_file("held"));
    run_drover_ok("reload held");
    run_drover_ok("upgrade");
    WAIT_UNTIL(json_get_integer(get_job_json("held"), "skipped") > 0);
    assert_string_equal(read_file("held"), "ran\n");
    assert_true(json_get_bool(get_job_json("held"), "running"));

    write_file("go", "\n");
    WAIT_UNTIL(strcmp(get_last_result("held"), "exited with code 3") == 0);
    WAIT_UNTIL(strcmp(get_last_result("slow"), "timed out") == 0);
    WAIT_UNTIL(count_occurrences(read_file("held"), "ran") >= 2);
    /* A run is missed only if the machine pauses, and no second is counted twice. */
    json_t *held = get_job_json("held");
    assert_in_range(json_get_integer(held, "runs") + json_get_integer(held, "skipped") +
                        json_get_integer(held, "missed"),
                    2, clock_get_usec(CLOCK_REALTIME) / 1000000 - start_ms);
    assert_not_contains(run_drover_ok("events"), "while drover was down");
    assert_contains(run_drover_ok("describe held"), "exited with code 3");
    run_drover_ok("stop held");
    assert_true(json_is_null(json_object_get(get_job_json("held"), "next_run")));
}

static void job_schedule_uses_app_time_zone(void **)
{
    run_drover_ok("start 'touch ran' --name leap --schedule '30 2 29 2 *' --env.TZ=JST-9");
    time_t next = json_get_integer(get_job_json("leap"), "next_run") / 1000;
    assert_string_equal(run_shell_ok("TZ=JST-9 date -d @%ld '+%%m-%%d %%T'", next), "02-29 02:30:00\n");
    assert_false(file_exists("ran"));
    WAIT_UNTIL(strstr(read_file("home/jobs.json"), "leap"));
    run_drover_ok("delete leap");
    WAIT_UNTIL(!strstr(read_file("home/jobs.json"), "leap"));
}

static void job_runs_missed_during_downtime_are_counted(void **)
{
    const char *start_command = "start true --name daily --schedule @daily --env.TZ=UTC0";
    run_drover_ok("%s", start_command);
    json_int_t due = json_get_integer(get_job_json("daily"), "next_run") / 1000;
    run_drover_ok("kill");
    run_shell_ok("sed -i 's/\"due\":%lld/\"due\":%lld/' home/jobs.json", due, due - 3 * 86400);
    run_drover_ok("%s", start_command);
    json_t *daily = get_job_json("daily");
    json_int_t midnights_since = (json_get_integer(daily, "next_run") / 1000 - due) / 86400;
    assert_int_equal(json_get_integer(daily, "missed"), 3 + midnights_since);
    assert_contains(run_drover_ok("events"), "while drover was down");

    run_drover_ok("kill");
    write_file("home/jobs.json", "{\"version\": 1, \"jo");
    run_drover_ok("%s", start_command);
    run_drover_ok("kill");
    assert_contains(read_primary_log(), "jobs.json is damaged");
    assert_string_equal(read_file("home/jobs.json"), "{\"version\": 1, \"jo");
}

static void hundreds_of_jobs_do_not_overload_logger(void **)
{
    run_shell_ok(
        "printf '[app job%%0100d]\\ncommand = true\\nschedule = 0 0 29 2 *\\n' $(seq 400) > jobs.ini");
    run_drover_ok("start jobs.ini");
    WAIT_UNTIL(count_occurrences(read_file("home/jobs.json"), "\"due\"") == 400);
    run_drover_ok("delete all");
    run_drover_ok("kill");
    assert_not_contains(read_file("home/jobs.json"), "due");
    assert_not_contains(read_primary_log(), "logger");
}

static void cron_restart_reloads_server_and_reruns_script(void **)
{
    int port = reserve_port();
    run_drover_ok("start %s --name web --listen 127.0.0.1:%d --probation 0 --cron " EVERY_SECOND,
                  get_build_path("drover-demo"), port);
    run_drover("start 'echo ran >> runs' --name script --no-autorestart --cron " EVERY_SECOND);
    pid_t first = http_get(port, "/").pid;
    struct response response;
    WAIT_UNTIL((response = http_get(port, "/")).pid != first);
    assert_int_equal(response.status, 200);
    WAIT_UNTIL(count_occurrences(read_file("runs"), "ran") >= 2);
}

static int count_logged_changes(void)
{
    return count_occurrences(read_primary_log(), " changed\n");
}

/* Runs `command` and expects one reload, for `changed_path`. inotify events are ordered, so the log line
 * of this change also proves that earlier changes were ignored. */
static void assert_one_reload(const char *command, const char *changed_path)
{
    TEST_CASE("%s", command);
    int before = count_logged_changes();
    pid_t old = wait_for_serving("app", 1).pid[0];
    run_shell_ok("cd site && %s", command);
    wait_for_log(format_text("site/%s changed\n", changed_path));
    WAIT_UNTIL(!is_process_alive(old) && strcmp(get_app_string("app", "state"), "online") == 0);
    assert_int_equal(count_logged_changes(), before + 1);
}

static void watch_reloads_once_per_change_and_ignores_logs(void **)
{
    write_file("site/src/old/a.js", "\n");
    write_file("site/node_modules/x/x.js", "\n");
    run_shell_ok("cd site && drover start 'seq 2000; exec sleep 600' --name app --watch --watch-delay 200ms "
                 "--min-uptime 10ms --probation 0 -o logs/out.log --log-max-size 4K --pid-file app.pid");
    run_shell_ok("cd site && touch .hidden node_modules/x/x.js");
    sleep_ms(400);
    assert_int_equal(count_logged_changes(), 0);
    /* The primary is under SIGSTOP, so a scheduling delay cannot split these changes into two reloads. */
    assert_one_reload(
        format_text("kill -STOP %1$d; touch src/old/a.js src/old/b.js src/old/c.js; kill -CONT %1$d",
                    get_primary_pid()),
        "src/old/c.js");
    write_file("ready/deep/d.js", "\n");
    assert_one_reload("mv ../ready new", "new/deep/d.js");
    assert_one_reload("mv src ../gone", "src");
    run_shell_ok("touch gone/old/a.js");
    sleep_ms(400);
    assert_int_equal(count_logged_changes(), 3);
    run_drover_ok("upgrade");
    assert_one_reload("rm new/deep/d.js", "new/deep/d.js");

    run_drover_ok("stop app");
    run_shell_ok("touch site/late.js");
    sleep_ms(400);
    assert_string_equal(get_app_string("app", "state"), "stopped");
    assert_int_equal(count_logged_changes(), 4);
}

static void on_event_receives_literal_data_while_primary_exits(void **)
{
    write_file("hook",
               "#!/bin/sh\nsleep 0.1\necho \"$DROVER_EVENT/$DROVER_APP/$DROVER_SLOT/$DROVER_TEXT\" >> "
               "%s\necho hook-output\n",
               get_temp_path("received"));
    write_file("app.sh",
               "#!/bin/sh\necho lost\nuntil grep -qs log_loss received; do sleep 0.02; done\nexit 3\n");
    /* A path that cannot be opened is quoted in an event. */
    struct command_result run = run_drover("run ./app.sh --name app --max-restarts 1 --min-uptime 1m -o "
                                           "'/dev/null/$(touch injected)' --on-event %s",
                                           get_temp_path("hook"));
    assert_int_equal(run.status, 1);
    assert_contains(read_file("received"), "errored/app/0/");
    assert_contains(read_file("received"), "$(touch injected)");
    assert_contains(run.err, "drover | hook-output\n");
    assert_false(file_exists("injected"));
}

static void on_event_concurrency_is_bounded(void **)
{
    start_primary(
        "'sleep 600' --name app --min-uptime 10ms --on-event 'echo >> %s; until [ -e %s ]; do sleep "
        "0.05; done'",
        get_temp_path("begun"), get_temp_path("go"));
    wait_for_serving("app", 1);
    for (int count = 2; count <= 8; count++)
        run_drover_ok("scale app %d", count);
    WAIT_UNTIL(strlen(read_file("begun")) >= 4);
    assert_int_equal(strlen(read_file("begun")), 4);
    write_file("go", "\n");
    WAIT_UNTIL(strlen(read_file("begun")) >= 7);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(job_runs_never_overlap_across_reload_and_upgrade),
        SYSTEM_TEST(job_schedule_uses_app_time_zone),
        SYSTEM_TEST(job_runs_missed_during_downtime_are_counted),
        SYSTEM_TEST(hundreds_of_jobs_do_not_overload_logger),
        SYSTEM_TEST(cron_restart_reloads_server_and_reruns_script),
        SYSTEM_TEST(watch_reloads_once_per_change_and_ignores_logs),
        SYSTEM_TEST(on_event_receives_literal_data_while_primary_exits),
        SYSTEM_TEST(on_event_concurrency_is_bounded),
    };
    return RUN_TESTS(tests, argc, argv);
}
