#include "supervisor/lifecycle/supervision.h"

#include "supervisor/base/clock.h"
#include "supervisor/base/log.h"
#include "supervisor/core/app_observer.h"
#include "supervisor/core/daemon_ops.h"
#include "supervisor/core/events.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/core/worker_observer.h"
#include "supervisor/dispatch/dispatch.h"
#include "supervisor/dispatch/prune.h"
#include "supervisor/health/health.h"
#include "supervisor/lifecycle/app_lifetime.h"
#include "supervisor/lifecycle/canary_monitor.h"
#include "supervisor/lifecycle/capacity.h"
#include "supervisor/lifecycle/dependencies.h"
#include "supervisor/lifecycle/deploy_hooks.h"
#include "supervisor/lifecycle/escaped_processes.h"
#include "supervisor/lifecycle/failure.h"
#include "supervisor/lifecycle/launch.h"
#include "supervisor/lifecycle/release_monitor.h"
#include "supervisor/lifecycle/startup_check.h"
#include "supervisor/lifecycle/waiters.h"
#include "supervisor/lifecycle/watchdog.h"
#include "supervisor/lifecycle/worker_process.h"
#include "supervisor/lifecycle/worker_stop.h"
#include "supervisor/model/reconcile.h"
#include "supervisor/systemd/notify.h"

/* Limits one pass, so that starting a thousand workers does not block the event loop. */
constexpr int MAX_SPAWNS_PER_PASS = 16;
constexpr msec_t QUEUE_POLL_INTERVAL_MS = 5;
constexpr msec_t DISPATCH_RETRY_MS = 50;
constexpr msec_t PRUNE_RETRY_MS = 1000;

static ev_prepare before_sleep;

bool app_allows_overlap(const struct app *app, const struct app_config *config)
{
    if (config->is_single_instance)
        return false;
    if (config->overlap != TOGGLE_AUTO)
        return config->overlap == TOGGLE_ON;
    FOR_EACH (listener, app->listeners)
        if (listener_has_fixed_address(listener))
            return true;
    return false;
}

static void update_model_inputs(struct app *app)
{
    const struct app_model *model = &app->model;
    struct model_event event = { .type = MODEL_EVENT_INPUTS_SAMPLED };
    event.inputs.allows_overlap = app_allows_overlap(app, model_get_target_generation(model).config);
    event.inputs.has_queued_connections = !model->is_running && dispatch_begin_shutdown(app);
    event.inputs.memory_headroom = model->rollout == ROLLOUT_BATCHES ? capacity_get_headroom(app) : 0;
    app_apply_event(app, &event);
    FOR_EACH (worker, model->workers)
        if (worker->phase == PHASE_STARTING && startup_needs_second_attempt(worker_from_model(worker)))
            failure_handle_misleading_probe(worker_from_model(worker));
        else if (worker->phase == PHASE_STARTING)
            app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_STARTUP_SAMPLED,
                                                        .worker = worker,
                                                        .startup_status =
                                                            startup_get_status(worker_from_model(worker)) });
}

static void record_action(struct app *app, const struct action *action, msec_t now)
{
    app_apply_event_at(app, &(struct model_event){ .type = MODEL_EVENT_ACTION_EXECUTED, .action = action },
                       now);
}

static void spawn_worker(struct app *app, const struct action *action)
{
    struct error err;
    if (launch_worker(app, action->slot, app_find_generation(app, action->generation.number), &err) < 0)
        failure_handle_spawn_error(app, action->slot, action->generation, err.text);
}

static void mark_worker_ready(struct app *app, const struct action *action, msec_t now)
{
    const struct worker_model *worker = action->worker;
    pid_t pid = worker_from_model(worker)->pid;
    /* A new worker's responses count from here on, and for a canary those of the old workers too. */
    if (app->model.rollout == ROLLOUT_CANARY)
        canary_sample_responses(app);
    else
        canary_sample_worker(worker_from_model(worker));
    record_action(app, action, now);
    watchdog_record_activity(app);
    if (worker->config->schedule)
        return;
    log_printf(LOG_INFO, "%s[%d]: (pid %d) is ready%s", app->name, worker->slot, pid,
               worker->is_spare ? ", as a spare" : "");
    if (model_is_canary(&app->model, worker))
        waiters_report_progress(app, "the canary in slot %d is ready; watching it for %g s", worker->slot,
                                msec_to_seconds(worker->config->probation));
    else if (model_is_rollout_candidate(&app->model, worker))
        waiters_report_progress(app, "slot %d runs the new release (pid %d)", worker->slot, pid);
}

