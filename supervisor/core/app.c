#include "supervisor/core/app.h"

#include <string.h>

#include "supervisor/base/checkpoint.h"
#include "supervisor/base/clock.h"
#include "supervisor/core/primary.h"
#include "supervisor/core/worker.h"

static struct app *apps;
/* Active while a reconciliation pass is requested, so that the event loop does not block. */
static ev_idle pass_request;

static void on_idle(struct ev_loop *, ev_idle *, int)
{
}

void app_mark_dirty(struct app *app)
{
    app->supervision.is_dirty = true;
    checkpoint_mark_changed(&app->record);
    if (ev_is_active(&pass_request))
        return;
    ev_idle_init(&pass_request, on_idle);
    ev_idle_start(EV_DEFAULT, &pass_request);
}

void app_enqueue_slot(struct app *app, int slot)
{
    if (app->queued_slots.length / sizeof slot < (size_t)app->model.slot_capacity)
        buffer_append(&app->queued_slots, &slot, sizeof slot);
    else
        app->needs_full_scan = true;
}

/* An event about one worker changes only that worker and its slot, unless it ends a start or a rollout. */
static void enqueue_changes(struct app *app, const struct model_event *event, enum action_type result)
{
    /* Each watchdog tick samples every worker. */
    if (event->type == MODEL_EVENT_USAGE_SAMPLED && result == ACTION_NONE)
        return;
    struct worker_model *worker =
        event->type == MODEL_EVENT_ACTION_EXECUTED ? event->action->worker : event->worker;
    bool is_local =
        result == ACTION_NONE || (worker && (result == ACTION_RECONCILE || result == ACTION_REPORT_EXIT ||
                                             result == ACTION_REPORT_REPLACEMENT));
    app->needs_full_scan |= !is_local;
    if (worker && event->type == MODEL_EVENT_WORKER_REMOVED)
        app_enqueue_slot(app, worker->slot);
    else if (worker)
        worker_enqueue_record(worker_from_model(worker));
}

struct action app_apply_event(struct app *app, const struct model_event *event)
{
    return app_apply_event_at(app, event, clock_get_ms());
}

struct action app_apply_event_at(struct app *app, const struct model_event *event, msec_t now)
{
    struct action action = model_apply_event(&app->model, event, now);
    enqueue_changes(app, event, action.type);
    if (action.type != ACTION_NONE)
        app_mark_dirty(app);
    return action;
}

bool apps_is_pass_requested(void)
{
    return ev_is_active(&pass_request);
}

void apps_clear_pass_request(void)
{
    ev_idle_stop(EV_DEFAULT, &pass_request);
}

static void on_deadline(struct ev_loop *, ev_timer *timer, int)
{
    app_mark_dirty(CONTAINER_OF(timer, struct app, supervision.timer));
}

struct app *apps_get_first(void)
{
    return apps;
}

struct app *app_find(const char *name)
{
    FOR_EACH (app, apps)
        if (name && strcmp(app->name, name) == 0)
            return app;
    return nullptr;
}

struct generation *app_add_generation(struct app *app, const json_t *definition, struct error *err)
{
    struct generation *generation = calloc(1, sizeof *generation);
    if (!generation) {
        error_no_memory(err);
        return nullptr;
    }
    if (app_definition_from_json(definition, &generation->definition, err) < 0) {
        free(generation);
        return nullptr;
    }
    generation->number = ++app->supervision.last_generation;
    LIST_ADD_LAST(app->generations, generation);
    return generation;
}

static void generation_free(struct app *app, struct generation *generation)
{
    LIST_UNLINK(app->generations, generation);
    app_definition_deinit(&generation->definition);
    json_decref(generation->config_source);
    free(generation);
}

struct generation *app_find_generation(const struct app *app, int number)
{
    FOR_EACH (generation, app->generations)
        if (generation->number == number)
            return generation;
    return nullptr;
}

void app_commit_config_source(struct app *app)
{
    struct generation *stable = app_find_generation(app, app->model.stable.number);
    if (!stable->config_source)
        return;
    /* The previous release keeps its source, in case it is restored. */
    struct generation *previous = app_find_generation(app, app->model.evaluation.previous.number);
    if (previous && previous != stable && !previous->config_source)
        previous->config_source = app->config_source;
    else
        json_decref(app->config_source);
    app->config_source = stable->config_source;
    stable->config_source = nullptr;
}

json_t *app_build_generation_key(const struct app *app, int number)
{
    return json_sprintf("%lld-%d", (long long)app->created_epoch_ms, number);
}

