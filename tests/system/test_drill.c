/* `drover drill`: scenarios, reports and argument validation. */
#include "tests/harness/harness.h"

#include "supervisor/client/format.h"

/* Short phases and a generous recovery limit, since these tests do not measure speed. */
#define QUICK_FLAGS "--calm 100ms --probation 100ms --max-recovery 20s"
#define DEMO_TARGET "drover-demo --workers 2 --listen 127.0.0.1:%d "

static const json_t *get_scenario(const json_t *report, size_t index)
{
    return json_array_get(json_object_get(report, "scenarios"), index);
}

static const char *get_first_string(const json_t *scenario, const char *key)
{
    const char *text = json_string_value(json_array_get(json_object_get(scenario, key), 0));
    return text ? text : "";
}

static void drill_passes_every_scenario_for_demo(void **)
{
    run_unprivileged();
    setenv("TMPDIR", get_temp_path(""), 1);
    const json_t *report = parse_json(run_drover_ok(
        "drill " DEMO_TARGET QUICK_FLAGS " --hang-timeout 2s --backoff 10ms --json", reserve_port()));
    assert_true(json_get_bool(report, "passed"));
    assert_int_equal(json_array_size(json_object_get(report, "scenarios")), 11);
    for (size_t i = 0; i < 11; i++) {
        TEST_CASE("scenario %zu", i);
        const json_t *scenario = get_scenario(report, i);
        assert_true(json_get_integer(scenario, "sent") > 0);
        assert_true(json_get_integer(scenario, "recovery_us") > 0);
        if (is_word_in_list(get_text_member(scenario, "name"),
                            "kill-worker kill-all crash-loop freeze bad-release"))
            assert_true(json_get_integer(scenario, "detect_us") > 0);
    }
    assert_contains(get_first_string(get_scenario(report, 6), "notes"), "this release cannot boot");
    assert_not_contains(run_shell_ok("ls"), "drover-lab");
}

static void drill_reports_other_requests_and_migrations_of_block(void **)
{
    const char *command =
        format_text("drill " DEMO_TARGET QUICK_FLAGS
                    " --scenario block --keep-alive --connections 16 --block-path '/block?ms=500'",
                    reserve_port());
    const json_t *scenario =
        get_scenario(parse_json(run_drover_ok("%s --json --html page.html", command)), 0);
    const json_t *block = json_object_get(scenario, "block");
    assert_true(json_get_integer(block, "duration_us") >= 499000);
    assert_in_range(json_get_integer(block, "sent"), 90, json_get_integer(scenario, "sent") - 1);
    assert_in_range(json_get_integer(block, "p99_us"), json_get_integer(block, "p50_us"),
                    json_get_integer(block, "max_us"));
    assert_true(json_get_integer(scenario, "migrations") > 0);
    assert_contains(read_file("page.html"), "other requests during the block");
    assert_contains(read_file("page.html"), "<th>Migrated");

    const char *table = run_drover_ok("%s", command);
    assert_contains(table, "other requests during the block");
    assert_contains(table, "migrated");
}

static void drill_counts_exactly_the_requests_that_app_drops(void **)
{
    struct command_result drill =
        run_drover("drill %s --cwd . --env DROP_EVERY=3 --listen %d --scenario reload " QUICK_FLAGS
                   " --json --junit drill.xml",
                   get_fixture_path("dropping.js"), reserve_port());
    assert_int_equal(drill.status, 1);
    const json_t *scenario = get_scenario(parse_json(drill.out), 0);
    assert_true(strlen(read_file("dropped")) > 0);
    assert_int_equal(json_get_integer(scenario, "lost"), strlen(read_file("dropped")));
    assert_int_equal(json_get_integer(json_object_get(scenario, "lost_by_cause"), "reset"),
                     strlen(read_file("dropped")));
    assert_contains(get_first_string(scenario, "advice"), "drops requests by itself");
    assert_contains(read_file("drill.xml"), "failures=\"1\"");
}

