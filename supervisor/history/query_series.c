/* Queries of samples: selects a resolution, and derives rates and percentiles from the stored counters. */
#include "common/stats.h"
#include "supervisor/history/query.h"
#include "supervisor/history/statement.h"

constexpr int DEFAULT_POINT_COUNT = 360;
/* A summary omits the steps at its ends, which are then a small part of it. */
constexpr int SUMMARY_STEP_COUNT = 48;

#define DECLARE_COLUMN(name) COLUMN_##name,
enum { COLUMN_time, COLUMN_interval_count, SAMPLE_COLUMNS(DECLARE_COLUMN, DECLARE_COLUMN, DECLARE_COLUMN) };

static const struct output {
    const char *key;
    int column;
    double rate_scale; /* nonzero: the column per second, times this */
    double quantile;   /* nonzero: a quantile of the histogram that starts at the column */
} outputs[] = {
    { "time", COLUMN_time },
    { "requests", COLUMN_requests },
    { "errors", COLUMN_errors },
    { "request_rate", COLUMN_requests, .rate_scale = 1 },
    { "error_rate", COLUMN_errors, .rate_scale = 1 },
    { "p50_us", COLUMN_b0, .quantile = 0.5 },
    { "p95_us", COLUMN_b0, .quantile = 0.95 },
    { "p99_us", COLUMN_b0, .quantile = 0.99 },
    { "cpu_percent", COLUMN_cpu_us, .rate_scale = 100 / 1e6 },
    { "lag_us", COLUMN_lag_us },
    { "rss_bytes", COLUMN_rss_bytes },
    { "heap_bytes", COLUMN_heap_bytes },
    { "connections", COLUMN_connections },
};

/* Interpolates linearly within a bucket. The last bucket has no upper bound, and gives its lower one. */
static json_t *estimate_quantile(sqlite3_stmt *row, double quantile)
{
    static const double bounds[HISTOGRAM_BUCKETS] = { 0, HISTOGRAM_BOUNDS_US };
    double counts[HISTOGRAM_BUCKETS], total = 0;
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++)
        total += counts[i] = sqlite3_column_double(row, COLUMN_b0 + i);
    if (total <= 0)
        return json_null();
    double rank = quantile * total;
    for (int i = 0; i < HISTOGRAM_BUCKETS - 1; rank -= counts[i++])
        if (rank <= counts[i])
            return json_integer((json_int_t)(bounds[i] + (bounds[i + 1] - bounds[i]) * rank / counts[i]));
    return json_integer((json_int_t)bounds[HISTOGRAM_BUCKETS - 1]);
}

static json_t *compute_output(const struct output *output, sqlite3_stmt *row)
{
    if (output->quantile > 0)
        return estimate_quantile(row, output->quantile);
    if (sqlite3_column_type(row, output->column) == SQLITE_NULL)
        return json_null();
    if (output->rate_scale == 0)
        return json_integer(sqlite3_column_int64(row, output->column));
    double seconds =
        MAX(sqlite3_column_double(row, COLUMN_interval_count), 1) * msec_to_seconds(history_tiers[0].step_ms);
    return json_real(sqlite3_column_double(row, output->column) * output->rate_scale / seconds);
}

static int64_t divide_rounding_up(int64_t dividend, int64_t divisor)
{
    return dividend / divisor + (dividend % divisor > 0);
}

/* Returns the coarsest tier that resolves `step_ms`, or a coarser one if that tier has lost the samples at
 * :since to its retention or to the size limit. */
static int select_tier(struct history_store *store, json_t *parameters, msec_t step_ms, struct error *err)
{
    int tier = HISTORY_TIER_COUNT - 1;
    /* A slightly coarser tier is preferred, since it has far fewer rows to read. */
    while (tier > 0 && history_tiers[tier].step_ms > step_ms + step_ms / 4)
        tier--;
    for (; tier < (int)HISTORY_TIER_COUNT - 1; tier++) {
        int64_t has_lost_samples;
        json_object_set_new(parameters, "tier", json_integer(history_tiers[tier].step_ms));
        json_object_set_new(parameters, "coarser", json_integer(history_tiers[tier + 1].step_ms));
        if (statement_get_integer(
                store,
                "SELECT 1 FROM samples WHERE series = :series AND step = :coarser AND time >"
                " :since - :coarser AND time <= min(:until, coalesce((SELECT min(time) FROM"
                " samples WHERE series = :series AND step = :tier) - :coarser, :until))",
                parameters, &has_lost_samples, err) < 0)
            return -err->code;
        if (!has_lost_samples)
            break;
    }
    return tier;
}

