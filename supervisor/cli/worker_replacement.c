#include "supervisor/cli/worker_replacement.h"

#include <string.h>

#include "supervisor/base/string_list.h"
#include "supervisor/base/terminal.h"
#include "supervisor/cli/config_resolution.h"
#include "supervisor/client/format.h"

constexpr int POLL_INTERVAL_US = 100 * 1000;

/* Returns the oldest worker in `slot` that is not draining, or nullptr. */
static const json_t *find_slot_worker(const json_t *app, size_t slot)
{
    size_t i;
    const json_t *worker;
    json_array_foreach (json_object_get(app, "workers"), i, worker)
        if (json_get_integer(worker, "slot") == (json_int_t)slot &&
            strcmp(get_text_member(worker, "state"), "draining") != 0)
            return worker;
    return nullptr;
}

static bool slot_has_process(const json_t *app, size_t slot)
{
    size_t i;
    const json_t *worker;
    json_array_foreach (json_object_get(app, "workers"), i, worker)
        if (json_get_integer(worker, "slot") == (json_int_t)slot && json_get_integer(worker, "pid"))
            return true;
    return false;
}

static int wait_for_replacement(struct client *client, const json_t *previous_app, size_t slot,
                                struct error *err)
{
    const char *name = get_text_member(previous_app, "name");
    for (int empty_poll_count = 0;; usleep(POLL_INTERVAL_US)) {
        AUTO_JSON json_t *report = nullptr;
        if (client_request(client, json_pack("{ss sb}", "do", "status", "detail", true), nullptr, nullptr,
                           &report, err) < 0)
            return -err->code;
        const json_t *app = find_by_name(json_object_get(report, "apps"), name),
                     *worker = find_slot_worker(app, slot);
        json_int_t pid = json_get_integer(worker, "pid");
        if (is_word_in_list(get_text_member(worker, "state"), "serving stalled spare") &&
            pid != json_get_integer(find_slot_worker(previous_app, slot), "pid")) {
            terminal_print_progress("%s: slot %zu has a new worker (pid %lld)", name, slot, pid);
            return 0;
        }
        if (json_get_integer(json_array_get(json_object_get(app, "slots"), slot), "failures") > 0 ||
            strcmp(get_text_member(app, "state"), "degraded") == 0)
            return error_set(err, EIO, "%s: slot %zu has no new worker yet: see `drover logs %s`", name, slot,
                             name);
        /* One report may fall between an exit and the respawn. Two empty reports mean that the slot was
         * stopped or is waiting for restart_delay. */
        empty_poll_count = slot_has_process(app, slot) ? 0 : empty_poll_count + 1;
        if (empty_poll_count == 2)
            return 0;
    }
}

static int wait_for_selected_slots(struct selection *selection, bool after_delete, struct error *err)
{
    size_t i, j;
    const json_t *app, *slot;
    json_array_foreach (selection->apps, i, app) {
        const json_t *selected_slots = json_object_get(app, "chosen_slots");
        json_int_t remaining_count = 0;
        for (int other = 0; other < json_get_integer(app, "count"); other++)
            remaining_count += !targets_has_slot(app, other);
        json_array_foreach (selected_slots, j, slot)
            if ((!after_delete || json_integer_value(slot) < remaining_count) &&
                wait_for_replacement(&selection->client, app, (size_t)json_integer_value(slot), err) < 0)
                return -err->code;
    }
    return 0;
}

int wait_for_replacements(struct selection *selection, struct error *err)
{
    return wait_for_selected_slots(selection, true, err);
}

int replace_workers(struct selection *selection, struct error *err)
{
    AUTO_JSON json_t *request = json_pack("{ss}", "do", "replace");
    return selection_query_workers(selection, request, nullptr, err) < 0
               ? -err->code
               : wait_for_selected_slots(selection, false, err);
}
