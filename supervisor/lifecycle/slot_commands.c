#include "supervisor/lifecycle/slot_commands.h"

#include "supervisor/core/events.h"
#include "supervisor/lifecycle/app_commands.h"
#include "supervisor/lifecycle/waiters.h"
#include "supervisor/model/slot_policy.h"

static struct slot_selection parse_selection(const json_t *slots)
{
    struct slot_selection selection = {};
    size_t index;
    const json_t *item;
    json_array_foreach (slots, index, item)
        if (json_is_integer(item) && json_integer_value(item) >= 0 && json_integer_value(item) < MAX_WORKERS)
            selection.contains[json_integer_value(item)] = true;
    return selection;
}

/* Returns whether `verdict` is a rejection, in which case it has failed `operation`. */
static bool report_rejection(const struct app *app, enum slot_verdict verdict, struct operation *operation)
{
    const struct app_config *config = app->model.stable.config;
    switch (verdict) {
    case SLOT_VERDICT_REJECT_RELOADING:
    case SLOT_VERDICT_REJECT_DEGRADED:
        operation_fail(operation, "%s is %s, so one of its workers cannot change alone: %s", app->name,
                       app_state_get_name(app_get_state(app)),
                       verdict == SLOT_VERDICT_REJECT_RELOADING ? "try again after that" : "reload it first");
        return true;
    case SLOT_VERDICT_REJECT_SPARE:
        operation_fail(operation, "%s: that worker is a spare, and is removed only by lowering `spares`",
                       app->name);
        return true;
    case SLOT_VERDICT_REJECT_RENUMBERING:
        operation_fail(operation,
                       "%s: a delete would change the highest worker's %s: use `drover stop` on that id",
                       app->name, config->port_per_worker ? "port" : config->increment_var);
        return true;
    default:
        return false;
    }
}

void app_stop_slots(struct app *app, const json_t *slots, struct operation *operation)
{
    struct slot_selection selection = parse_selection(slots);
    enum slot_verdict verdict = slot_policy_check_stop(&app->model, &selection);
    if (report_rejection(app, verdict, operation))
        return;
    if (verdict == SLOT_VERDICT_STOP_APP) {
        app_stop(app, operation);
        return;
    }
    for (int slot = 0; slot < model_get_slot_count(&app->model); slot++) {
        if (selection.contains[slot] && !app->model.slots[slot].is_respawn_disabled) {
            event_emit(EVENT_STOP, app, slot, "stopping");
            app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_STOP_SLOT, .slot = slot });
        }
    }
    waiters_add(app, WAIT_FOR_STOPPED, operation);
}

static void move_slot(struct app *app, int source_slot, int slot)
{
    int freed_id = app->slot_histories[slot].id;
    app->slot_histories[slot].id = app->slot_histories[source_slot].id;
    app->slot_histories[source_slot].id = freed_id;
    app->needs_full_scan = true;
    app_apply_event(app, &(struct model_event){
                             .type = MODEL_EVENT_MOVE_SLOT, .slot = slot, .source_slot = source_slot });
}

void app_delete_slots(struct app *app, const json_t *slots, struct operation *operation)
{
    struct slot_selection selection = parse_selection(slots);
    enum slot_verdict verdict = slot_policy_check_delete(&app->model, &selection);
    if (report_rejection(app, verdict, operation))
        return;
    if (verdict == SLOT_VERDICT_DELETE_APP) {
        app_delete(app, operation);
        return;
    }
    if (verdict == SLOT_VERDICT_STOP_APP)
        app_stop(app, operation);
    int remaining_count = slot_selection_count_remaining(&selection, &app->model);
    for (int slot = 0, source_slot = remaining_count; slot < remaining_count; slot++) {
        if (!selection.contains[slot])
            continue;
        while (selection.contains[source_slot])
            source_slot++;
        move_slot(app, source_slot++, slot);
    }
    app_scale(app, remaining_count, operation);
}

void app_replace_slots(struct app *app, const json_t *slots, struct operation *operation)
{
    struct slot_selection selection = parse_selection(slots);
    if (report_rejection(app, slot_policy_check_replace(&app->model), operation))
        return;
    for (int slot = 0; slot < model_get_slot_count(&app->model); slot++)
        if (selection.contains[slot])
            app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_REPLACE_SLOT, .slot = slot });
}