struct generation_ref generation_get_ref(const struct generation *generation)
{
    return (struct generation_ref){ generation->number, &generation->definition.config };
}

void app_restore_stable_generation(struct app *app, const struct generation *generation)
{
    app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_SET_GENERATION,
                                                .generation = generation_get_ref(generation) });
}

void app_prune_generations(struct app *app)
{
    const struct app_model *model = &app->model;
    for (struct generation *generation = app->generations, *next; generation; generation = next) {
        next = generation->next;
        bool is_used =
            generation->number == model->stable.number ||
            model_is_candidate_generation(model, generation->number) ||
            (model->evaluation.generation && generation->number == model->evaluation.previous.number);
        for (const struct worker_model *worker = model->workers; worker && !is_used; worker = worker->next)
            is_used = worker->generation == generation->number;
        if (!is_used)
            generation_free(app, generation);
    }
}

int app_reserve_slots(struct app *app, int worker_count, const struct app_definition *definition,
                      struct error *err)
{
    int old_capacity = app->model.slot_capacity,
        slot_count = MAX(worker_count + definition->config.spares, 1);
    if (worker_count < 0 || slot_count > MAX_WORKERS)
        return error_set(err, ERANGE, "an app has from 0 to %d workers", MAX_WORKERS);
    if (definition->config.sticky && worker_count > MAX_STICKY_WORKERS)
        return error_set(err, ERANGE, "a sticky app has at most %d workers", MAX_STICKY_WORKERS);
    if (slot_count <= old_capacity)
        return 0;
    struct slot_history *histories = reallocarray(app->slot_histories, (size_t)slot_count, sizeof *histories);
    if (histories)
        app->slot_histories = histories;
    if (!histories || model_reserve_slots(&app->model, slot_count) < 0)
        return error_no_memory(err);
    for (int slot = old_capacity; slot < slot_count; slot++)
        histories[slot] = (struct slot_history){ .id = primary.slot_id_count++, .last_exit_status = -1 };
    return 0;
}

struct app *app_new(const json_t *definition, struct error *err)
{
    struct app *app = calloc(1, sizeof *app);
    if (!app) {
        error_no_memory(err);
        return nullptr;
    }
    app->created_epoch_ms = clock_get_usec(CLOCK_REALTIME) / 1000;
    app->record.parent = &checkpoint_root;
    model_init(&app->model, (uint64_t)clock_get_usec(CLOCK_REALTIME) ^ (uintptr_t)app);
    ev_init(&app->supervision.timer, on_deadline);
    struct generation *generation = app_add_generation(app, definition, err);
    if (generation && !(app->name = strdup(generation->definition.config.name)))
        error_no_memory(err);
    if (!generation || !app->name) {
        app_free_record(app);
        return nullptr;
    }
    app_restore_stable_generation(app, generation);
    /* Scripts for PM2 expect id 0 after `delete all`. */
    if (!apps)
        primary.slot_id_count = 0;
    LIST_ADD_LAST(apps, app);
    return app;
}

void app_free_record(struct app *app)
{
    while (app->generations)
        generation_free(app, app->generations);
    ev_timer_stop(EV_DEFAULT, &app->supervision.timer);
    LIST_UNLINK(apps, app);
    json_decref(app->config_source);
    model_deinit(&app->model);
    checkpoint_remove_record(&app->record);
    free(app->slot_records);
    buffer_free(&app->queued_slots);
    free(app->slot_histories);
    free(app->name);
    free(app);
}

const struct app_definition *app_get_definition(const struct app *app)
{
    return &app_find_generation(app, app->model.stable.number)->definition;
}

enum app_state app_get_state(const struct app *app)
{
    return model_get_state(&app->model);
}

const char *app_state_get_name(enum app_state state)
{
    static const char *const names[] = {
        [APP_STARTING] = "starting", [APP_ONLINE] = "online",     [APP_RELOADING] = "reloading",
        [APP_DEGRADED] = "degraded", [APP_STOPPING] = "stopping", [APP_STOPPED] = "stopped",
        [APP_ERRORED] = "errored",
    };
    return names[state];
}

int app_count_serving_workers(const struct app *app)
{
    return model_count_eligible_workers(&app->model);
}

bool app_is_slot_in_backoff(const struct app *app, int slot)
{
    return model_is_slot_in_backoff(&app->model, slot);
}

uint64_t slot_history_count_restarts(const struct slot_history *history)
{
    uint64_t total = 0;
    for (size_t reason = 0; reason < countof(history->restart_counts); reason++)
        total += history->restart_counts[reason];
    return total - history->restart_count_at_reset;
}
