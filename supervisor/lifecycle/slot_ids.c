#include "supervisor/lifecycle/slot_ids.h"

#include "supervisor/core/primary.h"

/* The saved file may have been edited. This leaves room for the ids that are allocated later. */
constexpr int MAX_SAVED_ID = 1 << 30;
constexpr int NO_ID = -1;

static bool is_id_in_use(json_int_t id)
{
    FOR_EACH (app, apps_get_first())
        for (int slot = 0; slot < app->model.slot_capacity; slot++)
            if (app->slot_histories[slot].id == id)
                return true;
    return false;
}

void slot_ids_restore(struct app *app, const json_t *saved_ids, json_int_t next_id)
{
    if (next_id <= 0 || next_id > MAX_SAVED_ID)
        return;
    app->needs_full_scan = true;
    int slot_count = app->model.slot_capacity;
    primary.slot_id_count = MAX(primary.slot_id_count - slot_count, (int)next_id);
    for (int slot = 0; slot < slot_count; slot++)
        app->slot_histories[slot].id = NO_ID;
    for (int slot = 0; slot < slot_count; slot++) {
        const json_t *saved = json_array_get(saved_ids, (size_t)slot);
        json_int_t id = json_is_integer(saved) ? json_integer_value(saved) : NO_ID;
        app->slot_histories[slot].id =
            id >= 0 && id < next_id && !is_id_in_use(id) ? (int)id : primary.slot_id_count++;
    }
}