static json_t *build_parameters(const struct history_filter *filter, int slot)
{
    return json_pack("{so si sI sI}", "app", json_from_text(filter->app), "slot", slot, "since",
                     (json_int_t)MAX(filter->since_ms, 0), "until", (json_int_t)(filter->until_ms ?: NEVER));
}

/* Adds :series and :tier to `parameters`, and returns the tier's index. */
static int select_rows(struct history_store *store, json_t *parameters, msec_t step_ms, struct error *err)
{
    int64_t series_id;
    if (statement_get_integer(store, "SELECT id FROM series WHERE app = :app AND slot = :slot", parameters,
                              &series_id, err) < 0)
        return -err->code;
    json_object_set_new(parameters, "series", json_integer(series_id));
    int tier = select_tier(store, parameters, step_ms, err);
    if (tier >= 0)
        json_object_set_new(parameters, "tier", json_integer(history_tiers[tier].step_ms));
    return tier;
}

static int read_points(struct history_store *store, const json_t *parameters, json_t *series,
                       struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *statement = nullptr;
    json_t *arrays[countof(outputs)];
    for (size_t i = 0; i < countof(outputs); i++)
        if (json_object_set_new(series, outputs[i].key, arrays[i] = json_array()) < 0)
            return error_no_memory(err);
    if (statement_prepare(
            store,
            "SELECT time - time % :step, " SAMPLE_AGGREGATES " FROM samples WHERE series = :series"
            " AND step = :tier AND time >= :since - :since % :step AND time < :until GROUP BY 1",
            parameters, &statement, err) < 0)
        return -err->code;
    int result;
    while ((result = statement_step(store, statement, err)) > 0)
        for (size_t i = 0; i < countof(outputs); i++)
            if (json_array_append_new(arrays[i], compute_output(&outputs[i], statement)) < 0)
                return error_no_memory(err);
    return result;
}

int history_query_series(struct history_store *store, const struct history_filter *filter, int slot,
                         msec_t step_ms, json_t **result, struct error *err)
{
    msec_t max_range_ms = history_tiers[HISTORY_TIER_COUNT - 1].retention_ms;
    int64_t since_ms = MAX(filter->since_ms, 0);
    int64_t end_ms = filter->until_ms > 0 ? filter->until_ms : clock_get_usec(CLOCK_REALTIME) / 1000;
    msec_t range_ms = MIN(end_ms - since_ms, max_range_ms);
    step_ms = step_ms > 0 ? MAX(MIN(step_ms, max_range_ms), range_ms / HISTORY_MAX_POINTS)
                          : range_ms / DEFAULT_POINT_COUNT;

    AUTO_JSON json_t *parameters = build_parameters(filter, slot);
    int tier = select_rows(store, parameters, step_ms, err);
    if (tier < 0)
        return tier;
    msec_t tier_step_ms = history_tiers[tier].step_ms;
    /* A remainder below 1% is the delay between the caller's clock reading and this one. */
    step_ms = MAX(divide_rounding_up(step_ms - tier_step_ms / 100, tier_step_ms), 1) * tier_step_ms;
    json_object_set_new(parameters, "step", json_integer(step_ms));

    AUTO_JSON json_t *series = json_pack("{sI}", "step", (json_int_t)step_ms);
    if (read_points(store, parameters, series, err) < 0)
        return -err->code;
    *result = json_incref(series);
    return 0;
}

int history_query_summary(struct history_store *store, const struct history_filter *filter, int slot,
                          json_t **result, struct error *err)
{
    AUTO_JSON json_t *parameters = build_parameters(filter, slot);
    AUTO_JSON json_t *summary = json_object();
    AUTO_STATEMENT sqlite3_stmt *statement = nullptr;
    if (select_rows(store, parameters, (filter->until_ms - filter->since_ms) / SUMMARY_STEP_COUNT, err) < 0 ||
        statement_prepare(store,
                          "SELECT min(time), " SAMPLE_AGGREGATES " FROM samples WHERE series = :series AND"
                          " step = :tier AND time >= :since AND time <= :until - :tier",
                          parameters, &statement, err) < 0 ||
        statement_step(store, statement, err) < 0)
        return -err->code;
    for (size_t i = 0; i < countof(outputs); i++)
        if (json_object_set_new(summary, outputs[i].key, compute_output(&outputs[i], statement)) < 0)
            return error_no_memory(err);
    *result = json_incref(summary);
    return 0;
}
