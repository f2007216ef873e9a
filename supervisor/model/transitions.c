/* The state transitions that several event handlers share. */
#include "supervisor/model/handlers.h"

void model_record_readiness(struct app_model *model, msec_t now)
{
    if (!model->was_ready)
        model->start.ready_at = now;
    model->was_ready = true;
    model->start.has_failed = false;
}

void model_set_phase(struct app_model *model, struct worker_model *worker, enum worker_phase phase,
                     enum stop_reason reason, msec_t now)
{
    if (!worker_model_is_stopping(worker))
        worker->stop_reason = reason;
    worker->phase = phase;
    worker->phase_started_at = now;
    if (phase == PHASE_READY) {
        /* Failures while the app waited for others of its file are no crash loop. */
        if (!model->slots[worker->slot].has_served && model->start.peers_ready_at)
            model->slots[worker->slot].failure_count = 0;
        model->slots[worker->slot].has_served = true;
        model_record_readiness(model, now);
    }
    /* A job that exceeds a limit has ended its run, and is not respawned until the next one is due. */
    if (worker->config->schedule && (reason == STOP_REASON_TIMEOUT || reason == STOP_REASON_MEMORY))
        model->slots[worker->slot].is_respawn_disabled = true;
}

void model_clear_slot_failures(struct app_model *model, int slot)
{
    struct slot_model *state = &model->slots[slot];
    *state = (struct slot_model){ .has_served = state->has_served, .has_listened = state->has_listened };
}

/* The slots of a scheduled app stay empty until a run is due. */
void model_reset_slots(struct app_model *model, int first_slot)
{
    for (int slot = first_slot; slot < model->slot_capacity; slot++)
        model->slots[slot] =
            (struct slot_model){ .is_respawn_disabled = model->stable.config->schedule != nullptr };
}

void model_set_worker_count(struct app_model *model, int worker_count)
{
    model_reset_slots(model, MIN(model->worker_count, worker_count));
    model->worker_count = worker_count;
}

void model_stop(struct app_model *model, msec_t now)
{
    if (model->is_running)
        model->stopped_at = now;
    model->is_running = model->is_stop_pending = false;
    model->start.stage = START_RELEASED;
    model->rollout = ROLLOUT_NONE;
}

struct action model_roll_back(struct app_model *model, struct worker_model *worker, int slot)
{
    struct action action = { .type = ACTION_ROLL_BACK,
                             .worker = worker,
                             .slot = slot,
                             .generation = model->candidate,
                             .stage = model->rollout };
    if (worker)
        worker->has_failed_rollout = true;
    model->rollout = ROLLOUT_NONE;
    model->is_degraded = true;
    return action;
}
