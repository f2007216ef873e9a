/* Queries of the history. Times are in epoch milliseconds. Each function sets *result to new JSON.
 *
 *   AUTO_HISTORY_STORE struct history_store store = {};
 *   AUTO_JSON json_t *series = nullptr;
 *   struct history_filter filter = { .app = "web", .since_ms = now_ms - HISTORY_DAY_MS };
 *   if (history_store_open(&store, paths.state_directory, err) < 0 ||
 *       history_query_series(&store, &filter, HISTORY_ALL_SLOTS, 0, &series, err) < 0)
 *       return -err->code;
 *
 * The primary writes events and crashes within 2 s, and samples once a minute. Its request
 * {"do": "flush_history"} responds when all that it has recorded is written. */
#pragma once

#include "supervisor/history/store.h"

constexpr int HISTORY_MAX_POINTS = 20000;

struct history_filter {
    const char *app; /* nullptr: all apps */
    int64_t since_ms;
    int64_t until_ms; /* exclusive; 0: no limit */
    int limit;        /* of the rows, of which the newest are kept; 0: no limit */
};

/* The measurements of one slot of filter->app, or of HISTORY_ALL_SLOTS, as arrays of equal length, oldest
 * first. A step without a sample has no element. An unknown value, such as a plain program's requests, is
 * null.
 *
 *   {"step": MS, "time": [the start of each step],
 *    "requests", "errors" (5xx): counts in the step; "request_rate", "error_rate": the same, per second,
 *    "p50_us", "p95_us", "p99_us": request durations, or null without requests,
 *    "cpu_percent": the mean; "lag_us", "rss_bytes", "heap_bytes", "connections": maximums}
 *
 * A `step_ms` of 0 selects a step that gives at most about 360 points. Any other is rounded up to a stored
 * resolution, and to at most HISTORY_MAX_POINTS points. filter->limit is ignored. */
[[nodiscard]] int history_query_series(struct history_store *store, const struct history_filter *filter,
                                       int slot, msec_t step_ms, json_t **result, struct error *err);

/* The same measurements as single values, over the stored steps that lie wholly within the time range, which
 * must have an end. Without a sample, all are null. */
[[nodiscard]] int history_query_summary(struct history_store *store, const struct history_filter *filter,
                                        int slot, json_t **result, struct error *err);

/* Every app that has samples, also deleted ones, by name: [{"app", "slot_count"}]. */
[[nodiscard]] int history_query_apps(struct history_store *store, json_t **result, struct error *err);

/* Oldest first: [{"seq", "time", "kind", "app", "slot", "text"}], as the primary's "events" request. */
[[nodiscard]] int history_query_events(struct history_store *store, const struct history_filter *filter,
                                       json_t **result, struct error *err);

/* Newest first: [{"app", "time", "slot", "pid", "generation", "release", "uptime_ms", "code", "signal",
 * "rss_bytes", "heap_bytes", "cause", "reason", "stack", "stderr", "count", "first_time"}]. What is unknown
 * is null. "cause" is a keyword, and "reason" a sentence. With `should_group`, only the latest of a fault's
 * repeats is returned, with their "count" and "first_time". */
[[nodiscard]] int history_query_crashes(struct history_store *store, const struct history_filter *filter,
                                        bool should_group, json_t **result, struct error *err);

/* The functions that blocked an event loop, longest total first: [{"app", "function", "count", "total_ms",
 * "max_ms", "last_time", "stack" (of the longest stall)}]. The time range has a resolution of 5 minutes. */
[[nodiscard]] int history_query_stalls(struct history_store *store, const struct history_filter *filter,
                                       json_t **result, struct error *err);

/* Newest first: [{"app", "started", "ended", "ok", "result"}]. */
[[nodiscard]] int history_query_job_runs(struct history_store *store, const struct history_filter *filter,
                                         json_t **result, struct error *err);
