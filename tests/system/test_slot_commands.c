/* Commands that target one worker of an app by its id. */
#include "tests/harness/harness.h"

static int start_web(int worker_count)
{
    int port = reserve_port();
    write_file("web.sh", "#!/bin/sh\n[ -e broken ] && exit 3\nexec drover-demo\n");
    run_drover_ok("start ./web.sh --runtime native --probation 0 -i %d --listen 127.0.0.1:%d", worker_count,
                  port);
    return port;
}

static struct traffic *start_traffic(int port)
{
    return traffic_start(port, (struct load_options){ .rate = 200, .new_connections = true });
}

static void restart_by_id_replaces_only_that_worker(void **)
{
    start_web(2);
    struct pid_list before = wait_for_serving("web", 2);
    run_drover_ok("restart 1");
    pid_t replacement = get_serving_pid("web", 1);
    assert_true(replacement > 0 && replacement != before.pid[1]);
    assert_int_equal(get_serving_pid("web", 0), before.pid[0]);

    write_file("broken", "yes");
    assert_int_equal(run_drover("restart 1").status, 1);
    assert_true(is_process_alive(replacement));
}

static void restart_by_id_completes_when_autorestart_is_off(void **)
{
    start_web(2);
    run_drover_ok("reload web --no-autorestart");
    write_file("broken", "yes");
    assert_contains(run_drover("restart 1").err, "slot 1 has no new worker");
}

static void restart_by_id_reloads_app_with_update_env(void **)
{
    struct traffic *traffic = start_traffic(start_web(2));
    run_shell_ok("ADDED=1 drover restart 1 --update-env");
    for (int slot = 0; slot < 2; slot++) {
        TEST_CASE("slot %d", slot);
        run_shell_ok("grep -zx ADDED=1 /proc/%d/environ", get_serving_pid("web", slot));
    }
    assert_no_requests_lost(traffic_finish(traffic));
}

static void stopped_id_stays_stopped_after_save_and_resurrect(void **)
{
    start_web(3);
    run_shell_ok("drover save && drover stop 1");
    assert_contains(run_drover_ok("status"), "unsaved");
    run_shell_ok("drover save && drover kill && drover resurrect");
    assert_int_equal(get_worker_pids("web", nullptr).count, 2);
    assert_int_equal(get_serving_pid("web", 1), 0);
    assert_not_contains(run_drover_ok("status"), "unsaved");
    run_drover_ok("start 1");
    assert_true(get_serving_pid("web", 1) > 0);
}

static void stopped_id_stays_stopped_until_started(void **)
{
    int port = start_web(3);
    struct pid_list before = wait_for_serving("web", 3);
    struct traffic *traffic = start_traffic(port);
    assert_string_equal(run_drover_ok("stop 1"), "web: id 1 stopped\n");
    assert_false(is_process_alive(before.pid[1]));
    run_drover_ok("upgrade");
    traffic_wait(traffic, 50);
    assert_string_equal(run_drover_ok("pid web"), format_text("%d\n0\n%d\n", before.pid[0], before.pid[2]));
    run_shell_ok("drover status | grep -E '^ *1 +web +online +1 +stopped$'");
    run_drover_ok("start 1");
    assert_true(get_serving_pid("web", 1) > 0);
    assert_int_equal(get_serving_pid("web", 0), before.pid[0]);
    run_drover_ok("stop 2");
    run_drover_ok("reload web");
    assert_int_equal(get_worker_pids("web", "serving").count, 3);
    assert_no_requests_lost(traffic_finish(traffic));

    /* Stopping the last worker stops the app. Starting any id then starts the app. */
    run_shell_ok("drover stop 0 2 && drover stop 1");
    assert_string_equal(get_app_string("web", "state"), "stopped");
    assert_int_equal(http_get(port, "/").error, ECONNREFUSED);
    run_drover_ok("start 1");
    assert_int_equal(http_get(port, "/").status, 200);
}

static void delete_by_id_keeps_other_workers(void **)
{
    int port = start_web(5);
    struct pid_list before = wait_for_serving("web", 5);
    struct traffic *traffic = start_traffic(port);
    run_drover_ok("delete 4");
    run_drover_ok("delete 1");
    assert_string_equal(run_drover_ok("id web"), "[ 0, 3, 2 ]\n");
    run_shell_ok("grep -zx pm_id=3 /proc/%d/environ", get_serving_pid("web", 1));
    WAIT_UNTIL(!is_process_alive(before.pid[1]));
    assert_int_equal(get_serving_pid("web", 0), before.pid[0]);
    assert_int_equal(get_serving_pid("web", 2), before.pid[2]);

    run_shell_ok("drover stop 2 && drover delete 0");
    assert_string_equal(run_drover_ok("id web"), "[ 2, 3 ]\n");
    assert_string_equal(run_drover_ok("pid 2"), "0\n");
    traffic_wait(traffic, 50);
    assert_no_requests_lost(traffic_finish(traffic));
    run_drover_ok("delete 2 3");
    assert_null(get_app_json("web"));
}

static void delete_by_id_is_rejected_when_it_would_change_a_port(void **)
{
    int port = reserve_ports(3);
    run_drover_ok("start drover-demo -i 3 --increment-var PORT --env PORT=%d", port);
    assert_contains(run_drover("delete 0").err, "would change the highest worker's PORT");
    assert_int_equal(http_get(port + 2, "/").status, 200);
    run_drover_ok("delete 2");
    assert_int_equal(get_app_number(nullptr, "count"), 2);
}

static void commands_by_id_are_rejected_when_app_is_degraded(void **)
{
    start_web(2);
    struct pid_list before = wait_for_serving("web", 2);
    write_file("broken", "yes");
    assert_int_equal(run_drover("reload web").status, 1);
    assert_contains(run_drover("restart 1").err, "web is degraded");
    assert_contains(run_drover("delete 0").err, "web is degraded");
    assert_string_equal(run_drover_ok("pid web"), format_text("%d\n%d\n", before.pid[0], before.pid[1]));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(restart_by_id_replaces_only_that_worker),
        SYSTEM_TEST(restart_by_id_completes_when_autorestart_is_off),
        SYSTEM_TEST(restart_by_id_reloads_app_with_update_env),
        SYSTEM_TEST(stopped_id_stays_stopped_after_save_and_resurrect),
        SYSTEM_TEST(stopped_id_stays_stopped_until_started),
        SYSTEM_TEST(delete_by_id_keeps_other_workers),
        SYSTEM_TEST(delete_by_id_is_rejected_when_it_would_change_a_port),
        SYSTEM_TEST(commands_by_id_are_rejected_when_app_is_degraded),
    };
    return RUN_TESTS(tests, argc, argv);
}
