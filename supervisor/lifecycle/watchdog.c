#include "supervisor/lifecycle/watchdog.h"

#include <stdio.h>

#include "supervisor/core/events.h"
#include "supervisor/core/primary.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/dispatch/balance.h"
#include "supervisor/dispatch/dispatch_observer.h"
#include "supervisor/dispatch/handoff.h"
#include "supervisor/lifecycle/canary_monitor.h"
#include "supervisor/lifecycle/stall_scan.h"
#include "supervisor/lifecycle/usage_monitor.h"
#include "supervisor/recorder/recorder.h"

constexpr msec_t FAST_TICK_MS = 100;
constexpr msec_t SLOW_TICK_MS = 1000;
/* The idle tick interval grows with the worker count: an idle primary's CPU use stays constant, and a small
 * app is still checked often. */
constexpr msec_t IDLE_TICK_PER_WORKER_MS = 60;
/* How long fast ticks continue after the last activity. */
constexpr msec_t ACTIVITY_TIMEOUT_MS = 2000;
/* Two fast ticks, so that connection counts are current again after the last migration. */
constexpr msec_t BALANCE_INTERVAL_MS = 190;
/* Slightly under a second, so that a slow tick never skips the once-per-second work. */
constexpr msec_t SECOND_MS = 900;

constexpr msec_t STALL_LOG_THRESHOLD_MS = 1000;
constexpr msec_t STALL_LOG_INTERVAL_MS = 10000;
constexpr msec_t MIN_CANARY_HANG_TIMEOUT_MS = 3000;

static ev_timer tick_timer;

void watchdog_record_activity(struct app *app)
{
    app->watchdog.active_until = clock_get_ms() + ACTIVITY_TIMEOUT_MS;
    if (tick_timer.repeat > msec_to_seconds(FAST_TICK_MS)) {
        tick_timer.repeat = msec_to_seconds(FAST_TICK_MS);
        if (ev_timer_remaining(EV_DEFAULT, &tick_timer) > tick_timer.repeat)
            ev_timer_again(EV_DEFAULT, &tick_timer);
    }
}

/* Does nothing if a ping is already outstanding. */
static void send_ping(struct worker *worker)
{
    if (worker->liveness.ping_sent_at || !worker->runtime->supports_ping)
        return;
    worker->liveness.ping_sent_at = clock_get_ms();
    worker->runtime->send_ping(worker);
}

static void record_unresponsive(struct worker *worker)
{
    if (worker->model.is_unresponsive)
        return;
    worker_apply_event(worker, MODEL_EVENT_WORKER_UNRESPONSIVE);
    worker->liveness.unresponsive_since =
        worker->liveness.ping_sent_at ? worker->liveness.ping_sent_at : clock_get_ms();
    watchdog_record_activity(worker->app);
}

static void record_progress(struct worker *worker, bool is_responsive)
{
    if (!worker->model.is_unresponsive || diagnostic_is_taking_heap_snapshot(worker))
        return;
    recorder_end_stall(worker);
    worker->liveness.unresponsive_since = is_responsive ? 0 : clock_get_ms();
    worker->liveness.is_stall_counted = worker->liveness.is_stall_logged = false;
    worker_enqueue_record(worker);
    if (is_responsive)
        worker_apply_event(worker, MODEL_EVENT_WORKER_RESPONSIVE);
}

void watchdog_record_pong(struct worker *worker)
{
    worker->liveness.ping_sent_at = 0;
    worker->liveness.pong_received_at = clock_get_ms();
    handoff_record_pong(worker);
    /* A hung worker that recovers before its replacement is ready is still replaced, but is drained
     * instead of killed. */
    record_progress(worker, true);
}

/* Returns 0 for no timeout. By default, a worker that does not listen may block indefinitely. */
static msec_t get_hang_timeout(const struct worker *worker)
{
    const struct app_config *config = worker->model.config;
    msec_t timeout = config->hang_timeout != SETTING_AUTO ? config->hang_timeout
                     : worker->listeners                  ? DEFAULT_HANG_TIMEOUT_MS
                                                          : 0;
    if (!worker->listeners || !model_is_canary(&worker->app->model, &worker->model))
        return timeout;
    /* A plain server that handles one request at a time also leaves its queue waiting during a long request,
     * and so does one that listens before it loads its app. */
    if (!worker->runtime->supports_ping)
        return timeout ?: DEFAULT_HANG_TIMEOUT_MS;
    msec_t canary_timeout = MAX(config->probation, MIN_CANARY_HANG_TIMEOUT_MS);
    return timeout ? MIN(timeout, canary_timeout) : canary_timeout;
}

static void log_stall(void *, struct worker *worker, const char *stack)
{
    recorder_set_stall_stack(worker, stack);
    event_emit(EVENT_STALL, worker->app, worker->model.slot, "(pid %d) has been %s for %g s:\n%s",
               worker->pid, worker->runtime->supports_ping ? "blocked" : "leaving its connections waiting",
               msec_to_seconds(STALL_LOG_THRESHOLD_MS), stack);
}

/* Closes one keep-alive connection, after its response, for each connection that waits. */
static void shed_for_waiting_connections(struct worker *worker)
{
    unsigned queued_count = 0;
    FOR_EACH (worker_listener, worker->listeners)
        queued_count += worker_listener_count_queued(worker_listener);
    worker->runtime->set_responses_observed(worker, true);
    worker->runtime->shed_active_connections(worker, queued_count);
}

