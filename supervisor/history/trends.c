#include "supervisor/history/trends.h"

#include <math.h>

#include "supervisor/client/format.h"
#include "supervisor/history/query.h"

/* Caches fill and code is compiled during this time after a start. */
constexpr msec_t WARM_UP_MS = 5 * HISTORY_MINUTE_MS;
constexpr msec_t MIN_LEAK_RANGE_MS = 30 * HISTORY_MINUTE_MS;
constexpr size_t SEGMENT_COUNT = 6;
constexpr double MIN_LEAK_BYTES = 16 << 20;
constexpr double MIN_LEAK_FRACTION = 0.1;

/* Old and new workers overlap around a release. */
constexpr msec_t ROLLOUT_MARGIN_MS = HISTORY_MINUTE_MS;
constexpr msec_t COMPARED_RANGE_MS = HISTORY_DAY_MS;
constexpr msec_t MAX_RELEASE_AGE_MS = 7 * HISTORY_DAY_MS;
constexpr double MIN_REQUEST_COUNT = 200;
constexpr double REGRESSION_RATIO = 2;
constexpr double MIN_LATENCY_INCREASE_US = 5000;
constexpr double MIN_ERROR_RATIO_INCREASE = 0.01;
constexpr double MIN_ERROR_COUNT = 10;
constexpr double MIN_CPU_PERCENT = 5;
constexpr double MIN_MEMORY_INCREASE_BYTES = 64 << 20;

/* `worker` may be nullptr. */
static void add_finding(json_t *findings, const struct trend_target *target, const json_t *worker,
                        const char *condition, const char *summary, const struct buffer *evidence,
                        const char *remedy)
{
    json_array_append_new(findings, json_pack("{ss sO sO? sO? ss ss ss sn}", "condition", condition, "app",
                                              json_object_get(target->app, "name"), "slot",
                                              json_object_get(worker, "slot"), "pid",
                                              json_object_get(worker, "pid"), "summary", summary, "evidence",
                                              buffer_get_text(evidence), "remedy", remedy, "stack"));
}

/* Returns the lowest value in `values` from index `start` up to `end`, or INFINITY if all are null. */
static double find_minimum(const json_t *values, size_t start, size_t end)
{
    double minimum = INFINITY;
    for (size_t i = start; i < end; i++)
        if (json_is_number(json_array_get(values, i)))
            minimum = MIN(minimum, json_number_value(json_array_get(values, i)));
    return minimum;
}

/* The minimums of equal segments ignore garbage and peaks of load. Each must exceed the one before, and the
 * second half must grow at least half as fast as the first, which a cache that levels off does not. */
static bool is_leaking(const json_t *values, double *first_bytes, double *last_bytes)
{
    double minimums[SEGMENT_COUNT];
    size_t count = json_array_size(values);
    for (size_t i = 0; i < SEGMENT_COUNT; i++) {
        minimums[i] = find_minimum(values, count * i / SEGMENT_COUNT, count * (i + 1) / SEGMENT_COUNT);
        if (isinf(minimums[i]) || (i > 0 && minimums[i] <= minimums[i - 1]))
            return false;
    }
    *first_bytes = minimums[0];
    *last_bytes = minimums[SEGMENT_COUNT - 1];
    return *last_bytes - *first_bytes >= MAX(MIN_LEAK_BYTES, MIN_LEAK_FRACTION * *first_bytes) &&
           2 * (*last_bytes - minimums[SEGMENT_COUNT / 2]) >= minimums[SEGMENT_COUNT / 2 - 1] - *first_bytes;
}

static int detect_slow_leak(struct history_store *store, const struct trend_target *target,
                            const json_t *worker, json_t *findings, struct error *err)
{
    struct history_filter filter = { .app = json_get_string(target->app, "name"),
                                     .since_ms = json_get_integer(worker, "started") + WARM_UP_MS,
                                     .until_ms = target->now_ms };
    if (json_get_integer(worker, "pid") == 0 || filter.until_ms - filter.since_ms < MIN_LEAK_RANGE_MS)
        return 0;
    AUTO_JSON json_t *series = nullptr;
    if (history_query_series(store, &filter, (int)json_get_integer(worker, "slot"), 0, &series, err) < 0)
        return -err->code;
    const json_t *times = json_object_get(series, "time");
    msec_t range_ms = json_integer_value(json_array_get(times, json_array_size(times) - 1)) -
                      json_integer_value(json_array_get(times, 0));
    double first_bytes, last_bytes;
    if (range_ms < MIN_LEAK_RANGE_MS ||
        !is_leaking(json_object_get(series, "rss_bytes"), &first_bytes, &last_bytes))
        return 0;
    double hours = (double)range_ms / HISTORY_HOUR_MS * (SEGMENT_COUNT - 1) / SEGMENT_COUNT;
    AUTO_BUFFER struct buffer evidence = {};
    buffer_printf(&evidence, "Its lowest RSS rose steadily from %s to %s in %s, by %s an hour.",
                  format_bytes((int64_t)first_bytes).text, format_bytes((int64_t)last_bytes).text,
                  format_duration(range_ms).text,
                  format_bytes((int64_t)((last_bytes - first_bytes) / hours)).text);
    add_finding(findings, target, worker, "slow_leak", "a slow memory leak", &evidence,
                "For a Node app, compare two snapshots from `drover heap`. Until the leak is fixed, "
                "max_memory replaces the worker in time.");
    return 0;
}

