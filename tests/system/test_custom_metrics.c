/* Custom metrics and `drover trigger`, with an app that sends the messages of @pm2/io itself.
 * tests/apps/test_pm2_io.c uses the real libraries. */
#include <math.h>

#include "tests/harness/harness.h"

/* It reports only once, so any later report is the preload's. */
static const char app_source[] =
    "const send = (type, data) => process.send({ type, data });\n"
    "const reply = (action_name, value) => send('axm:reply', { action_name, return: value });\n"
    "const actions = {\n"
    "  echo: (params) => setImmediate(reply, 'echo', { params }),\n"
    "  large: () => reply('large', 'x'.repeat(70000)),\n"
    "  exact: () => reply('exact', [7, 1799323297521.125, 2 ** 63, '\\0']),\n"
    "  silent() {},\n"
    "  fail() { throw new Error('expected failure'); },\n"
    "  exit: () => process.exit(0),\n"
    "  flood() {\n"
    "    send('axm:monitor', { ['n'.repeat(600)]: { value: 1 } });\n"
    "    for (let i = 0; i < 300; i++) {\n"
    "      send('axm:monitor', { [`m${i}`]: { value: i } });\n"
    "      send('axm:action', { action_name: `a${i}` });\n"
    "    }\n"
    "    setImmediate(reply, 'flood', true);\n"
    "  },\n"
    "};\n"
    "process.on('message', (message) => actions[message.msg ?? message](message.opts));\n"
    "for (const action_name in actions) send('axm:action', { action_name, arity: 2 });\n"
    "send('axm:monitor', {\n"
    "  Queue: { value: 5, unit: 'jobs' }, Rate: { value: '1.5req/s', unit: 'req/s' },\n"
    "  Version: { value: '1.2.3' }, Commit: { value: '0x1f' }, Huge: { value: 1e19 }, Absent: null,\n"
    "  'a\"} 1\\n\\\\\\0\\ud800': { value: true },\n"
    "});\n"
    "require('node:http').createServer().listen(process.env.PORT, '127.0.0.1');\n";

static void start_app(const char *flags, int worker_count)
{
    start_primary("%s --name web --env PORT=%d %s", write_file("app.js", "%s", app_source), reserve_port(),
                  flags);
    wait_for_serving("web", worker_count);
    WAIT_UNTIL(get_metric("drover_custom_metric{name=\"Queue\"}") == 5 * worker_count);
}

static const json_t *get_first_worker_member(const char *key)
{
    const json_t *app = json_array_get(parse_json(run_drover_ok("describe web --json")), 0);
    return json_object_get(json_array_get(json_object_get(app, "workers"), 0), key);
}

static void metrics_and_actions_survive_upgrade_and_primary_crash(void **)
{
    start_app("-i 2", 2);
    const char *text = run_drover_ok("metrics");
    assert_contains(text, "drover_custom_metric{app=\"web\",slot=\"1\",name=\"Queue\",unit=\"jobs\"} 5\n");
    assert_contains(text, "name=\"Rate\",unit=\"req/s\"} 1.5\n");
    assert_contains(text, "name=\"Huge\"} 1e+19\n");
    assert_contains(text, "name=\"a\\\"} 1\\n\\\\\uFFFD\uFFFD\"} 1\n");
    assert_int_equal(count_occurrences(text, "\ndrover_custom_metric{"), 2 * 4);
    assert_string_equal(
        json_get_string(json_object_get(get_first_worker_member("custom_metrics"), "Version"), "value"),
        "1.2.3");

    run_drover_ok("upgrade");
    expect_primary_crashes();
    kill(get_primary_pid(), SIGKILL);
    WAIT_UNTIL(json_get_integer(json_object_get(get_status_json(), "primary"), "crashes") == 1);
    assert_string_equal(run_drover_ok("trigger web echo 'a \"b\"'"),
                        "web[0]: {\"params\":\"a \\\"b\\\"\"}\nweb[1]: {\"params\":\"a \\\"b\\\"\"}\n");
    assert_string_equal(run_drover_ok("trigger 1 echo"), "web[1]: {}\n");
    assert_string_equal(run_drover_ok("trigger 1 exact"),
                        "web[1]: [7,1799323297521.125,9223372036854776000,\"\\u0000\"]\n");
    assert_contains(run_drover_ok("trigger 1 exact --json"),
                    "\"reply\":[7,1799323297521.125,9.2233720368547758e18,\"\\u0000\"]");
    WAIT_UNTIL(get_metric("drover_custom_metric{name=\"Queue\"}") == 10);
    assert_string_equal(run_drover_ok("trigger web"), "echo\nlarge\nexact\nsilent\nfail\nexit\nflood\n");

    run_drover_ok("stop web");
    assert_true(isnan(get_metric("drover_custom_metric")));
    assert_contains(run_drover("trigger web echo").err, "no selected worker is running");
}

static void trigger_reports_each_failure_and_limits_hold(void **)
{
    start_app("", 1);
    pid_t worker = get_serving_pid("web", 0);
    static const char *const cases[][2] = {
        { "absent", "web[0]: the worker has no such action" },
        { "large", "its reply exceeds 64 KiB" },
        { "silent --timeout 50ms", "no reply within the timeout" },
        { "fail", "the action threw Error: expected failure" },
        { "echo $(printf %070000d 0)", "parameters exceed 64 KiB" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i][0]);
        struct command_result result = run_drover("trigger web %s", cases[i][0]);
        assert_int_equal(result.status, 1);
        assert_contains(result.err, cases[i][1]);
    }

    run_drover_ok("trigger web flood");
    assert_int_equal(json_object_size(get_first_worker_member("custom_metrics")), 256);
    assert_int_equal(json_array_size(get_first_worker_member("actions")), 128);
    wait_for_log("exceeds 512 bytes of JSON");
    wait_for_log("exceeds the limit of 128");
    assert_int_equal(get_serving_pid("web", 0), worker);
    assert_contains(run_drover("trigger web exit").err, "the worker exited before it replied");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(metrics_and_actions_survive_upgrade_and_primary_crash),
        SYSTEM_TEST(trigger_reports_each_failure_and_limits_hold),
    };
    return RUN_TESTS(tests, argc, argv);
}
