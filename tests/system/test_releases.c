/* The release history, `drover rollback`, and recovery after a rejected release. */
#include "tests/harness/releases.h"

static int start_linked_release(const char *flags)
{
    int port = reserve_port();
    write_web_server("v1", "v1");
    run_shell_ok("ln -s v1 current");
    run_drover_ok("start server.js --name web --cwd current --env PORT=%d --probation 0 %s", port, flags);
    return port;
}

static int reload_linked_release(const char *version)
{
    write_web_server(version, version);
    return run_shell("ln -sfn %s current && drover reload web", version).status;
}

static int restart_primary(void)
{
    run_drover_ok("kill");
    return run_drover("resurrect").status;
}

static void rollback_returns_to_previous_good_release(void **)
{
    int port = start_linked_release("-i 1");
    assert_contains(run_drover("rollback web").err, "no previous good release");
    assert_int_equal(reload_linked_release("broken"), 1);
    assert_int_equal(reload_linked_release("v3"), 0);
    json_t *releases = get_releases();
    assert_int_equal(json_array_size(releases), 3);
    assert_true(json_get_bool(json_array_get(releases, 0), "current"));
    assert_string_equal(json_get_string(json_array_get(releases, 1), "state"), "rejected");

    struct traffic *traffic = traffic_start(port, (struct load_options){ .rate = 100 });
    run_drover_ok("rollback web");
    assert_serves_version(port, "v1");
    assert_int_equal(count_occurrences(run_drover_ok("events web"), "reloading for `drover rollback`"), 1);
    run_drover_ok("rollback web 3");
    assert_serves_version(port, "v3");
    assert_no_requests_lost(traffic_finish(traffic));
    assert_int_equal(json_array_size(get_releases()), 3);
    assert_contains(run_drover("rollback web 9").err, "no release '9'");
}

static void rollback_is_refused_while_files_differ(void **)
{
    int port = start_linked_release("");
    http_get(port, "/write/upload.txt");
    assert_int_equal(reload_linked_release("v2"), 0);
    write_web_server("v1", "v0");
    assert_false(json_get_bool(json_array_get(get_releases(), 1), "restorable"));
    assert_contains(run_drover("rollback web").err, "server.js was overwritten in place");
    assert_serves_version(port, "v2");
    write_web_server("v1", "v1");
    run_drover_ok("rollback web");
    assert_serves_version(port, "v1");
}

static void hung_worker_is_replaced_after_rejection_when_release_is_restorable(void **)
{
    int port = start_linked_release("-i 1 --hang-timeout 1s --drain-timeout 500ms --kill-timeout 500ms");
    pid_t old_pid = wait_for_serving("web", 1).pid[0];
    assert_int_equal(reload_linked_release("broken"), 1);
    http_send_get(http_connect(port), "/hang");
    wait_for_replacement("web", 0, old_pid);
    assert_serves_version(port, "v1");
}

static void overwritten_release_is_reported_and_not_resurrected(void **)
{
    int port = start_web_app("workers = 1");
    run_drover_ok("save");
    write_web_server("app", "broken");
    assert_contains(run_drover("reload web").err, "next respawn will run the rejected code");
    assert_contains(run_drover_ok("status"), "server.js was overwritten in place");
    assert_contains(run_drover("doctor --duration 500ms").out, "rejected code on disk");

    assert_int_equal(restart_primary(), 1);
    assert_string_equal(get_app_string("web", "state"), "stopped");
    write_web_server("app", "v2");
    assert_int_equal(restart_primary(), 0);
    assert_serves_version(port, "v2");
}

static void resurrect_starts_last_good_release(void **)
{
    int port = start_linked_release("-i 1");
    run_drover_ok("save");
    assert_int_equal(reload_linked_release("v2"), 0);
    assert_int_equal(reload_linked_release("broken"), 1);
    assert_int_equal(restart_primary(), 0);
    assert_serves_version(port, "v2");
    run_drover_ok("rollback web");
    assert_int_equal(restart_primary(), 0);
    assert_serves_version(port, "v1");
}

static void history_of_newer_format_is_left_unchanged(void **)
{
    write_file("home/releases/web/history.json", "{\"version\": 2}");
    assert_serves_version(start_web_app(""), "v1");
    assert_contains(run_drover("releases web").err, "newer drover");
    assert_string_equal(read_file("home/releases/web/history.json"), "{\"version\": 2}");
}

static void rollback_runs_no_hook_and_opens_no_window(void **)
{
    int port =
        start_linked_release("-i 1 --pre-deploy 'echo pre >>../hooks' --post-deploy 'echo post >>../hooks'");
    assert_int_equal(reload_linked_release("v2"), 0);
    run_drover_ok("rollback web");
    assert_serves_version(port, "v1");
    for (int i = 0; i < 3; i++) {
        pid_t pid = get_serving_pid("web", 0);
        kill(pid, SIGHUP);
        wait_for_replacement("web", 0, pid);
    }
    assert_serves_version(port, "v1");
    assert_string_equal(read_file("hooks"), "pre\npost\npre\npost\n");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(rollback_returns_to_previous_good_release),
        SYSTEM_TEST(rollback_is_refused_while_files_differ),
        SYSTEM_TEST(hung_worker_is_replaced_after_rejection_when_release_is_restorable),
        SYSTEM_TEST(overwritten_release_is_reported_and_not_resurrected),
        SYSTEM_TEST(resurrect_starts_last_good_release),
        SYSTEM_TEST(history_of_newer_format_is_left_unchanged),
        SYSTEM_TEST(rollback_runs_no_hook_and_opens_no_window),
    };
    return RUN_TESTS(tests, argc, argv);
}