static bool has_regressed(double before, double after, double min_increase)
{
    return after >= REGRESSION_RATIO * before && after - before >= min_increase;
}

static void compare_requests(const json_t *before, const json_t *after, struct buffer *evidence)
{
    const json_t *summaries[] = { before, after };
    double latency_us[2], error_ratio[2], request_rate[2], cpu_us[2];
    for (size_t i = 0; i < countof(summaries); i++) {
        double request_count = get_number_member(summaries[i], "requests");
        if (request_count < MIN_REQUEST_COUNT)
            return;
        latency_us[i] = get_number_member(summaries[i], "p95_us");
        error_ratio[i] = get_number_member(summaries[i], "errors") / request_count;
        request_rate[i] = get_number_member(summaries[i], "request_rate");
        cpu_us[i] = get_number_member(summaries[i], "cpu_percent") * 1e4 / request_rate[i];
    }
    if (has_regressed(error_ratio[0], error_ratio[1], MIN_ERROR_RATIO_INCREASE) &&
        get_number_member(after, "errors") >= MIN_ERROR_COUNT)
        buffer_printf(evidence, " 5xx responses rose from %.1f%% to %.1f%%.", 100 * error_ratio[0],
                      100 * error_ratio[1]);
    /* More traffic explains a higher latency, and less traffic a higher share of background work. */
    if (request_rate[1] < REGRESSION_RATIO * request_rate[0] &&
        has_regressed(latency_us[0], latency_us[1], MIN_LATENCY_INCREASE_US))
        buffer_printf(evidence, " The p95 latency rose from %s to %s.",
                      format_latency((int64_t)latency_us[0]).text,
                      format_latency((int64_t)latency_us[1]).text);
    if (request_rate[0] < REGRESSION_RATIO * request_rate[1] && has_regressed(cpu_us[0], cpu_us[1], 0) &&
        get_number_member(after, "cpu_percent") >= MIN_CPU_PERCENT)
        buffer_printf(evidence, " CPU time per request rose from %s to %s.",
                      format_latency((int64_t)cpu_us[0]).text, format_latency((int64_t)cpu_us[1]).text);
}

/* Compares the lowest RSS after the release with the highest before it. Slot 0 does not depend on scaling. */
static int compare_memory(struct history_store *store, const struct history_filter ranges[2],
                          struct buffer *evidence, struct error *err)
{
    AUTO_JSON json_t *before = nullptr;
    AUTO_JSON json_t *after = nullptr;
    if (history_query_summary(store, &ranges[0], 0, &before, err) < 0 ||
        history_query_series(store, &ranges[1], 0, 0, &after, err) < 0)
        return -err->code;
    const json_t *values = json_object_get(after, "rss_bytes");
    double before_bytes = get_number_member(before, "rss_bytes"),
           after_bytes = find_minimum(values, json_array_size(values) / 2, json_array_size(values));
    if (before_bytes > 0 && !isinf(after_bytes) &&
        has_regressed(before_bytes, after_bytes, MIN_MEMORY_INCREASE_BYTES))
        buffer_printf(evidence, " A worker's RSS rose from %s to %s.",
                      format_bytes((int64_t)before_bytes).text, format_bytes((int64_t)after_bytes).text);
    return 0;
}

static int detect_regression(struct history_store *store, const struct trend_target *target, json_t *findings,
                             struct error *err)
{
    msec_t age_ms = target->now_ms - target->release_time_ms;
    if (!target->release_id || age_ms <= ROLLOUT_MARGIN_MS || age_ms > MAX_RELEASE_AGE_MS)
        return 0;
    const char *app = json_get_string(target->app, "name");
    const struct history_filter ranges[] = {
        { app,
          MAX(target->previous_release_time_ms + ROLLOUT_MARGIN_MS,
              target->release_time_ms - COMPARED_RANGE_MS),
          target->release_time_ms },
        { app, MAX(target->release_time_ms + ROLLOUT_MARGIN_MS, target->now_ms - COMPARED_RANGE_MS),
          target->now_ms },
    };
    AUTO_JSON json_t *before = nullptr;
    AUTO_JSON json_t *after = nullptr;
    AUTO_BUFFER struct buffer evidence = {};
    buffer_printf(&evidence, "Release %lld began %s ago.", (long long)target->release_id,
                  format_duration(age_ms).text);
    size_t introduction_length = evidence.length;
    if (history_query_summary(store, &ranges[0], HISTORY_ALL_SLOTS, &before, err) < 0 ||
        history_query_summary(store, &ranges[1], HISTORY_ALL_SLOTS, &after, err) < 0)
        return -err->code;
    compare_requests(before, after, &evidence);
    if (compare_memory(store, ranges, &evidence, err) < 0)
        return -err->code;
    if (evidence.length > introduction_length)
        add_finding(findings, target, nullptr, "regression", "a regression since the last release", &evidence,
                    "Compare the two releases, or return to the previous one with `drover rollback`.");
    return 0;
}

int trends_diagnose(struct history_store *store, const struct trend_target *target, json_t *findings,
                    struct error *err)
{
    size_t i;
    const json_t *worker;
    json_array_foreach (json_object_get(target->app, "workers"), i, worker)
        if (detect_slow_leak(store, target, worker, findings, err) < 0)
            return -err->code;
    return detect_regression(store, target, findings, err);
}
