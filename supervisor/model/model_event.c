#include "supervisor/model/model_event.h"

#include "supervisor/model/dependency_policy.h"
#include "supervisor/model/handlers.h"

static void mark_ready(struct app_model *model, struct worker_model *worker, msec_t now)
{
    model_set_phase(model, worker, PHASE_READY, STOP_REASON_NONE, now);
    /* No old worker survived the failed rollout, so this one shows that the files on disk work. */
    if (worker->config->is_single_instance && worker->generation == model->stable.number)
        model->is_degraded = false;
    evaluation_record_ready(model, worker, now);
}

static void finish_rollout(struct app_model *model)
{
    model->stable = model->candidate;
    model->rollout = ROLLOUT_NONE;
    model->is_errored = model->is_degraded = false;
    if (model->count_after_rollout >= 0)
        model_set_worker_count(model, model->count_after_rollout);
}

static struct action on_action_executed(struct app_model *model, const struct model_event *event, msec_t now)
{
    const struct action *action = event->action;
    struct worker_model *worker = action->worker;
    switch (action->type) {
    case ACTION_MARK_READY:
        mark_ready(model, worker, now);
        break;
    case ACTION_PROMOTE_SPARE:
        worker->is_spare = false;
        break;
    case ACTION_DRAIN:
        model_set_phase(model, worker, PHASE_DRAINING, action->stop_reason, now);
        break;
    case ACTION_SIGNAL:
        model_set_phase(model, worker, PHASE_SIGNALLED, action->stop_reason, now);
        break;
    case ACTION_KILL:
        if (worker->phase != PHASE_KILLED)
            model_set_phase(model, worker, PHASE_KILLED, action->stop_reason, now);
        worker->is_kill_sent = true;
        break;
    case ACTION_PASS_CANARY:
        model->rollout = ROLLOUT_BATCHES;
        break;
    case ACTION_FINISH_ROLLOUT:
        finish_rollout(model);
        evaluation_begin_window(model, now);
        break;
    default:
        return NO_ACTION;
    }
    return RECONCILE_ACTION;
}

static struct action on_worker_added(struct app_model *model, const struct model_event *event, msec_t now)
{
    struct worker_model **cursor = &model->workers, *previous = nullptr;
    for (; *cursor && (*cursor)->slot <= event->slot; cursor = &previous->next)
        previous = *cursor;
    if (*cursor)
        (*cursor)->previous = event->worker;
    *event->worker = (struct worker_model){ .next = *cursor,
                                            .previous = previous,
                                            .config = event->generation.config,
                                            .generation = event->generation.number,
                                            .slot = event->slot,
                                            .is_spare = event->slot >= model->worker_count,
                                            .started_at = now,
                                            .phase_started_at = now };
    *cursor = event->worker;
    model->start.first_spawn_at = model->start.first_spawn_at ?: now;
    return RECONCILE_ACTION;
}

static struct action on_worker_removed(struct app_model *model, const struct model_event *event, msec_t)
{
    struct worker_model *worker = event->worker;
    evaluation_record_removal(model, worker);
    *(worker->previous ? &worker->previous->next : &model->workers) = worker->next;
    if (worker->next)
        worker->next->previous = worker->previous;
    return RECONCILE_ACTION;
}

static struct action on_worker_listening(struct app_model *model, const struct model_event *event, msec_t now)
{
    const struct worker_model *worker = event->worker;
    struct slot_model *slot = &model->slots[worker->slot];
    if (!slot->has_listened && !worker_model_is_stopping(worker)) {
        slot->has_listened = true;
        model->start.ready_at = now;
        model->startup_duration = MIN(now - worker->started_at, worker->config->ready_timeout / 2);
    }
    return RECONCILE_ACTION;
}

static struct action on_worker_drained(struct app_model *, const struct model_event *event, msec_t)
{
    event->worker->is_drained = true;
    return RECONCILE_ACTION;
}

static struct action on_drain_progress_changed(struct app_model *, const struct model_event *event,
                                               msec_t now)
{
    struct worker_model *worker = event->worker;
    worker->is_drain_stalled =
        event->type == MODEL_EVENT_WORKER_DRAIN_STALLED && worker->phase == PHASE_DRAINING;
    worker->drain_stalled_at = now;
    return RECONCILE_ACTION;
}

/* A worker that is stopped for a failure or for its timeout gets no additional time. */
static struct action on_worker_finishing_job(struct app_model *, const struct model_event *event, msec_t)
{
    enum stop_reason reason = event->worker->stop_reason;
    event->worker->is_finishing_job =
        reason != STOP_REASON_NOT_READY && reason != STOP_REASON_HANG && reason != STOP_REASON_TIMEOUT;
    return RECONCILE_ACTION;
}

static struct action on_responsiveness_changed(struct app_model *, const struct model_event *event, msec_t)
{
    event->worker->is_unresponsive = event->type == MODEL_EVENT_WORKER_UNRESPONSIVE;
    /* A hung worker that has recovered takes requests again. */
    event->worker->has_waiting_clients |=
        !event->worker->is_unresponsive && event->worker->replace_reason == STOP_REASON_HANG;
    return RECONCILE_ACTION;
}

static struct action on_clients_sampled(struct app_model *, const struct model_event *event, msec_t)
{
    bool has_changed = event->worker->has_waiting_clients != event->has_waiting_clients;
    event->worker->has_waiting_clients = event->has_waiting_clients;
    return has_changed ? RECONCILE_ACTION : NO_ACTION;
}