static void log_handles(void *, struct worker *worker, const char *text)
{
    if (text && *text)
        log_printf(LOG_WARNING, "%s[%d]: kept alive by:\n%s", worker->app->name, worker->model.slot, text);
}

static void signal_worker(struct app *app, const struct action *action, msec_t now)
{
    struct worker *worker = worker_from_model(action->worker);
    bool is_stalled = worker->model.is_drain_stalled && app->model.is_running &&
                      now - worker->model.phase_started_at < worker->model.config->drain_timeout;
    record_action(app, action, now);
    bool is_unfinished =
        !worker->model.is_drained && !worker->model.is_disconnected && worker->is_drain_requested;
    if (is_unfinished && is_stalled) {
        log_printf(LOG_WARNING,
                   "%s[%d]: its remaining connections make no progress, and its replacement is waiting; "
                   "closing them",
                   app->name, worker->model.slot);
    } else if (is_unfinished) {
        log_printf(LOG_WARNING, "%s[%d]: not drained within %g s (drain_timeout)", app->name,
                   worker->model.slot, msec_to_seconds(worker->model.config->drain_timeout));
        diagnostic_request_start(worker, DIAGNOSTIC_HANDLES, 0, log_handles, nullptr);
    }
    worker_request_exit(worker);
}

static void kill_worker(struct app *app, const struct action *action, msec_t now)
{
    const struct worker_model *model = action->worker;
    struct worker *worker = worker_from_model(model);
    if (model->phase == PHASE_SIGNALLED)
        worker_report_kill(
            worker, "was still running %g s after its stop signal (%skill_timeout); killed it with SIGKILL",
            msec_to_seconds(worker_model_get_kill_timeout(model)),
            model->is_finishing_job ? "drain_timeout + " : "");
    else if (!worker->is_reaped)
        worker_report_kill(worker, "%s; killed it with SIGKILL",
                           model->replace_reason == STOP_REASON_HANG ? "hangs" : "cannot be drained");
    record_action(app, action, now);
    child_process_expire(&worker->stop_command);
    worker_kill(worker);
}

static void pass_canary(struct app *app, const struct action *action, msec_t now)
{
    /* The last sample may be one watchdog tick old, and a new one may change the decision. */
    canary_check(app);
    if (reconcile(&app->model, now).type != ACTION_PASS_CANARY)
        return;
    if (action->worker)
        canary_report_passed(worker_from_model(action->worker));
    record_action(app, action, now);
    update_model_inputs(app);
}

static void finish_rollout(struct app *app, const struct action *action, msec_t now)
{
    bool is_restoration = app->model.candidate.number == app->model.stable.number;
    record_action(app, action, now);
    app->supervision.should_prune_listeners = true;
    app_commit_config_source(app);
    app_notify_changed(app);
    event_emit(EVENT_RELOAD, app, NO_SLOT, is_restoration ? "restored the previous release" : "reloaded");
}

static void execute_action(struct app *app, const struct action *action, msec_t now)
{
    switch (action->type) {
    case ACTION_SPAWN:
        spawn_worker(app, action);
        break;
    case ACTION_FAIL_STARTUP:
        failure_handle_ready_timeout(worker_from_model(action->worker));
        break;
    case ACTION_MARK_READY:
        mark_worker_ready(app, action, now);
        break;
    case ACTION_SIGNAL:
        signal_worker(app, action, now);
        break;
    case ACTION_KILL:
        kill_worker(app, action, now);
        break;
    case ACTION_PASS_CANARY:
        pass_canary(app, action, now);
        break;
    case ACTION_FINISH_ROLLOUT:
        finish_rollout(app, action, now);
        break;
    default: /* ACTION_DRAIN reaches the worker in begin_drains */
        record_action(app, action, now);
    }
}

/* Returns when reconcile must be called again. */
static msec_t execute_due_actions(struct app *app, msec_t now)
{
    struct action action = {}; /* No action frees its worker. */
    for (int spawn_count = 0; spawn_count < MAX_SPAWNS_PER_PASS;) {
        action = reconcile_near(&app->model, &action, now);
        if (action.type == ACTION_WAIT)
            return action.deadline;
        execute_action(app, &action, now);
        spawn_count += action.type == ACTION_SPAWN;
        app_mark_dirty(app);
    }
    return now;
}

