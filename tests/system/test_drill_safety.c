/* A drill affects a live app only after confirmation, and cleans up however it exits. */
#include "tests/harness/harness.h"

#include "supervisor/lab/process_set.h"

#define DEMO_TARGET "drover-demo --workers 2 --listen 127.0.0.1:%d "

static bool is_frozen(pid_t pid)
{
    return strstr(read_file(format_text("/proc/%d/status", pid)), "\nState:\tT");
}

static void isolated_drill_does_not_affect_live_app_or_its_files(void **)
{
    int port = reserve_port();
    write_file("app.ini",
               "[drover]\nadmin = 127.0.0.1:%d\non_event = echo $DROVER_HOME >> events\n"
               "[app web]\ncommand = python3 -m http.server %d --bind 127.0.0.1\npid_file = web.pid\n"
               "error_file = web.log\nwatch = code\n"
               "[app job]\ncommand = touch ran\nschedule = 0 0 1 1 *\n",
               reserve_port(), port);
    write_file("code/main", "-");
    start_primary("app.ini");
    WAIT_UNTIL(http_get(port, "/code/main").status == 200);
    pid_t live_worker = wait_for_serving("web", 1).pid[0];

    struct command_result unconfirmed = run_drover("drill app.ini --scenario reload");
    assert_int_equal(unconfirmed.status, 1);
    assert_contains(unconfirmed.err, "real databases");
    assert_contains(unconfirmed.err, "--yes");

    run_drover_ok("drill app.ini --scenario reload --yes --path /drilled --rate 50 --calm 100ms --probation "
                  "100ms --max-recovery 20s");
    assert_int_equal(get_serving_pid("web", 0), live_worker);
    assert_not_contains(read_file("web.log"), "/drilled");
    assert_not_contains(read_file("events"), "drover-lab");
    assert_contains(run_shell_ok("cat web*.pid"), format_text("%d", live_worker));
}

static void drill_refuses_when_live_app_uses_socket_file(void **)
{
    write_file("app.js", "require('fs').rmSync('app.sock', { force: true });"
                         "require('http').createServer((q, r) => r.end()).listen('app.sock');");
    start_primary("app.js");
    WAIT_UNTIL(json_array_size(json_object_get(get_app_json(nullptr), "listeners")) == 1);
    assert_contains(run_drover("drill app.js --yes").err, "live on the socket file");
    assert_int_equal(http_get_at(get_temp_path("app.sock"), "/").status, 200);
}

/* A new worker waits before its exec while the file `gate` exists. */
static struct pid_list start_live_demo(void)
{
    write_file("gated", "#!/bin/sh\nwhile [ -e gate ]; do sleep 0.02; done\nexec drover-demo\n");
    start_primary("./gated --runtime native --name web --workers 2 --listen 127.0.0.1:%d", reserve_port());
    return wait_for_serving("web", 2);
}

static int count_alive(const struct pid_list *workers)
{
    return is_process_alive(workers->pid[0]) + is_process_alive(workers->pid[1]);
}

static void live_drill_requires_confirmation_and_never_stops_primary(void **)
{
    struct pid_list before = start_live_demo();
    assert_int_equal(run_drover("drill --live web --scenario kill-worker").status, 1);
    assert_int_equal(run_drover("drill --live web --scenario stop --yes").status, 2);
    assert_contains(run_shell("echo n | script -qec 'drover drill --live web' /dev/null").out,
                    "nothing was done");
    assert_int_equal(count_alive(&before), 2);

    run_shell_ok(
        "echo y | script -qec 'drover drill --live web --scenario kill-worker,scale --calm 100ms' /dev/null");
    assert_int_equal(count_alive(&before), 1);
    assert_int_equal(get_app_number("web", "count"), 2);
}

static bool has_frozen_worker(const struct pid_list *workers)
{
    return is_frozen(workers->pid[0]) || is_frozen(workers->pid[1]);
}

static void interrupted_live_drill_resumes_workers_and_restores_count(void **)
{
    struct pid_list workers = start_live_demo();
    const int signals[] = { SIGINT, SIGKILL };
    for (size_t i = 0; i < countof(signals); i++) {
        TEST_CASE("SIG%s", sigabbrev_np(signals[i]));
        pid_t drill = start_background("drover drill --live web --scenario freeze --calm 10ms --yes");
        WAIT_UNTIL(has_frozen_worker(&workers));
        kill(drill, signals[i]);
        assert_int_equal(wait_for_exit(drill).status, 128 + signals[i]);
        WAIT_UNTIL_WITHIN(signals[i] == SIGKILL ? DEFAULT_TIMEOUT_MS : 0, !has_frozen_worker(&workers));
        wait_for_serving("web", 2);
    }
    write_file("gate", "closed");
    pid_t drill = start_background("drover drill --live web --scenario scale --calm 10ms --yes");
    WAIT_UNTIL(get_app_number("web", "count") == 4);
    kill(drill, SIGKILL);
    WAIT_UNTIL(get_app_number("web", "count") == 2);
}

static bool has_frozen_descendant(pid_t root, struct process_set *tree)
{
    process_set_free(tree);
    process_set_add_tree(tree, root);
    for (size_t i = 0; i < tree->count; i++)
        if (is_frozen(tree->items[i].pid))
            return true;
    return false;
}

static void interrupted_drill_leaves_no_process_or_file(void **)
{
    setenv("TMPDIR", get_temp_path(""), 1);
    const int signals[] = { SIGINT, SIGKILL };
    for (size_t i = 0; i < countof(signals); i++) {
        TEST_CASE("SIG%s", sigabbrev_np(signals[i]));
        AUTO_PROCESS_SET struct process_set tree = {};
        pid_t drill =
            start_background("drover drill " DEMO_TARGET "--scenario freeze --calm 10ms", reserve_port());
        WAIT_UNTIL(has_frozen_descendant(drill, &tree));
        kill(drill, signals[i]);
        wait_for_exit(drill);
        assert_true(process_set_wait(&tree, signals[i] == SIGKILL ? DEFAULT_TIMEOUT_MS : 0));
        assert_not_contains(run_shell_ok("ls"), "drover-lab");
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(isolated_drill_does_not_affect_live_app_or_its_files),
        SYSTEM_TEST(drill_refuses_when_live_app_uses_socket_file),
        SYSTEM_TEST(live_drill_requires_confirmation_and_never_stops_primary),
        SYSTEM_TEST(interrupted_live_drill_resumes_workers_and_restores_count),
        SYSTEM_TEST(interrupted_drill_leaves_no_process_or_file),
    };
    return RUN_TESTS(tests, argc, argv);
}
