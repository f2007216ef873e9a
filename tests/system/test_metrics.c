/* The built-in metrics, across crashes, reloads, scaling and upgrades. */
#include <math.h>

#include "tests/harness/harness.h"

static int start_web(const char *program, int worker_count, const char *flags)
{
    int port = reserve_port();
    start_primary("%s --name web --workers %d --listen 127.0.0.1:%d --probation 0 %s", program, worker_count,
                  port, flags);
    wait_for_serving("web", worker_count);
    return port;
}

static void send_requests(int port, int count)
{
    for (int i = 0; i < count; i++)
        assert_int_equal(http_get(port, "/").status, 200);
}

static void assert_no_counter_decreased(const char *before, const char *after)
{
    for (const char *line = before, *end; (end = strchr(line, '\n')); line = end + 1) {
        const char *value = memrchr(line, ' ', (size_t)(end - line));
        const char *series = format_text("\n%.*s ", (int)(value - line), line),
                   *found = strstr(after, series);
        if (*line == '#' ||
            !(strstr(series, "_total") || strstr(series, "_bucket") || strstr(series, "_sum")))
            continue;
        /* A stopped app has no listener. */
        if (!found ? !strstr(series, "address=")
                   : strtod(found + strlen(series), nullptr) < strtod(value, nullptr))
            FAIL("%.*s decreased or is missing in:\n%s", (int)(end - line), line, after);
    }
}

static void assert_metrics_cover_every_worker(const char *program)
{
    int port = start_web(program, 2, "");
    send_requests(port, 40);
    assert_int_equal(http_get(port, "/slow?ms=60").status, 200);
    struct connection *open_connection = http_connect(port);
    assert_int_equal(http_request(open_connection, "/").status, 200);
    WAIT_UNTIL(get_metric("drover_requests_total{app=\"web\"}") == 42 &&
               get_metric("drover_connections") == 1 &&
               get_metric("drover_request_duration_seconds_count") == 42);
    WAIT_UNTIL(get_metric("drover_loop_lag_seconds_count") > 0);

    const char *text = run_drover_ok("metrics");
    assert_true(parse_metric(text, "drover_responses_total{code=\"2xx\"}") == 42);
    assert_true(parse_metric(text, "drover_connections_total") == 42);
    assert_true(parse_metric(text, "drover_request_duration_seconds_bucket{le=\"0.05\"}") < 42);
    assert_true(parse_metric(text, "drover_request_duration_seconds_bucket{le=\"+Inf\"}") == 42);
    assert_true(parse_metric(text, "drover_request_duration_seconds_sum") > 0.05);
    assert_true(
        parse_metric(text,
                     format_text("drover_accept_queue_max_connections{address=\"127.0.0.1:%d\"}", port)) > 0);
    static const char *const per_slot_metrics[] = { "requests_total", "cpu_seconds_total",
                                                    "resident_memory_bytes", "open_fds",
                                                    "loop_busy_seconds_total" };
    for (size_t i = 0; i < 2 * countof(per_slot_metrics); i++) {
        TEST_CASE("%s, slot %zu", per_slot_metrics[i / 2], i % 2);
        WAIT_UNTIL(get_metric("drover_%s{slot=\"%zu\"}", per_slot_metrics[i / 2], i % 2) > 0);
    }
}

static void metrics_cover_every_native_worker(void **)
{
    assert_metrics_cover_every_worker(get_build_path("drover-demo"));
}

static void metrics_cover_every_node_worker(void **)
{
    assert_metrics_cover_every_worker(get_fixture_path("server.js"));
}

static void plain_worker_exports_only_process_metrics(void **)
{
    start_primary("'sleep 600' --name web --min-uptime 10ms");
    wait_for_serving("web", 1);
    assert_true(get_metric("drover_resident_memory_bytes{slot=\"0\"}") > 0);
    assert_true(get_metric("drover_restarts_total") == 0);
    assert_true(isnan(get_metric("drover_requests_total")));
}

static void counters_never_decrease_across_app_changes(void **)
{
    static const char *const changes[] = { "sendSignal KILL web", "reload web",  "scale web 1", "upgrade",
                                           "reset web",           "restart web", "scale web 3" };
    int port = start_web(get_build_path("drover-demo"), 3, "");
    for (size_t i = 0; i < countof(changes); i++) {
        TEST_CASE("drover %s", changes[i]);
        send_requests(port, 30);
        WAIT_UNTIL(get_metric("drover_requests_total") == 30 * (i + 1));
        const char *before = run_drover_ok("metrics");
        run_drover_ok("%s", changes[i]);
        WAIT_UNTIL(get_metric("drover_restarts_total{cause=\"crash\"}") == 3);
        const char *after = run_drover_ok("metrics");
        assert_no_counter_decreased(before, after);
        assert_int_equal(parse_metric(after, "drover_requests_total"), 30 * (i + 1));
    }
    assert_true(get_metric("drover_restarts_total{cause=\"reload\"}") == 3);
    assert_true(get_metric("drover_restarts_total{cause=\"restart\"}") == 1);
    const char *running = run_drover_ok("metrics");
    run_drover_ok("stop web");
    assert_no_counter_decreased(running, run_drover_ok("metrics"));
    assert_true(isnan(get_metric("drover_resident_memory_bytes")));
}

