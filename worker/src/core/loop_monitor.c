/* libuv's idle-time metric costs a second epoll_wait in every iteration, so iterations are timed here. An
 * iteration's duration is also the lag: how long an event that arrived at its start had to wait. */
#include "worker/src/core/loop_monitor.h"

constexpr msec_t REPORT_INTERVAL_MS = 1000;
constexpr int64_t LAG_SAMPLE_INTERVAL_US = 10000;

static struct {
    int64_t woke_at; /* 0 while the loop sleeps */
    int64_t slept_at, sampled_at;
    uint64_t sample_lag, report_lag, report_pool_wait; /* maxima since the last sample or report */
    uv_timer_t report_timer;
    uv_work_t probe;
    int64_t probe_queued_at, probe_started_at;
    int64_t (*get_job_wait_us)(void);
} monitor;

void loop_monitor_record_wakeup(void)
{
    if (monitor.woke_at)
        return;
    /* The app's own callbacks may have run first. uv_now is the millisecond in which the loop woke. */
    int64_t latest = ((int64_t)uv_now(runtime.loop) + 1) * 1000;
    int64_t now = get_time_us();
    monitor.woke_at = MAX(MIN(now, latest), monitor.slept_at);
}

void loop_monitor_record_sleep(void)
{
    struct worker_stats *stats = runtime.stats;
    monitor.slept_at = get_time_us();
    uint64_t iteration_us = monitor.slept_at - monitor.woke_at;
    monitor.woke_at = 0;
    stats->totals.busy_us += iteration_us;
    monitor.sample_lag = MAX(monitor.sample_lag, iteration_us);
    if (monitor.slept_at - monitor.sampled_at < LAG_SAMPLE_INTERVAL_US)
        return;
    histogram_observe(&stats->totals.lag, monitor.sample_lag);
    monitor.report_lag = MAX(monitor.report_lag, monitor.sample_lag);
    stats->lag_us = MAX(stats->lag_us, monitor.sample_lag);
    monitor.sample_lag = 0;
    monitor.sampled_at = monitor.slept_at;
}

static void update_max_pool_wait(uint64_t wait_us)
{
    monitor.report_pool_wait = MAX(monitor.report_pool_wait, wait_us);
    runtime.stats->pool_wait_us = MAX(runtime.stats->pool_wait_us, wait_us);
}

void loop_monitor_record_pool_wait(int64_t wait_us)
{
    histogram_observe(&runtime.stats->totals.pool_wait, wait_us);
    update_max_pool_wait(wait_us);
}

static void on_probe_started(uv_work_t *)
{
    monitor.probe_started_at = get_time_us();
}

static void on_probe_done(uv_work_t *, int)
{
    loop_monitor_record_pool_wait(monitor.probe_started_at - monitor.probe_queued_at);
    monitor.probe_queued_at = 0;
}

/* Times an empty job in libuv's thread pool, whenever libuv has requests that may be using the pool. */
static void probe_pool(void)
{
    if (monitor.probe_queued_at) {
        update_max_pool_wait(get_time_us() - monitor.probe_queued_at);
    } else if (runtime.loop->active_reqs.count > 0) {
        monitor.probe_queued_at = get_time_us();
        uv_queue_work(runtime.loop, &monitor.probe, on_probe_started, on_probe_done);
    }
}

static void on_report_timer(uv_timer_t *)
{
    probe_pool();
    if (monitor.get_job_wait_us)
        update_max_pool_wait(monitor.get_job_wait_us());
    runtime.stats->lag_us = monitor.report_lag;
    runtime.stats->pool_wait_us = monitor.report_pool_wait;
    monitor.report_lag = monitor.report_pool_wait = 0;
}

void loop_monitor_start(void)
{
    monitor.woke_at = get_time_us();
    loop_start_timer(&monitor.report_timer, on_report_timer, REPORT_INTERVAL_MS, REPORT_INTERVAL_MS);
}

void loop_monitor_set_job_wait_callback(int64_t (*callback)(void))
{
    monitor.get_job_wait_us = callback;
}