/* Call only after dispatch is updated, so that no connection goes to a worker that has stopped accepting.
 * When the app stops, a worker that was migrating its connections gets a second request, without migration,
 * since no worker would receive them. */
static void begin_drains(struct app *app)
{
    FOR_EACH (worker_model, app->model.workers) {
        struct worker *worker = worker_from_model(worker_model);
        if (worker_model->phase != PHASE_DRAINING ||
            (worker->is_drain_requested && (app->model.is_running || !worker->should_migrate)))
            continue;
        worker->is_drain_requested = true;
        worker->should_migrate = app->model.is_running;
        worker_enqueue_record(worker);
        health_stop_probes(worker);
        if (worker->listeners)
            worker->runtime->begin_drain(worker, worker->should_migrate);
        else
            worker_report_drained(worker);
    }
}

/* Returns when it must be called again. */
static msec_t release_unused_resources(struct app *app)
{
    const struct app_model *model = &app->model;
    bool should_prune = app->supervision.should_prune_listeners && model_is_converged(model);
    FOR_EACH (worker, model->workers)
        should_prune &= worker->phase == PHASE_READY;
    if (!model->is_running)
        dispatch_close_unused_sockets(app);
    bool has_pending_close = listeners_prune(app, should_prune);
    app->supervision.should_prune_listeners &= !should_prune || has_pending_close;
    app_prune_generations(app);
    return has_pending_close ? clock_get_ms() + PRUNE_RETRY_MS : NEVER;
}

/* Returns when to sample again the inputs whose changes cause no event. */
static msec_t get_poll_deadline(const struct app_model *model, msec_t now)
{
    if (model->has_queued_connections && model->workers)
        return now + QUEUE_POLL_INTERVAL_MS;
    FOR_EACH (worker, model->workers)
        if (worker->phase == PHASE_STARTING && worker->startup_status == STARTUP_BUSY)
            return now + STARTUP_SAMPLE_INTERVAL_MS;
    return NEVER;
}

/* Unlike MIN, evaluates each argument once. */
static void limit_deadline(msec_t *deadline, msec_t limit)
{
    *deadline = MIN(*deadline, limit);
}

static void reconcile_app(struct app *app)
{
    struct supervision_state *supervision = &app->supervision;
    msec_t now = clock_get_ms();
    supervision->is_dirty = false;
    checkpoint_mark_changed(&app->record);
    update_model_inputs(app);
    msec_t deadline = execute_due_actions(app, now);
    app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_PASS_FINISHED });
    if (dispatch_update(app))
        begin_drains(app);
    else
        limit_deadline(&deadline, now + DISPATCH_RETRY_MS);
    canary_update_monitoring(app);
    limit_deadline(&deadline, release_unused_resources(app));
    limit_deadline(&deadline, release_monitor_update(app, now));
    limit_deadline(&deadline, waiters_check_conditions(app, now));
    limit_deadline(&deadline, get_poll_deadline(&app->model, now));

    ev_timer_stop(EV_DEFAULT, &supervision->timer);
    if (deadline != NEVER) {
        ev_timer_set(&supervision->timer, msec_to_seconds(deadline - now + 1), 0);
        ev_timer_start(EV_DEFAULT, &supervision->timer);
    }
    if (supervision->is_deleting && !app->model.workers && !app->waiters)
        app_free(app);
}

static void on_before_sleep(struct ev_loop *, ev_prepare *, int)
{
    escaped_processes_scan();
    if (!apps_is_pass_requested())
        return;
    for (struct app *app = apps_get_first(), *next; app; app = next) {
        next = app->next;
        if (app->supervision.is_dirty)
            reconcile_app(app);
    }
    dependencies_update();
    deploy_hooks_update();
    FOR_EACH (app, apps_get_first())
        if (app->supervision.is_dirty)
            return;
    apps_clear_pass_request();
    service_notify_status();
    primary_check_finished();
}

void supervision_start(void)
{
    static const struct worker_observer observer = {
        .on_server_pid = worker_set_server_pid,
        .on_pong = watchdog_record_pong,
        .on_stopping = failure_handle_stopping,
        .on_disconnected = worker_handle_disconnect,
        .on_unhealthy = failure_handle_unhealthy,
    };
    worker_observer_install(&observer);
    ev_prepare_init(&before_sleep, on_before_sleep);
    ev_prepare_start(EV_DEFAULT, &before_sleep);
}
