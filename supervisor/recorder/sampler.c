#include "supervisor/recorder/sampler.h"

#include <stdio.h>

#include "supervisor/base/history_protocol.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/recorder/spool.h"
#include "supervisor/recorder/worker_recording.h"
#include "supervisor/runtime/plain/connection_scan.h"

constexpr msec_t TICK_MS = 1000;
constexpr int64_t TIME_SLICE_US = 2000;
/* A worker that used this much CPU between two readings is active. */
constexpr uint64_t ACTIVE_CPU_US = 10000;
/* Workers write their own statistics. With this bound no sum of them overflows. */
constexpr uint64_t MAX_VALUE = 1ULL << 44;

static struct {
    ev_timer timer;
    int64_t completed_interval;
    void (*on_interval)(void);
} sampler;

static void set_value(json_t *record, const char *key, uint64_t value)
{
    json_object_set_new_nocheck(record, key, json_integer((json_int_t)MIN(value, MAX_VALUE)));
}

static uint64_t get_increase(uint64_t current, uint64_t previous)
{
    return current > previous ? current - previous : 0;
}

/* Walking a process tree costs a file for each thread, so it is done only where children do the app's work.
 */
static void read_usage(const struct worker *worker, struct worker_recording *recording)
{
    struct process_usage usage;
    bool includes_children = !worker->runtime->supports_ping || worker->model.config->is_single_instance;
    if (worker->is_reaped || !(includes_children ? procfs_get_tree_usage(worker->leader_pid, &usage)
                                                 : procfs_get_usage(worker->pid, &usage)))
        return;
    recording->is_active = usage.cpu_us >= recording->usage.cpu_us + ACTIVE_CPU_US;
    recording->usage = usage;
}

/* An upper bound: the limit of the highest bucket that grew, or the sum of all lags if that is less. */
static uint64_t estimate_max_lag(const struct histogram *current, const struct histogram *previous)
{
    static const uint64_t bounds[HISTOGRAM_BUCKETS] = { HISTOGRAM_BOUNDS_US, UINT64_MAX };
    for (int i = HISTOGRAM_BUCKETS - 1; i >= 0; i--)
        if (current->counts[i] > previous->counts[i])
            return MIN(bounds[i], get_increase(current->sum_us, previous->sum_us));
    return 0;
}

static void set_baseline(struct worker_recording *recording, const struct worker_totals *totals)
{
    recording->requests = totals->requests;
    recording->errors = totals->responses[4];
    recording->duration = totals->duration;
    recording->lag = totals->lag;
    recording->cpu_us = recording->usage.cpu_us;
}

static void set_request_values(json_t *record, const struct worker_totals *totals,
                               const struct worker_recording *recording)
{
    set_value(record, "requests", get_increase(totals->requests, recording->requests));
    set_value(record, "errors", get_increase(totals->responses[4], recording->errors));
    set_value(record, "lag_us", estimate_max_lag(&totals->lag, &recording->lag));
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
        char key[16];
        uint64_t count = get_increase(totals->duration.counts[i], recording->duration.counts[i]);
        if (count > 0 && snprintf(key, sizeof key, "b%d", i) > 0)
            set_value(record, key, count);
    }
}

/* The gauges of an interval are summed over the workers, so each worker may report them only once. */
static void record_sample(const struct worker *worker, int64_t interval, bool includes_gauges)
{
    struct worker_recording *recording = worker->recording;
    struct worker_stats stats = *worker->stats;
    json_t *record =
        json_pack("{ss so sI si}", "type", "sample", "app", json_from_text(worker->app->name), "time",
                  (json_int_t)interval * HISTORY_SAMPLE_INTERVAL_MS, "slot", worker->model.slot);
    set_value(record, "cpu_us", get_increase(recording->usage.cpu_us, recording->cpu_us));
    if (worker->runtime->supports_ping)
        set_request_values(record, &stats.totals, recording);
    if (includes_gauges) {
        set_value(record, "rss_bytes", recording->usage.rss_bytes);
        set_value(record, "connections", stats.connections);
        if (stats.heap_bytes)
            set_value(record, "heap_bytes", stats.heap_bytes);
    }
    set_baseline(recording, &stats.totals);
    spool_append(record, false);
}

void sampler_record_counters(struct worker *worker)
{
    if (worker_get_recording(worker))
        record_sample(worker, get_epoch_ms() / HISTORY_SAMPLE_INTERVAL_MS, false);
}

/* Samples `worker` for the interval before `interval`, or only updates its memory reading. */
static void visit_worker(struct worker *worker, int64_t interval, bool is_sample_due)
{
    bool is_new = !worker->recording;
    struct worker_recording *recording = worker_get_recording(worker);
    if (!recording || (is_sample_due && recording->sampled_interval == interval))
        return;
    uint64_t busy_count = worker->stats->totals.requests + worker->stats->totals.accepted;
    if (is_sample_due || is_new || recording->is_active || worker->model.is_unresponsive ||
        busy_count != recording->last_busy_count)
        read_usage(worker, recording);
    recording->last_busy_count = busy_count;
    if (is_sample_due) {
        recording->sampled_interval = interval;
        record_sample(worker, interval - 1, !worker->is_reaped);
    }
}

/* Returns false if the time slice ended first. */
static bool visit_workers(int64_t interval, bool is_sample_due)
{
    int64_t deadline_us = clock_get_usec(CLOCK_MONOTONIC) + TIME_SLICE_US;
    FOR_EACH (app, apps_get_first())
        FOR_EACH (model, app->model.workers) {
            visit_worker(worker_from_model(model), interval, is_sample_due);
            if (clock_get_usec(CLOCK_MONOTONIC) > deadline_us)
                return false;
        }
    return true;
}

/* The timer expires just after each whole second. A sampling pass that exceeds its time slice continues in
 * the next loop iteration; the memory readings between passes do not. */
static void on_tick(struct ev_loop *loop, ev_timer *timer, int)
{
    int64_t now_ms = get_epoch_ms(), interval = now_ms / HISTORY_SAMPLE_INTERVAL_MS;
    bool is_sample_due = interval != sampler.completed_interval, is_complete = true;
    if (spool_is_enabled())
        is_complete =
            (!is_sample_due || connection_scan_refresh_counts()) && visit_workers(interval, is_sample_due);
    if (is_sample_due && is_complete) {
        sampler.completed_interval = interval;
        sampler.on_interval();
    }
    ev_timer_set(timer, is_sample_due && !is_complete ? 0 : msec_to_seconds(TICK_MS - now_ms % TICK_MS + 1),
                 0);
    ev_timer_start(loop, timer);
}

void sampler_start(void (*on_interval)(void))
{
    FOR_EACH (app, apps_get_first())
        FOR_EACH (model, app->model.workers) {
            struct worker *worker = worker_from_model(model);
            if (!worker_get_recording(worker))
                continue;
            read_usage(worker, worker->recording);
            set_baseline(worker->recording, &worker->stats->totals);
        }
    sampler.on_interval = on_interval;
    sampler.completed_interval = get_epoch_ms() / HISTORY_SAMPLE_INTERVAL_MS;
    ev_timer_init(&sampler.timer, on_tick, msec_to_seconds(TICK_MS), 0);
    ev_timer_start(EV_DEFAULT, &sampler.timer);
}
