/* `drover doctor` accumulates status reports in a sample history, then applies diagnostic rules to it.
 * Neither step reads a clock, a file or a socket, so recorded reports give the same findings as live ones. */
#pragma once

#include "supervisor/base/json.h"

constexpr int HISTORY_MAX_SAMPLES = 64;
constexpr int BLOCK_THRESHOLD_US = 200 * 1000;

/* A measurement's value in the first and the latest sample. */
struct sample_range {
    double first, last;
};

struct worker_history {
    struct worker_history *next;
    int slot, pid;
    int sample_count, serving_sample_count, steady_sample_count, pool_wait_sample_count;
    bool is_stalled, is_blocked; /* in the latest sample */
    struct sample_range time_ms, requests, cpu_us;
    double utilization_sum;
    double stall_ms, stalled_since_ms; /* the longest stall; the start of the current one */
    double lag_us, pool_wait_us, connections, open_fds, max_fds; /* maximums */
    double rss_bytes[HISTORY_MAX_SAMPLES];                       /* by sample */
    char *stack;                                                 /* captured while blocked, or nullptr */
};

struct app_history {
    struct app_history *next;
    json_t *first_report, *last_report;
    json_t *full_listener;
    struct worker_history *workers;
};

struct sample_history {
    int sample_count;
    struct sample_range time_ms, throttled_us;
    json_t *resources; /* from the latest report */
    double total_rss_bytes;
    struct app_history *apps;
};

/* Adds a detailed status `report`, of which only `apps` are diagnosed. Reports after the first
 * HISTORY_MAX_SAMPLES are ignored. Returns false if out of memory. */
[[nodiscard]] bool sample_history_add_report(struct sample_history *history, const json_t *report,
                                             const json_t *apps, msec_t time_ms);
void sample_history_deinit(struct sample_history *history);

/* Returns a new array of {"condition", "app", "slot", "pid", "summary", "evidence", "remedy", "stack"},
 * with null for members that do not apply. Returns nullptr if out of memory. */
json_t *doctor_diagnose(const struct sample_history *history);
