/* The health_url setting, on every runtime. */
#include "tests/harness/plain.h"

static void assert_only_unhealthy_worker_is_replaced(const struct pid_list *workers)
{
    write_file(format_text("unhealthy-%d", workers->pid[1]), "%s", "");
    WAIT_UNTIL(!is_process_alive(workers->pid[1]));
    struct pid_list after = wait_for_serving("web", workers->count);
    for (int i = 0; i < workers->count; i++) {
        TEST_CASE("slot %d", i);
        assert_int_equal(after.pid[i] == workers->pid[i], i != 1);
    }
    wait_for_log("responded with status 503");
}

static void probe_targets_individual_plain_worker(void **)
{
    static const char *const modes[] = { "", "--sticky" };
    for (size_t i = 0; i < countof(modes); i++) {
        TEST_CASE("flags \"%s\"", modes[i]);
        int port = reserve_plain_port();
        pid_t primary = start_plain_app(
            "bind listen", 3,
            format_text("--health-url http://localhost:%d/health --health-interval 20ms %s", port, modes[i]));
        struct pid_list workers = wait_for_serving("web", 3);
        assert_only_unhealthy_worker_is_replaced(&workers);
        stop_primary(primary);
    }
}

/* A worker under SIGSTOP fails its own probes. Its sibling's probes would fail only if they were misrouted
 * to it. */
static void check_probes_with_one_stopped_worker(struct test_app *app)
{
    struct pid_list workers = test_app_run(app, 2, "--health-url /log --health-interval 20ms");
    const char *prefix = "| GET /log";
    for (int slot = 0; slot < 2; slot++) {
        TEST_CASE("slot %d", slot);
        WAIT_UNTIL(strstr(get_process_output(app->primary_pid), format_text("web:%d %s", slot, prefix)));
    }
    kill(workers.pid[1], SIGSTOP);
    int before = count_occurrences(get_process_output(app->primary_pid), prefix);
    WAIT_UNTIL(count_occurrences(get_process_output(app->primary_pid), prefix) > before + 8);
    kill(workers.pid[1], SIGCONT);
    assert_not_contains(get_process_output(app->primary_pid), "health_url");
}

static void probe_targets_individual_native_or_node_worker(void **)
{
    for_each_test_app_with_shared(check_probes_with_one_stopped_worker);
}

static void worker_gets_no_traffic_until_probe_passes(void **)
{
    int port = reserve_plain_port();
    write_file("unhealthy", "%s", "");
    start_plain_app("bind listen", 1, format_text("--health-url /health --listen 127.0.0.1:%d", port));
    wait_for_workers("web", "starting", 1);
    struct connection *early = http_connect(port);
    http_send_get(early, "/");
    assert_false(http_wait_readable(early, 200));
    unlink(get_temp_path("unhealthy"));
    assert_int_equal(http_read(early).status, 200);
}

static void reload_fails_with_reason_when_probe_never_passes(void **)
{
    int port = reserve_plain_port();
    const char *section = format_text(
        "[app web]\nworkers = 1\ncommand = %s bind listen\nhealth_url = /health\nhealth_interval = 1m",
        get_fixture_path("plain_server"));
    write_file("web.ini", "%s\n", section);
    start_primary("web.ini");
    pid_t old = wait_for_serving("web", 1).pid[0];
    write_file("unhealthy", "%s", "");
    write_file("web.ini", "%s\nready_timeout = 1s\n", section);
    struct command_result reload;
    /* A slow worker may reach ready_timeout before its first probe response, so the reload is retried. */
    WAIT_UNTIL((reload = run_drover("reload web")).status != 1 ||
               strstr(reload.err, "responded with status 503"));
    assert_int_equal(reload.status, 1);
    assert_int_equal(count_responses_from(port, 5, old), 5);
}

static void probes_continue_after_upgrade(void **)
{
    reserve_plain_port();
    struct pid_list workers = run_plain_app("bind listen", 2, "--health-url /health --health-interval 20ms");
    run_drover_ok("upgrade");
    assert_only_unhealthy_worker_is_replaced(&workers);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(probe_targets_individual_plain_worker),
        SYSTEM_TEST(probe_targets_individual_native_or_node_worker),
        SYSTEM_TEST(worker_gets_no_traffic_until_probe_passes),
        SYSTEM_TEST(reload_fails_with_reason_when_probe_never_passes),
        SYSTEM_TEST(probes_continue_after_upgrade),
    };
    return RUN_TESTS(tests, argc, argv);
}
