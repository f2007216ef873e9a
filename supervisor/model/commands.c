/* The handlers of commands on a whole app. They set the desired state; reconcile.c finds the steps to it. */
#include "supervisor/model/dependency_policy.h"
#include "supervisor/model/handlers.h"

struct action model_on_set_generation(struct app_model *model, const struct model_event *event, msec_t)
{
    model->stable = event->generation;
    return NO_ACTION;
}

struct action model_on_restore_slot(struct app_model *model, const struct model_event *event, msec_t)
{
    model->slots[event->slot] = *event->slot_state;
    return NO_ACTION;
}

struct action model_on_start(struct app_model *model, const struct model_event *event, msec_t now)
{
    bool is_restart = model_is_active(model);
    model_begin_start(model, event, is_restart);
    if (!is_restart) {
        model->was_ready = false;
        model->retries_start = event->retries_start;
    }
    FOR_EACH (worker, model->workers)
        if (!worker_model_is_stopping(worker))
            model_set_phase(model, worker, PHASE_DRAINING,
                            is_restart ? STOP_REASON_RESTART : STOP_REASON_STOP, now);
    model->is_running = true;
    model->worker_count = event->worker_count;
    model->stable = event->generation;
    model->rollout = ROLLOUT_NONE;
    model->is_errored = model->is_degraded = false;
    model->evaluation.generation = 0;
    /* The same program must listen again, unless it is now a job. */
    for (int slot = 0; slot < model->slot_capacity; slot++) {
        bool is_job = model->stable.config->schedule;
        model->slots[slot] = (struct slot_model){
            .is_respawn_disabled = is_job,
            .has_listened = model->slots[slot].has_listened && event->is_same_command && !is_job,
        };
    }
    return RECONCILE_ACTION;
}

struct action model_on_reload(struct app_model *model, const struct model_event *event, msec_t now)
{
    /* A job has no rollout: a run in progress finishes with the generation that it began with. */
    if (event->generation.config->schedule) {
        model->stable = event->generation;
        model_set_worker_count(model, event->worker_count);
        return RECONCILE_ACTION;
    }
    model->candidate = event->generation;
    model->restorable_generation = 0;
    model->count_after_rollout = event->worker_count;
    model->allows_overlap = event->inputs.allows_overlap;
    model->rollout = ROLLOUT_CANARY;
    model->start.is_post_deploy_pending &= !event->is_rollback;
    evaluation_begin(model, event, now);
    /* The new generation may fix a crash loop, so it does not wait for any backoff. */
    for (int slot = 0; slot < model->slot_capacity; slot++)
        model_clear_slot_failures(model, slot);
    return RECONCILE_ACTION;
}

struct action model_on_scale(struct app_model *model, const struct model_event *event, msec_t)
{
    model->count_after_rollout = -1;
    model_set_worker_count(model, event->worker_count);
    return RECONCILE_ACTION;
}

struct action model_on_stop(struct app_model *model, const struct model_event *event, msec_t now)
{
    model->is_errored = false;
    model->is_stop_pending = event->has_dependents && model->is_running && model->workers;
    if (!model->is_stop_pending)
        model_stop(model, now);
    return RECONCILE_ACTION;
}

struct action model_on_kill(struct app_model *model, const struct model_event *, msec_t now)
{
    if (model->is_stop_pending)
        model_stop(model, now);
    FOR_EACH (worker, model->workers)
        model_set_phase(model, worker, PHASE_KILLED, STOP_REASON_STOP, now);
    return RECONCILE_ACTION;
}

struct action model_on_run_job(struct app_model *model, const struct model_event *, msec_t)
{
    if (!model->is_running || model->workers)
        return NO_ACTION;
    for (int slot = 0; slot < model->worker_count; slot++)
        model->slots[slot] = (struct slot_model){};
    return RECONCILE_ACTION;
}
