/* The rules of `drover doctor` that read the history, on real workers. drover's wall clock is accelerated,
 * because the leak rule needs 35 minutes of samples. */
#include <stdlib.h>
#include <time.h>

#include "tests/harness/harness.h"

constexpr int CLOCK_SPEED = 40;
constexpr msec_t MINUTE_MS = 60 * 1000;
constexpr msec_t TREND_TIMEOUT_MS = 3 * MINUTE_MS;

static void accelerate_clock(void)
{
    run_shell_ok("cc -shared -fPIC -D_GNU_SOURCE -DCLOCK_ORIGIN=%lld -DCLOCK_SPEED=%d -o fast_clock.so %s",
                 (long long)time(nullptr), CLOCK_SPEED, get_fixture_path("preload/fast_clock.c"));
    setenv("LD_PRELOAD", get_temp_path("fast_clock.so"), 1);
    setenv("ASAN_OPTIONS", format_text("%s:verify_asan_link_order=0", getenv("ASAN_OPTIONS") ?: ""), 1);
}

/* `uptime_ms` is on the accelerated clock. */
static void wait_for_uptime(const char *app, msec_t uptime_ms)
{
    WAIT_UNTIL_WITHIN(TREND_TIMEOUT_MS, json_get_integer(get_worker_json(app, 0), "uptime_ms") >= uptime_ms);
}

/* Returns the evidence of the finding `condition`, or "" if there is no such finding. */
static const char *get_evidence(const char *app, const char *condition)
{
    const json_t *findings = parse_json(run_drover("doctor %s --duration 1s --json", app).out), *finding;
    size_t i;
    json_array_foreach (findings, i, finding) {
        assert_string_not_equal(json_get_string(finding, "condition"), "history_unavailable");
        if (strcmp(json_get_string(finding, "condition"), condition) == 0)
            return json_get_string(finding, "evidence");
    }
    return "";
}

static void doctor_reports_slow_leak_and_ignores_bounded_cache(void **)
{
    accelerate_clock();
    write_file("app/leak.js",
               "const retained = [];\n"
               "setInterval(() => {\n"
               "  if (retained.length < process.argv[2]) retained.push(Buffer.alloc(200_000, 1));\n"
               "}, 100);\n");
    write_file("app/leak.py", "import time\nretained = []\n"
                              "while True:\n    retained.append(b'x' * 100_000)\n    time.sleep(0.1)\n");
    run_drover_ok("start leak.js --cwd app --name cache -- 200");
    run_drover_ok("start leak.js --cwd app --name node -- 2000");
    run_drover_ok("start leak.py --cwd app --name python");
    wait_for_uptime("python", 40 * MINUTE_MS);
    assert_contains(get_evidence("node", "slow_leak"), "rose steadily");
    assert_contains(get_evidence("python", "slow_leak"), "rose steadily");
    assert_string_equal(get_evidence("cache", "slow_leak"), "");
}

static void doctor_reports_regression_until_rollback(void **)
{
    accelerate_clock();
    write_file("app/server.js", "const isBad = process.env.QUALITY === 'bad';\n"
                                "globalThis.retained = isBad && Buffer.alloc(200 << 20, 1);\n"
                                "let count = 0;\n"
                                "require('node:http').createServer((_, response) => {\n"
                                "  if (isBad && ++count %% 20 === 0) response.statusCode = 500;\n"
                                "  setTimeout(() => response.end(), isBad ? 150 : 30);\n"
                                "}).listen(process.env.PORT, '127.0.0.1');\n");
    int port = reserve_port();
    /* Without these two settings the canary check could reject the bad release. */
    run_drover_ok("start server.js --cwd app --name web -i 1 --probation 0 --rollback-window 0 --env PORT=%d",
                  port);
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .rate = 100, .max_connections = 64 });
    wait_for_uptime("web", 8 * MINUTE_MS);
    run_drover_ok("reload web --env QUALITY=good");
    wait_for_uptime("web", 8 * MINUTE_MS);
    assert_string_equal(get_evidence("web", "regression"), "");

    run_drover_ok("reload web --env QUALITY=bad");
    wait_for_uptime("web", 8 * MINUTE_MS);
    const char *evidence = get_evidence("web", "regression");
    assert_contains(evidence, "Release 3 began");
    assert_contains(evidence, "5xx responses rose from 0.0%");
    assert_contains(evidence, "The p95 latency rose");
    assert_contains(evidence, "RSS rose");

    run_drover_ok("rollback web");
    wait_for_uptime("web", 3 * MINUTE_MS);
    assert_string_equal(get_evidence("web", "regression"), "");
    traffic_finish(traffic);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(doctor_reports_slow_leak_and_ignores_bounded_cache),
        SYSTEM_TEST(doctor_reports_regression_until_rollback),
    };
    return RUN_TESTS(tests, argc, argv);
}