/* A worker that recovers is kept, unless its replacement has already been spawned. */
static struct action on_worker_healthy(struct app_model *, const struct model_event *event, msec_t)
{
    struct worker_model *worker = event->worker, *next = worker->next;
    bool has_replacement = next && next->slot == worker->slot && !worker_model_is_stopping(next);
    if (worker->replace_reason != STOP_REASON_HEALTH || has_replacement)
        return NO_ACTION;
    worker->replace_reason = STOP_REASON_NONE;
    return RECONCILE_ACTION;
}

static struct action on_worker_disconnected(struct app_model *, const struct model_event *event, msec_t)
{
    event->worker->is_disconnected = true;
    return RECONCILE_ACTION;
}

/* This and the next are sampled at the start of a reconciliation pass, so they do not request another. */
static struct action on_inputs_sampled(struct app_model *model, const struct model_event *event, msec_t)
{
    model->allows_overlap = event->inputs.allows_overlap;
    model->has_queued_connections = event->inputs.has_queued_connections;
    model->memory_headroom = event->inputs.memory_headroom;
    return NO_ACTION;
}

static struct action on_startup_sampled(struct app_model *, const struct model_event *event, msec_t)
{
    event->worker->startup_status = event->startup_status;
    return NO_ACTION;
}

static struct action on_release_checked(struct app_model *model, const struct model_event *event, msec_t)
{
    model->restorable_generation = event->is_restorable ? event->generation.number : 0;
    return RECONCILE_ACTION;
}

static event_handler *const handlers[MODEL_EVENT_TYPE_COUNT] = {
    [MODEL_EVENT_SET_GENERATION] = model_on_set_generation,
    [MODEL_EVENT_RESTORE_SLOT] = model_on_restore_slot,
    [MODEL_EVENT_RESTORE_EVALUATION] = model_on_restore_evaluation,
    [MODEL_EVENT_START] = model_on_start,
    [MODEL_EVENT_RELOAD] = model_on_reload,
    [MODEL_EVENT_SCALE] = model_on_scale,
    [MODEL_EVENT_STOP] = model_on_stop,
    [MODEL_EVENT_KILL] = model_on_kill,
    [MODEL_EVENT_RUN_JOB] = model_on_run_job,
    [MODEL_EVENT_STOP_SLOT] = model_on_stop_slot,
    [MODEL_EVENT_REPLACE_SLOT] = model_on_replace_slot,
    [MODEL_EVENT_MOVE_SLOT] = model_on_move_slot,
    [MODEL_EVENT_ACTION_EXECUTED] = on_action_executed,
    [MODEL_EVENT_SPAWN_FAILED] = model_on_spawn_failed,
    [MODEL_EVENT_WORKER_ADDED] = on_worker_added,
    [MODEL_EVENT_WORKER_REMOVED] = on_worker_removed,
    [MODEL_EVENT_WORKER_LISTENING] = on_worker_listening,
    [MODEL_EVENT_WORKER_DRAINED] = on_worker_drained,
    [MODEL_EVENT_WORKER_DRAIN_STALLED] = on_drain_progress_changed,
    [MODEL_EVENT_WORKER_DRAIN_PROGRESSED] = on_drain_progress_changed,
    [MODEL_EVENT_WORKER_FINISHING_JOB] = on_worker_finishing_job,
    [MODEL_EVENT_WORKER_UNRESPONSIVE] = on_responsiveness_changed,
    [MODEL_EVENT_WORKER_RESPONSIVE] = on_responsiveness_changed,
    [MODEL_EVENT_WORKER_HEALTHY] = on_worker_healthy,
    [MODEL_EVENT_WORKER_UNHEALTHY] = model_on_worker_unhealthy,
    [MODEL_EVENT_WORKER_NOT_READY] = model_on_worker_not_ready,
    [MODEL_EVENT_WORKER_STOPPING] = model_on_worker_stopping,
    [MODEL_EVENT_WORKER_DISCONNECTED] = on_worker_disconnected,
    [MODEL_EVENT_WORKER_EXIT_OVERDUE] = model_on_worker_exit_overdue,
    [MODEL_EVENT_WORKER_EXITED] = model_on_worker_exited,
    [MODEL_EVENT_INPUTS_SAMPLED] = on_inputs_sampled,
    [MODEL_EVENT_DEPENDENCIES_SAMPLED] = model_on_dependencies_sampled,
    [MODEL_EVENT_PEERS_SAMPLED] = model_on_peers_sampled,
    [MODEL_EVENT_PRE_DEPLOY_FINISHED] = model_on_pre_deploy_finished,
    [MODEL_EVENT_POST_DEPLOY_STARTED] = model_on_post_deploy_started,
    [MODEL_EVENT_STARTUP_SAMPLED] = on_startup_sampled,
    [MODEL_EVENT_RESPONSES_SAMPLED] = model_on_responses_sampled,
    [MODEL_EVENT_CANARY_CHECKED] = model_on_canary_checked,
    [MODEL_EVENT_CLIENTS_SAMPLED] = on_clients_sampled,
    [MODEL_EVENT_USAGE_SAMPLED] = model_on_usage_sampled,
    [MODEL_EVENT_LOAD_SAMPLED] = model_on_load_sampled,
    [MODEL_EVENT_RELEASE_CHECKED] = on_release_checked,
    [MODEL_EVENT_PASS_FINISHED] = model_on_pass_finished,
};

struct action model_apply_event(struct app_model *model, const struct model_event *event, msec_t now)
{
    return handlers[event->type](model, event, now);
}