/* The server responds at once, and without a drain it loses the requests that are in flight at SIGTERM. */
static void drill_fails_by_default_when_requests_in_flight_are_lost(void **)
{
    write_file("server.py", "import http.server, sys\n"
                            "class Handler(http.server.BaseHTTPRequestHandler):\n"
                            "    protocol_version = 'HTTP/1.1'\n"
                            "    def do_GET(self):\n"
                            "        open('closed' if self.close_connection else 'kept_alive', 'w').close()\n"
                            "        self.wfile.write(b'HTTP/1.1 204 No Content\\r\\n\\r\\n')\n"
                            "address = ('127.0.0.1', int(sys.argv[1]))\n"
                            "http.server.ThreadingHTTPServer(address, Handler).serve_forever()\n");
    struct command_result drill = run_drover("drill 'python3 server.py %d' --workers 1 --drain-timeout 0 "
                                             "--scenario reload,reload " QUICK_FLAGS,
                                             reserve_port());
    assert_int_equal(drill.status, 1);
    assert_contains(drill.out, "Lost ");
    assert_true(file_exists("closed") && file_exists("kept_alive"));
}

static void freeze_fails_when_worker_is_never_replaced(void **)
{
    struct command_result drill =
        run_drover("drill " DEMO_TARGET QUICK_FLAGS " --hang-timeout 0 --scenario freeze", reserve_port());
    assert_int_equal(drill.status, 1);
    assert_contains(drill.out, "A frozen worker is not replaced");
}

static void drill_fails_with_advice_when_startup_exceeds_max_recovery(void **)
{
    struct command_result drill =
        run_drover("drill %s --env BOOT_MS=200 --scenario kill-worker --calm 50ms --max-recovery 100ms "
                   "--listen %d",
                   get_fixture_path("server.js"), reserve_port());
    assert_int_equal(drill.status, 1);
    assert_contains(drill.out, "the limit is 100ms");
    assert_contains(drill.out, "set spares = 1");
}

static void drill_reports_baseline_latency_for_slow_app(void **)
{
    const json_t *report =
        parse_json(run_drover_ok("drill drover-demo --listen %d --path '/slow?ms=300' --scenario "
                                 "kill-primary " QUICK_FLAGS " --json",
                                 reserve_port()));
    const json_t *scenario = get_scenario(report, 0);
    assert_true(json_get_integer(json_object_get(scenario, "p99_us"), "before") > 250000);
    /* The kill-primary scenario allows no lost requests. */
    assert_true(json_is_integer(json_object_get(scenario, "max_lost")));
    assert_int_equal(json_get_integer(scenario, "lost"), 0);
}

static void drill_rejects_invalid_target_or_flag_with_reason(void **)
{
    static const struct {
        const char *arguments, *reason;
        int status;
    } cases[] = {
        { "'sleep 100' --no-adopt", "adopt = false", 1 },
        { "'sleep 100' --min-uptime 0 --ready-timeout 200ms", "did not listen", 1 },
        { "'echo no database >&2; exit 3'", "no database", 1 },
        { "drover-demo --listen 8080 --status 418", "choose another --path", 1 },
        { "drover-demo --html missing/page.html", "No such file", 1 },
        { "two.ini", "--only: a, b", 2 },
        { "drover-demo --scenario relaod", "choose from kill-worker", 2 },
        { "drover-demo --rate 0", "--rate", 2 },
        { "drover-demo --max-recovery soon", "--max-recovery", 2 },
        { "drover-demo --header nonsense", "Name: value", 2 },
        { "drover-demo --path http://localhost/", "not a URL", 2 },
    };
    write_file("two.ini", "[app a]\ncommand = sleep 1\n[app b]\ncommand = sleep 1\n");
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("drover drill %s", cases[i].arguments);
        struct command_result drill = run_drover("drill %s", cases[i].arguments);
        assert_contains(drill.err, cases[i].reason);
        assert_int_equal(drill.status, cases[i].status);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(drill_passes_every_scenario_for_demo),
        SYSTEM_TEST(drill_reports_other_requests_and_migrations_of_block),
        SYSTEM_TEST(drill_counts_exactly_the_requests_that_app_drops),
        SYSTEM_TEST(drill_fails_by_default_when_requests_in_flight_are_lost),
        SYSTEM_TEST(freeze_fails_when_worker_is_never_replaced),
        SYSTEM_TEST(drill_fails_with_advice_when_startup_exceeds_max_recovery),
        SYSTEM_TEST(drill_reports_baseline_latency_for_slow_app),
        SYSTEM_TEST(drill_rejects_invalid_target_or_flag_with_reason),
    };
    return RUN_TESTS(tests, argc, argv);
}