static void check_stall(struct worker *worker, msec_t now)
{
    struct liveness *liveness = &worker->liveness;
    if (liveness->ping_sent_at && now - liveness->ping_sent_at >= STALL_THRESHOLD_MS)
        record_unresponsive(worker);
    if (!worker_is_stalled(worker) || diagnostic_is_taking_heap_snapshot(worker))
        return;
    watchdog_record_activity(worker->app);
    worker->app->slot_histories[worker->model.slot].stall_count += !liveness->is_stall_counted;
    liveness->is_stall_counted = true;
    worker_enqueue_record(worker);
    recorder_begin_stall(worker);

    msec_t stall_duration = now - liveness->unresponsive_since, timeout = get_hang_timeout(worker);
    if (stall_duration >= MIN(STALL_LOG_THRESHOLD_MS, timeout ? timeout : NEVER) &&
        !liveness->is_stall_logged && (worker->listeners || timeout) &&
        (!liveness->stall_logged_at || now - liveness->stall_logged_at >= STALL_LOG_INTERVAL_MS)) {
        liveness->is_stall_logged = true;
        liveness->stall_logged_at = now;
        diagnostic_request_start(worker, DIAGNOSTIC_STACK, 0, log_stall, nullptr);
    }
    if (!worker->runtime->supports_ping && worker_may_be_at_connection_limit(worker))
        shed_for_waiting_connections(worker);
    bool is_overdue = timeout && worker_get_stall_duration(worker) >= timeout;
    bool needs_scan = worker->listeners && (is_overdue || !worker->runtime->supports_ping);
    if ((!needs_scan || stall_scan_request(worker)) && is_overdue) {
        char details[64];
        snprintf(details, sizeof details, "it has %s for %g s",
                 worker->runtime->supports_ping ? "not responded" : "left connections waiting",
                 msec_to_seconds(timeout));
        worker_report_unhealthy(worker, STOP_REASON_HANG, details);
    }
}

/* Returns the number of workers that receive pings. */
static int check_app(struct app *app, msec_t now, bool is_new_second)
{
    struct watchdog_state *watchdog = &app->watchdog;
    int ping_count = 0;
    /* The ping interval is at least 1 ms per worker, to limit the cost for large apps. */
    bool is_ping_due = now - watchdog->ping_sent_at >= MIN(app->model.worker_count, SECOND_MS) &&
                       (now < watchdog->active_until || is_new_second ||
                        now - watchdog->ping_sent_at >= STALL_THRESHOLD_MS - 10);
    FOR_EACH (worker_model, app->model.workers) {
        struct worker *worker = worker_from_model(worker_model);
        /* The addresses that a starting worker must listen on depend on its uptime. */
        if (is_new_second && worker_model->phase == PHASE_STARTING)
            app_mark_dirty(app);
        bool is_watched =
            worker_model->phase == PHASE_READY ||
            (worker_model->phase == PHASE_DRAINING &&
             (worker->runtime->supports_ping || worker_model->replace_reason == STOP_REASON_HANG));
        if (!is_watched || worker_model->is_disconnected || worker_model->config->schedule)
            continue;
        uint64_t activity_count = worker->stats->totals.requests + worker->stats->totals.accepted;
        if (activity_count != worker->liveness.last_activity_count || app->model.rollout != ROLLOUT_NONE)
            watchdog_record_activity(app);
        worker->liveness.last_activity_count = activity_count;
        check_stall(worker, now);
        if (is_ping_due)
            send_ping(worker);
        ping_count += worker->runtime->supports_ping;
    }
    if (is_ping_due)
        watchdog->ping_sent_at = now;
    canary_check(app);
    usage_monitor_sample(app, now, is_new_second);
    if (is_ping_due && now < watchdog->active_until &&
        now - watchdog->balanced_at >= MAX(BALANCE_INTERVAL_MS, 2 * app->model.worker_count)) {
        watchdog->balanced_at = now;
        balance_connections(app);
    }
    return ping_count;
}

static void on_tick(struct ev_loop *loop, ev_timer *timer, int)
{
    static msec_t second_started_at;
    msec_t now = clock_get_ms();
    bool is_new_second = now - second_started_at >= SECOND_MS, is_active = false;
    if (is_new_second)
        second_started_at = now;
    int ping_count = 0;
    FOR_EACH (app, apps_get_first()) {
        ping_count += check_app(app, now, is_new_second);
        is_active |= now < app->watchdog.active_until;
    }
    stall_scan_advance();
    msec_t idle_interval =
        ping_count ? MIN(MAX(ping_count * IDLE_TICK_PER_WORKER_MS, STALL_THRESHOLD_MS), SLOW_TICK_MS)
                   : SLOW_TICK_MS;
    timer->repeat = msec_to_seconds(is_active ? FAST_TICK_MS : idle_interval);
    ev_timer_again(loop, timer);
}

void watchdog_resynchronize_workers(void)
{
    FOR_EACH (app, apps_get_first()) {
        FOR_EACH (model, app->model.workers) {
            struct worker *worker = worker_from_model(model);
            if (model->phase > PHASE_DRAINING || model->phase == PHASE_STARTING || model->is_disconnected)
                continue;
            send_ping(worker);
            if (worker->liveness.ping_sent_at)
                worker->liveness.ping_sent_at -= HANDOFF_RESPONSE_TIMEOUT_MS;
        }
    }
}

void watchdog_start(void)
{
    static const struct dispatch_observer observer = {
        .on_activity = watchdog_record_activity,
        .on_ping_needed = send_ping,
        .on_unresponsive = record_unresponsive,
        .on_progress = record_progress,
    };
    dispatch_observer = &observer;
    ev_timer_init(&tick_timer, on_tick, 0, msec_to_seconds(FAST_TICK_MS));
    /* Runs after the IPC channels are read. Otherwise a primary that was delayed would find every ping
     * outstanding. */
    ev_set_priority(&tick_timer, EV_MINPRI);
    ev_timer_again(EV_DEFAULT, &tick_timer);
}
