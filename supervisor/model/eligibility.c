#include "supervisor/model/eligibility.h"

#include "supervisor/model/handlers.h"

bool model_has_slot_affinity(const struct app_model *model)
{
    return model->stable.config->sticky || model->stable.config->port_per_worker;
}

bool worker_model_is_responsive(const struct worker_model *worker)
{
    return !worker->is_unresponsive && worker->replace_reason != STOP_REASON_HEALTH;
}

static bool can_serve(const struct worker_model *worker)
{
    return worker->phase == PHASE_READY && !worker->is_disconnected;
}

/* A canary serves alongside its predecessor, so that the two can be compared. With slot affinity it serves
 * instead of its predecessor. */
static void select_serving_workers(struct app_model *model)
{
    struct worker_model *previous = nullptr;
    FOR_EACH (worker, model->workers) {
        worker->is_eligible = can_serve(worker) && !worker->is_spare;
        worker->served_slot = worker->slot;
        if (!worker->is_eligible)
            continue;
        if (previous && previous->slot == worker->slot && model_has_slot_affinity(model))
            previous->is_eligible = false;
        previous = worker;
    }
}

static void assign_spares(struct app_model *model)
{
    struct worker_model *worker = model->workers, *spare = model->workers;
    for (int slot = 0; slot < model->worker_count; slot++) {
        bool needs_spare = model->slots[slot].has_served && !model->slots[slot].is_respawn_disabled;
        for (; worker && worker->slot == slot; worker = worker->next)
            needs_spare &= !worker->is_eligible;
        while (needs_spare && spare && !(spare->is_spare && can_serve(spare) && !spare->is_eligible))
            spare = spare->next;
        if (needs_spare && spare) {
            spare->is_eligible = true;
            spare->served_slot = slot;
        }
    }
}

/* A health_command may connect to the app's port. If no worker is ready, only a starting one can answer it.
 */
static void admit_health_commands(struct app_model *model)
{
    if (model_has_eligible_worker(model))
        return;
    FOR_EACH (worker, model->workers)
        worker->is_eligible = worker->config->health_command && worker->phase == PHASE_STARTING &&
                              !worker->is_spare && !worker->is_disconnected &&
                              model->slots[worker->slot].has_listened;
}

/* If no worker is responsive the app is overloaded, and rerouting would only move the queue. */
static void exclude_unresponsive_workers(struct app_model *model)
{
    bool has_responsive_worker = false;
    FOR_EACH (worker, model->workers)
        has_responsive_worker |= worker->is_eligible && worker_model_is_responsive(worker);
    FOR_EACH (worker, model->workers)
        worker->is_eligible &= !has_responsive_worker || worker_model_is_responsive(worker);
}

struct action model_on_pass_finished(struct app_model *model, const struct model_event *, msec_t)
{
    select_serving_workers(model);
    assign_spares(model);
    admit_health_commands(model);
    if (!model_has_slot_affinity(model))
        exclude_unresponsive_workers(model);
    return NO_ACTION;
}
