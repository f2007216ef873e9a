#include "supervisor/model/app_model.h"

#include <string.h>

void model_init(struct app_model *model, uint64_t random_seed)
{
    *model = (struct app_model){ .random_state = random_seed };
}

void model_deinit(struct app_model *model)
{
    free(model->slots);
    *model = (struct app_model){};
}

int model_reserve_slots(struct app_model *model, int slot_count)
{
    if (slot_count <= model->slot_capacity)
        return 0;
    struct slot_model *slots = reallocarray(model->slots, (size_t)slot_count, sizeof *slots);
    if (!slots)
        return -ENOMEM;
    memset(slots + model->slot_capacity, 0, (size_t)(slot_count - model->slot_capacity) * sizeof *slots);
    model->slots = slots;
    model->slot_capacity = slot_count;
    return 0;
}

const char *stop_reason_get_name(enum stop_reason reason)
{
    static const char *const names[STOP_REASON_COUNT] = {
        [STOP_REASON_NONE] = "none",           [STOP_REASON_CRASH] = "crash",
        [STOP_REASON_NOT_READY] = "not_ready", [STOP_REASON_HANG] = "hang",
        [STOP_REASON_HEALTH] = "health",       [STOP_REASON_MEMORY] = "memory",
        [STOP_REASON_REQUESTS] = "requests",   [STOP_REASON_UPTIME] = "uptime",
        [STOP_REASON_RELOAD] = "reload",       [STOP_REASON_RESTART] = "restart",
        [STOP_REASON_SCALE] = "scale",         [STOP_REASON_ROLLBACK] = "rollback",
        [STOP_REASON_TIMEOUT] = "timeout",     [STOP_REASON_STOP] = "stop",
    };
    return names[reason];
}

bool model_is_rollout_candidate(const struct app_model *model, const struct worker_model *worker)
{
    return model_is_candidate_generation(model, worker->generation) && !worker_model_is_stopping(worker);
}

bool model_is_canary(const struct app_model *model, const struct worker_model *worker)
{
    return model->rollout == ROLLOUT_CANARY && model_is_rollout_candidate(model, worker);
}

const struct worker_model *worker_model_find_predecessor(const struct worker_model *worker)
{
    FOR_EACH_OLDER_WORKER (other, worker)
        if (!worker_model_is_stopping(other))
            return other;
    return nullptr;
}

bool model_is_converged(const struct app_model *model)
{
    const struct worker_model *worker = model->workers;
    for (int slot = 0; slot < model_get_slot_count(model); slot++) {
        int ready_count = 0;
        for (; worker && worker->slot == slot; worker = worker->next)
            ready_count += worker->phase == PHASE_READY && !worker->is_disconnected;
        if (ready_count != 1 && !model->slots[slot].is_respawn_disabled &&
            !model->slots[slot].awaits_restart_delay)
            return false;
    }
    return model->rollout == ROLLOUT_NONE && model->start.stage == START_RELEASED;
}

static bool has_abandoned_all_slots(const struct app_model *model)
{
    for (int slot = 0; slot < model->worker_count; slot++)
        if (!model->slots[slot].is_respawn_disabled)
            return false;
    return model->worker_count > 0 && !model->workers && !model->stable.config->schedule;
}

bool model_is_active(const struct app_model *model)
{
    return model->is_running && !has_abandoned_all_slots(model);
}

enum app_state model_get_state(const struct app_model *model)
{
    if (model->is_stop_pending || (!model->is_running && model->workers))
        return APP_STOPPING;
    if (!model_is_active(model))
        return model->is_errored ? APP_ERRORED : APP_STOPPED;
    if (model->rollout != ROLLOUT_NONE)
        return APP_RELOADING;
    if (model->is_degraded)
        return APP_DEGRADED;
    return model_has_eligible_worker(model) || model_is_converged(model) ? APP_ONLINE : APP_STARTING;
}

bool model_can_reload(const struct app_model *model, const struct app_config *config)
{
    bool was_job = model->stable.config->schedule, is_job = config->schedule;
    return model_is_active(model) && was_job == is_job && model->start.stage == START_RELEASED &&
           !model->is_stop_pending;
}

static bool is_counted_as_eligible(const struct worker_model *worker)
{
    return worker->is_eligible && worker->phase != PHASE_STARTING;
}

int model_count_eligible_workers(const struct app_model *model)
{
    int count = 0;
    FOR_EACH (worker, model->workers)
        count += is_counted_as_eligible(worker);
    return count;
}

bool model_has_eligible_worker(const struct app_model *model)
{
    FOR_EACH (worker, model->workers)
        if (is_counted_as_eligible(worker))
            return true;
    return false;
}

bool model_is_slot_in_backoff(const struct app_model *model, int slot)
{
    if (!model->is_running || slot >= model_get_slot_count(model) || model->slots[slot].is_respawn_disabled ||
        !model->slots[slot].respawn_at)
        return false;
    for (const struct worker_model *worker = model->workers; worker && worker->slot <= slot;
         worker = worker->next)
        if (worker->slot == slot && !worker_model_is_stopping(worker))
            return false;
    return true;
}