static void app_counter_is_one_total_across_reload(void **)
{
    int port = start_web(get_build_path("drover-demo"), 4, "--dispatch round-robin");
    struct traffic *traffic = traffic_start(
        port, (struct load_options){ .path = "/order?euros=5", .rate = 500, .new_connections = true });
    double latest;
    WAIT_UNTIL((latest = get_metric("demo_orders_total{app=\"web\"}")) >= 20);
    pid_t reload = start_background("drover reload web");
    do {
        double total = get_metric("demo_orders_total");
        assert_true(total >= latest);
        latest = total;
    } while (is_process_alive(reload));
    assert_int_equal(wait_for_exit(reload).status, 0);
    struct load_summary summary = traffic_finish(traffic);
    assert_no_requests_lost(summary);
    WAIT_UNTIL(get_metric("demo_orders_total") == summary.sent_count &&
               get_metric("demo_last_order_euros") == 4 * 5);

    kill(get_serving_pid("web", 0), SIGSTOP);
    assert_true(get_metric("demo_orders_total") == summary.sent_count);
    run_drover_ok("sendSignal KILL web");
    WAIT_UNTIL(isnan(get_metric("demo_last_order_euros")));
    assert_true(get_metric("demo_orders_total") == summary.sent_count);
}

static void respawns_add_no_series(void **)
{
    constexpr int WORKER_COUNT = 25;
    start_primary("'sleep 600' --name web --workers %d --min-uptime 1ms --probation 0", WORKER_COUNT);
    wait_for_serving("web", WORKER_COUNT);
    const char *first = run_drover_ok("metrics"), *latest = first;
    while (parse_metric(latest, "drover_restarts_total") < 1000) {
        run_drover_ok("restart web");
        const char *before = latest;
        latest = run_drover_ok("metrics");
        assert_true(parse_metric(latest, "drover_restarts_total") >
                    parse_metric(before, "drover_restarts_total"));
        assert_true(parse_metric(latest, "drover_cpu_seconds_total") >=
                    parse_metric(before, "drover_cpu_seconds_total"));
    }
    assert_int_equal(count_occurrences(latest, "\n"), count_occurrences(first, "\n"));
}

static void scrape_reports_frozen_worker_without_waiting(void **)
{
    int port = start_web(get_build_path("drover-demo"), 1, "--hang-timeout 0");
    send_requests(port, 3);
    WAIT_UNTIL(get_metric("drover_requests_total") == 3);
    const char *before;
    WAIT_UNTIL(parse_metric(before = run_drover_ok("metrics"), "drover_workers{state=\"serving\"}") == 1);
    kill(get_serving_pid("web", 0), SIGSTOP);
    assert_true(get_metric("drover_requests_total") == 3);
    WAIT_UNTIL(get_metric("drover_stalls_total") > parse_metric(before, "drover_stalls_total") &&
               get_metric("drover_workers{state=\"stalled\"}") == 1);
    assert_true(get_metric("drover_loop_recent_lag_seconds") >= 0.25);
}

static void metrics_page_lists_every_metric(void **)
{
    start_web(get_build_path("drover-demo"), 1, "");
    AUTO_BUFFER struct buffer manual = {};
    assert_int_equal(buffer_read_file(&manual, "docs/metrics.md", 1 << 20, &(struct error){}), 0);
    int count = 0;
    char name[100], type[20];
    for (const char *cursor = run_drover_ok("metrics"); (cursor = strstr(cursor, "# TYPE drover_"));
         cursor++, count++) {
        assert_int_equal(sscanf(cursor, "# TYPE %99s %19s", name, type), 2);
        assert_contains(manual.data, format_text("\n| `%s` | %s |", name, type));
    }
    assert_int_equal(count_occurrences(manual.data, "\n| `drover_"), count);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(metrics_cover_every_native_worker),
        SYSTEM_TEST(metrics_cover_every_node_worker),
        SYSTEM_TEST(plain_worker_exports_only_process_metrics),
        SYSTEM_TEST(counters_never_decrease_across_app_changes),
        SYSTEM_TEST(app_counter_is_one_total_across_reload),
        SYSTEM_TEST(respawns_add_no_series),
        SYSTEM_TEST(scrape_reports_frozen_worker_without_waiting),
        SYSTEM_TEST(metrics_page_lists_every_metric),
    };
    return RUN_TESTS(tests, argc, argv);
}
