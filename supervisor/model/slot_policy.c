#include "supervisor/model/slot_policy.h"

#include "supervisor/model/handlers.h"

int slot_selection_count_remaining(const struct slot_selection *selection, const struct app_model *model)
{
    int count = 0;
    for (int slot = 0; slot < model->worker_count; slot++)
        count += !selection->contains[slot];
    return count;
}

static bool has_unselected_running_slot(const struct app_model *model, const struct slot_selection *selection)
{
    for (int slot = 0; model->is_running && slot < model->worker_count; slot++)
        if (!model->slots[slot].is_respawn_disabled && !selection->contains[slot])
            return true;
    return false;
}

static enum slot_verdict check_state(const struct app_model *model, bool spawns_workers)
{
    enum app_state state = model_get_state(model);
    if (state == APP_RELOADING)
        return SLOT_VERDICT_REJECT_RELOADING;
    return state == APP_DEGRADED && spawns_workers && model_may_respawn_rejected_code(model)
               ? SLOT_VERDICT_REJECT_DEGRADED
               : SLOT_VERDICT_APPLY;
}

enum slot_verdict slot_policy_check_stop(const struct app_model *model,
                                         const struct slot_selection *selection)
{
    enum slot_verdict verdict = check_state(model, false);
    return verdict == SLOT_VERDICT_APPLY && !has_unselected_running_slot(model, selection)
               ? SLOT_VERDICT_STOP_APP
               : verdict;
}

enum slot_verdict slot_policy_check_delete(const struct app_model *model,
                                           const struct slot_selection *selection)
{
    int remaining_count = slot_selection_count_remaining(selection, model);
    if (remaining_count == 0)
        return SLOT_VERDICT_DELETE_APP;
    if (remaining_count == model->worker_count)
        return SLOT_VERDICT_REJECT_SPARE;
    bool moves_slots = false;
    for (int slot = 0; slot < remaining_count; slot++)
        moves_slots |= selection->contains[slot];
    if (moves_slots && (model->stable.config->port_per_worker || model->stable.config->increment_var))
        return SLOT_VERDICT_REJECT_RENUMBERING;
    enum slot_verdict verdict = check_state(model, moves_slots);
    if (verdict == SLOT_VERDICT_APPLY && model->is_running && !has_unselected_running_slot(model, selection))
        return SLOT_VERDICT_STOP_APP;
    return verdict;
}

enum slot_verdict slot_policy_check_replace(const struct app_model *model)
{
    return check_state(model, true);
}

struct action model_on_stop_slot(struct app_model *model, const struct model_event *event, msec_t now)
{
    model->slots[event->slot] = (struct slot_model){ .is_respawn_disabled = true };
    FOR_EACH (worker, model->workers)
        if (worker->slot == event->slot && !worker_model_is_stopping(worker))
            model_set_phase(model, worker, PHASE_DRAINING, STOP_REASON_STOP, now);
    return RECONCILE_ACTION;
}

struct action model_on_replace_slot(struct app_model *model, const struct model_event *event, msec_t)
{
    model_clear_slot_failures(model, event->slot);
    FOR_EACH (worker, model->workers)
        if (worker->slot == event->slot && !worker_model_is_stopping(worker) &&
            worker->replace_reason == STOP_REASON_NONE)
            worker->replace_reason = STOP_REASON_RESTART;
    return RECONCILE_ACTION;
}

struct action model_on_move_slot(struct app_model *model, const struct model_event *event, msec_t now)
{
    return model->slots[event->source_slot].is_respawn_disabled ? model_on_stop_slot(model, event, now)
                                                                : model_on_replace_slot(model, event, now);
}
