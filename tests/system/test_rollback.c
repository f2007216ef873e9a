/* Reloads to a broken release. */
#include "tests/harness/app_variants.h"

static int port;

static void write_release(const char *startup_code, const char *handler_code)
{
    write_file(
        "app.js",
        "%s\nrequire('http').createServer((request, response) => { %s; response.end(process.pid + '\\n'); })"
        ".listen(%d, '127.0.0.1');\n",
        startup_code, handler_code, port);
}

static struct pid_list run_good_release(int worker_count, const char *flags)
{
    port = reserve_port();
    write_release("", "");
    start_primary("app.js --name web -i %d %s", worker_count, flags);
    WAIT_UNTIL(http_get(port, "/").status == 200);
    return wait_for_serving("web", worker_count);
}

static const char *assert_rolled_back(const struct pid_list *old, const char *reason)
{
    struct command_result reload = run_drover("reload web");
    assert_int_equal(reload.status, 1);
    assert_contains(reload.err, reason);
    struct pid_list current = wait_for_workers("web", nullptr, old->count);
    assert_memory_equal(current.pid, old->pid, (size_t)old->count * sizeof(pid_t));
    assert_string_equal(get_app_string("web", "state"), "degraded");
    return reload.err;
}

static void check_rollback_on_startup_failure(struct test_app *app)
{
    struct pid_list old = test_app_run_ini(app, 2, "probation = 0");
    struct traffic *traffic = traffic_start(app->port, (struct load_options){ .rate = 300 });
    write_file(
        "app.ini",
        "[app web]\ncommand = sh -c 'echo broken release >&2; exit 7'\nlisten = 127.0.0.1:%d\nworkers = 2\n",
        app->port);
    assert_contains(assert_rolled_back(&old, "exited with code 7"), "broken release");
    test_app_write_ini(app, 2, "probation = 0");
    run_drover_ok("reload web");
    assert_string_equal(get_app_string("web", "state"), "online");
    assert_no_requests_lost(traffic_finish(traffic));
}

static void reload_rolls_back_without_loss_when_release_cannot_start(void **)
{
    for_each_test_app(check_rollback_on_startup_failure);
}

static void reload_rolls_back_when_canary_exits(void **)
{
    struct pid_list old = run_good_release(2, "--probation 1m");
    write_release("setTimeout(() => { throw new Error('late failure'); }, 300);", "");
    assert_contains(assert_rolled_back(&old, "exited with code 1"), "late failure");
}

static void reload_rolls_back_when_canary_never_listens(void **)
{
    port = reserve_port();
    write_release("", "");
    write_file("app.ini", "[app web]\nworkers = 1\ncommand = app.js\n");
    start_primary("app.ini");
    WAIT_UNTIL(http_get(port, "/").status == 200);
    struct pid_list old = wait_for_serving("web", 1);
    write_file("app.js", "setInterval(() => {}, 1000);\n");
    write_file("app.ini", "%sready_timeout = 500ms\n", read_file("app.ini"));
    assert_rolled_back(&old, format_text("has not listened on 127.0.0.1:%d", port));
}

static void reload_rolls_back_when_canary_hangs(void **)
{
    struct pid_list old = run_good_release(1, "--probation 1m --hang-timeout 2s");
    write_release("", "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)");
    traffic_start(port, (struct load_options){ .rate = 50, .new_connections = true });
    assert_rolled_back(&old, "hangs");
}

static void reload_rolls_back_when_canary_fails_health_url(void **)
{
    struct pid_list old = run_good_release(1, "--probation 1m --health-url /health --health-interval 50ms");
    write_release("let probes = 0;", "if (probes++ > 1) response.statusCode = 503");
    assert_rolled_back(&old, "health_url");
}

static void reload_rolls_back_when_canary_responds_5xx(void **)
{
    struct pid_list old = run_good_release(1, "--probation 1m");
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .rate = 200, .max_connections = 16 });
    write_release("", "response.statusCode = 500");
    assert_rolled_back(&old, "5xx");
    struct load_summary summary = traffic_finish(traffic);
    assert_int_equal(summary.lost_count, summary.outcome_counts[OUTCOME_BAD_STATUS]);
    assert_int_equal(count_responses_from(port, 20, old.pid[0]), 20);
}

static void reload_warns_when_canary_has_too_little_traffic(void **)
{
    run_good_release(1, "--probation 100ms");
    struct command_result reload = run_drover("reload web");
    assert_int_equal(reload.status, 0);
    assert_contains(format_text("%s%s", reload.out, reload.err), "too little traffic");
}

static void rollout_stops_when_later_batch_fails(void **)
{
    struct pid_list old = run_good_release(3, "--probation 0");
    write_release("if (process.env.NODE_APP_INSTANCE === '1') process.exit(4);", "");
    struct command_result reload = run_drover("reload web");
    assert_int_equal(reload.status, 1);
    assert_contains(reload.err, "slot 1");
    struct pid_list current = wait_for_workers("web", nullptr, 3);
    assert_true(current.pid[0] == old.pid[0] && current.pid[1] == old.pid[1] && current.pid[2] != old.pid[2]);
}

static void scale_persists_when_concurrent_reload_fails(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    test_app_run_ini(&app, 1, "probation = 5m");
    pid_t reload = start_background("drover reload web");
    pid_t canary = wait_for_serving("web", 2).pid[1];
    pid_t scale = start_background("drover scale web 2");
    wait_for_serving("web", 3);
    kill(canary, SIGKILL);
    assert_int_equal(wait_for_exit(reload).status, 1);
    assert_int_equal(wait_for_exit(scale).status, 0);
    wait_for_workers("web", nullptr, 2);
}

static void recycling_pauses_until_reload_succeeds(void **)
{
    struct pid_list old = run_good_release(1, "--probation 0 --max-requests 30");
    write_file("app.js", "throw new Error('broken');\n");
    assert_rolled_back(&old, "broken");
    assert_int_equal(count_responses_from(port, 40, old.pid[0]), 40);
    wait_for_log("kept until a reload succeeds");
    assert_int_equal(wait_for_workers("web", nullptr, 1).pid[0], old.pid[0]);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(reload_rolls_back_without_loss_when_release_cannot_start),
        SYSTEM_TEST(reload_rolls_back_when_canary_exits),
        SYSTEM_TEST(reload_rolls_back_when_canary_never_listens),
        SYSTEM_TEST(reload_rolls_back_when_canary_hangs),
        SYSTEM_TEST(reload_rolls_back_when_canary_fails_health_url),
        SYSTEM_TEST(reload_rolls_back_when_canary_responds_5xx),
        SYSTEM_TEST(reload_warns_when_canary_has_too_little_traffic),
        SYSTEM_TEST(rollout_stops_when_later_batch_fails),
        SYSTEM_TEST(scale_persists_when_concurrent_reload_fails),
        SYSTEM_TEST(recycling_pauses_until_reload_succeeds),
    };
    return RUN_TESTS(tests, argc, argv);
}
