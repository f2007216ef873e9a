/* The primary stays responsive when the file system blocks, because its loop reads no files. */
#include "supervisor/base/procfs.h"
#include "tests/harness/harness.h"

static const char START_WATCHED_APP[] =
    "start 'sleep 600' --name app --watch=site --min-uptime 10ms --probation 0";

static void add_if_watcher(void *context, pid_t child)
{
    struct pid_list *watchers = context;
    if (strcmp(read_file(format_text("/proc/%d/comm", child)), "drover-watcher\n") == 0)
        watchers->pid[watchers->count++] = child;
}

static struct pid_list get_watchers(void)
{
    struct pid_list watchers = {};
    procfs_visit_children(get_init_pid(), add_if_watcher, &watchers);
    return watchers;
}

static void preload_blocking_opendir(void)
{
    run_shell_ok("cc -D_GNU_SOURCE -shared -fPIC '%s' -o blocking.so",
                 get_fixture_path("preload/blocking_opendir.c"));
    setenv("ASAN_OPTIONS", format_text("%s:verify_asan_link_order=0", getenv("ASAN_OPTIONS") ?: ""), 1);
    setenv("LD_PRELOAD", get_temp_path("blocking.so"), 1);
}

static void primary_responds_while_watched_directory_blocks(void **)
{
    preload_blocking_opendir();
    write_file("site/mount/blocked", "\n");
    run_drover_ok("%s", START_WATCHED_APP);
    WAIT_UNTIL(file_exists("site/mount/waiting"));
    run_drover_ok("reload app");

    run_shell_ok("rm site/mount/blocked");
    wait_for_log("site/mount/blocked changed\n");
}

static void watch_reports_change_while_new_watcher_scans_after_upgrade(void **)
{
    preload_blocking_opendir();
    write_file("site/src/deep/a.js", "\n");
    run_drover_ok("%s", START_WATCHED_APP);
    WAIT_UNTIL(run_shell("touch site/src/deep/a.js; sleep 0.2").status == 0 &&
               strstr(read_primary_log(), "a.js changed\n"));
    write_file("site/src/blocked", "\n");
    wait_for_log("blocked changed\n");

    run_drover_ok("upgrade");
    WAIT_UNTIL(file_exists("site/src/waiting"));
    WAIT_UNTIL(strstr(read_primary_log(), "waiting changed\n"));
    write_file("site/src/deep/b.js", "\n");
    wait_for_log("site/src/deep/b.js changed\n");
    assert_int_equal(get_watchers().count, 2);
    run_shell_ok("rm site/src/blocked");
    WAIT_UNTIL(get_watchers().count == 1);
}

static void watcher_is_respawned_when_killed_and_exits_when_app_is_deleted(void **)
{
    write_file("site/a.js", "\n");
    run_drover_ok("%s", START_WATCHED_APP);
    WAIT_UNTIL(get_watchers().count == 1);
    kill(get_watchers().pid[0], SIGKILL);
    wait_for_log("the watcher process exited");
    WAIT_UNTIL(run_shell("touch site/a.js; sleep 0.2").status == 0 &&
               strstr(read_primary_log(), "a.js changed\n"));

    run_drover_ok("delete app");
    WAIT_UNTIL(get_watchers().count == 0);
}

static void first_job_starts_while_job_history_file_blocks(void **)
{
    run_drover_ok("start 'sleep 600' --name app --min-uptime 10ms");
    run_shell_ok("mkfifo home/jobs.json");
    run_drover_ok("start true --name job --schedule @yearly");
    assert_non_null(json_object_get(get_app_json("job"), "job"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(primary_responds_while_watched_directory_blocks),
        SYSTEM_TEST(watch_reports_change_while_new_watcher_scans_after_upgrade),
        SYSTEM_TEST(watcher_is_respawned_when_killed_and_exits_when_app_is_deleted),
        SYSTEM_TEST(first_job_starts_while_job_history_file_blocks),
    };
    return RUN_TESTS(tests, argc, argv);
}
