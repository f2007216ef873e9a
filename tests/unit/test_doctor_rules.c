/* The diagnostic rules distinguish similar conditions, tested on synthetic reports. */
#include "supervisor/cli/doctor.h"
#include "tests/harness/harness.h"

constexpr int SAMPLE_COUNT = 24;
constexpr int INTERVAL_MS = 200;
constexpr int MEGABYTE = 1 << 20;

/* Returns the JSON members in which the worker in `slot` differs from an idle worker at `sample_index`. */
typedef const char *sample_generator(int slot, int sample_index);

static const char *diagnose_samples(sample_generator *generate_sample, int worker_count)
{
    struct sample_history history = {};
    for (int sample_index = 0; sample_index < SAMPLE_COUNT; sample_index++) {
        json_t *rows = json_array();
        for (int slot = 0; slot < worker_count; slot++) {
            json_t *row = json_pack("{si si ss si}", "slot", slot, "pid", 100 + slot, "state", "serving",
                                    "uptime_ms", 60000);
            assert_int_equal(
                json_object_update_new(
                    row, json_loads(format_text("{%s}", generate_sample(slot, sample_index)), 0, nullptr)),
                0);
            json_array_append_new(rows, row);
        }
        AUTO_JSON json_t *report = json_pack("{s[{ss ss ss s[{}] so}]}", "apps", "name", "web", "runtime",
                                             "node", "state", "online", "listeners", "workers", rows);
        assert_true(sample_history_add_report(&history, report, json_object_get(report, "apps"),
                                              sample_index * INTERVAL_MS));
    }
    AUTO_JSON json_t *findings = doctor_diagnose(&history);
    sample_history_deinit(&history);
    assert_non_null(findings);
    assert_in_range(json_array_size(findings), 0, 1);
    return json_array_size(findings)
               ? format_text("%s", json_get_string(json_array_get(findings, 0), "condition"))
               : "";
}

static const char *format_busy_sample(int lag_ms, int connections, int requests)
{
    return format_text("\"utilisation\": 1.0, \"lag_us\": %d, \"connections\": %d, \"requests\": %d",
                       lag_ms * 1000, connections, requests);
}

static const char *simulate_long_queue_of_short_requests(int, int sample_index)
{
    return format_busy_sample(500, 100, sample_index * 40);
}

static const char *simulate_one_block_among_short_requests(int, int sample_index)
{
    return format_busy_sample(sample_index == 12 ? 2000 : 5, 64, sample_index * 1000);
}

static const char *simulate_only_long_requests(int, int sample_index)
{
    return format_busy_sample(400, 10, sample_index / 2);
}

static void doctor_reports_lag_as_blocked_loop_unless_queue_explains_it(void **)
{
    assert_string_equal(diagnose_samples(simulate_long_queue_of_short_requests, 1), "saturated_loop");
    assert_string_equal(diagnose_samples(simulate_one_block_among_short_requests, 1), "blocked_loop");
    assert_string_equal(diagnose_samples(simulate_only_long_requests, 1), "blocked_loop");
}

static const char *simulate_one_blocked_and_one_serving(int slot, int sample_index)
{
    return slot ? format_text("\"requests\": %d", sample_index * 100)
                : "\"state\": \"stalled\", \"pool_wait_us\": 900000";
}

static const char *simulate_one_saturated_and_one_idle(int slot, int sample_index)
{
    return slot ? "" : format_busy_sample(5, 1, sample_index * 100);
}

static void doctor_reports_only_root_cause_when_symptoms_overlap(void **)
{
    assert_string_equal(diagnose_samples(simulate_one_blocked_and_one_serving, 2), "blocked_loop");
    assert_string_equal(diagnose_samples(simulate_one_saturated_and_one_idle, 2), "uneven_load");
}

static const char *format_rss_sample(int megabytes)
{
    return format_text("\"rss_bytes\": %d", (50 + megabytes) * MEGABYTE);
}

static const char *simulate_gc_sawtooth(int, int sample_index)
{
    return format_rss_sample(sample_index % 5 * 10);
}

static const char *simulate_warmup(int, int sample_index)
{
    return format_rss_sample(MIN(sample_index, 10) * 5);
}

static const char *simulate_leak_with_gc_sawtooth(int, int sample_index)
{
    return format_rss_sample(sample_index % 3 * 10 + sample_index);
}

static void doctor_reports_memory_growth_only_when_sustained(void **)
{
    assert_string_equal(diagnose_samples(simulate_gc_sawtooth, 1), "");
    assert_string_equal(diagnose_samples(simulate_warmup, 1), "");
    assert_string_equal(diagnose_samples(simulate_leak_with_gc_sawtooth, 1), "memory_growth");
}

static const char *simulate_slow_startup(int, int sample_index)
{
    return format_text("\"uptime_ms\": %d, \"lag_us\": %d", sample_index * INTERVAL_MS,
                       sample_index < 4 ? 700000 : 1000);
}

static const char *simulate_light_traffic(int slot, int sample_index)
{
    return format_text("\"requests\": %d", slot ? 0 : sample_index);
}

static void doctor_reports_nothing_for_startup_or_light_traffic(void **)
{
    assert_string_equal(diagnose_samples(simulate_slow_startup, 1), "");
    assert_string_equal(diagnose_samples(simulate_light_traffic, 4), "");
}

static const char *simulate_full_pool_past_warmup(int, int sample_index)
{
    return format_text("\"uptime_ms\": %d, \"pool_wait_us\": 900000", sample_index * 75);
}

static const char *simulate_full_pool_during_warmup(int, int sample_index)
{
    return format_text("\"uptime_ms\": %d, \"pool_wait_us\": 900000", sample_index * 20);
}

static void doctor_ignores_pool_wait_during_warmup(void **)
{
    assert_string_equal(diagnose_samples(simulate_full_pool_past_warmup, 1), "saturated_pool");
    assert_string_equal(diagnose_samples(simulate_full_pool_during_warmup, 1), "");
}

static const char *format_light_load_sample(int slot, int sample_index, int connections)
{
    return slot ? ""
                : format_text("\"utilisation\": 0.1, \"connections\": %d, \"requests\": %d", connections,
                              sample_index * 100);
}

static const char *simulate_one_connection(int slot, int sample_index)
{
    return format_light_load_sample(slot, sample_index, 1);
}

static const char *simulate_eight_connections_to_one_worker(int slot, int sample_index)
{
    return format_light_load_sample(slot, sample_index, 8);
}

static void doctor_reports_no_uneven_load_for_one_connection(void **)
{
    assert_string_equal(diagnose_samples(simulate_one_connection, 4), "");
    assert_string_equal(diagnose_samples(simulate_eight_connections_to_one_worker, 4), "uneven_load");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(doctor_reports_lag_as_blocked_loop_unless_queue_explains_it),
        cmocka_unit_test(doctor_reports_only_root_cause_when_symptoms_overlap),
        cmocka_unit_test(doctor_reports_memory_growth_only_when_sustained),
        cmocka_unit_test(doctor_reports_nothing_for_startup_or_light_traffic),
        cmocka_unit_test(doctor_ignores_pool_wait_during_warmup),
        cmocka_unit_test(doctor_reports_no_uneven_load_for_one_connection),
    };
    return RUN_TESTS(tests, argc, argv);
}
