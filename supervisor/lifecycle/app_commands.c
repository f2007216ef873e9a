#include "supervisor/lifecycle/app_commands.h"

#include <string.h>

#include "supervisor/base/clock.h"
#include "supervisor/base/json.h"
#include "supervisor/base/log.h"
#include "supervisor/core/app_observer.h"
#include "supervisor/core/daemon_ops.h"
#include "supervisor/core/events.h"
#include "supervisor/core/primary.h"
#include "supervisor/dispatch/dispatch.h"
#include "supervisor/lifecycle/app_lifetime.h"
#include "supervisor/lifecycle/canary_monitor.h"
#include "supervisor/lifecycle/dependencies.h"
#include "supervisor/lifecycle/deploy_hooks.h"
#include "supervisor/lifecycle/file_conflicts.h"
#include "supervisor/lifecycle/slot_ids.h"
#include "supervisor/lifecycle/supervision.h"
#include "supervisor/lifecycle/waiters.h"
#include "supervisor/model/dependency_policy.h"

/* One app of a resolved config: validated and bound, but not yet applied. */
struct app_change {
    struct app *app; /* nullptr: the app is not changed */
    struct generation *generation;
    bool is_new, should_start, skips_pre_deploy, is_rollback;
    int worker_count;
    const json_t *stopped_slots;
};

static int64_t last_stop_serial;

/* A count set by `scale` or by autoscaling holds until the `workers` setting itself changes. */
static int get_desired_count(const struct app_change *change, const json_t *resolved_config)
{
    const struct app_model *model = &change->app->model;
    const struct worker_range *old = &model->stable.config->workers,
                              *new = &change->generation->definition.config.workers;
    const json_t *saved_count =
        json_object_get(json_object_get(resolved_config, "counts"), change->app->name);
    if (json_is_integer(saved_count))
        return (int)MAX(MIN(json_integer_value(saved_count), MAX_WORKERS), 0);
    if (change->is_new || (!model->is_running && model->worker_count == 0))
        return new->min;
    /* `scale` is converting the app to a cluster, and its count applies only after that rollout. */
    bool is_converting = model->rollout != ROLLOUT_NONE && model->stable.config->is_single_instance &&
                         model->candidate.config->workers.max == 1 && model->count_after_rollout > 1;
    if (is_converting && new->max == 1)
        return model->count_after_rollout;
    bool is_unchanged = old->min == new->min && old->max == new->max;
    return is_unchanged ? model->worker_count : MAX(MIN(model->worker_count, new->max), new->min);
}

static int prepare_change(struct app_change *change, const json_t *resolved_config,
                          const json_t *definition_json, enum update_mode mode, struct error *err)
{
    struct app *app = app_find(json_get_string(definition_json, "name"));
    bool adds_stopped = json_get_bool(resolved_config, "stopped");
    if (app && (adds_stopped || (mode == UPDATE_NONE && model_is_active(&app->model))))
        return 0;
    change->is_new = !app;
    if (!app && !(app = app_new(definition_json, err)))
        return -err->code;
    if (change->is_new)
        app->supervision.last_stop_serial = ++last_stop_serial;
    change->app = app;
    change->generation = change->is_new ? app->generations : app_add_generation(app, definition_json, err);
    if (!change->generation)
        return error_wrap(err, "%s", app->name);

    const struct app_definition *definition = &change->generation->definition;
    change->should_start = !adds_stopped && (definition->config.autostart || !change->is_new);
    change->worker_count = get_desired_count(change, resolved_config);
    if (definition->config.is_single_instance && change->worker_count > 1 &&
        app_definition_convert_to_cluster(&change->generation->definition, err) < 0)
        return error_wrap(err, "%s", app->name);
    if (file_conflicts_check(app, &definition->config, change->worker_count, err) < 0) {
        /* A saved app must still start. Only `resurrect` sends counts. */
        if (!json_object_get(resolved_config, "counts"))
            return error_wrap(err, "%s", app->name);
        log_printf(LOG_WARNING, "%s", err->text);
    }
    change->stopped_slots = json_object_get(json_object_get(resolved_config, "stopped_slots"), app->name);
    if (app_reserve_slots(app, MAX(change->worker_count, app->model.worker_count), definition, err) < 0 ||
        app_reserve_slots(app, change->worker_count, app_get_definition(app), err) < 0)
        return error_wrap(err, "%s", app->name);
    if (change->is_new)
        slot_ids_restore(app, json_object_get(json_object_get(resolved_config, "ids"), app->name),
                         json_get_integer(resolved_config, "next_id"));
    if (!change->should_start)
        return 0;
    dispatch_cancel_shutdown(app);
    return listeners_bind_configured(app, definition, change->worker_count, err) < 0
               ? error_wrap(err, "%s", app->name)
               : 0;
}

static bool is_same_command(const struct app_definition *a, const struct app_definition *b)
{
    bool is_same = a->argv.count == b->argv.count;
    /* The script's path contains the directory of its release. */
    for (size_t i = 0; i < a->argv.count && is_same; i++)
        is_same = strcmp(basename(a->argv.items[i]), basename(b->argv.items[i])) == 0;
    return is_same;
}

static void start_app(const struct app_change *change, bool retries_start)
{
    struct app *app = change->app;
    bool is_restart = model_is_active(&app->model);
    app->supervision.is_deleting = false;
    app->supervision.should_prune_listeners = true;
    app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_START,
                                                .generation = generation_get_ref(change->generation),
                                                .worker_count = change->worker_count,
                                                .is_same_command = is_same_command(
                                                    app_get_definition(app), &change->generation->definition),
                                                .retries_start = retries_start,
                                                .is_rollback = change->is_rollback,
                                                .skips_pre_deploy = change->skips_pre_deploy });
    for (size_t i = 0; i < json_array_size(change->stopped_slots); i++) {
        json_int_t slot = json_integer_value(json_array_get(change->stopped_slots, i));
        if (slot >= 0 && slot < change->worker_count)
            app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_STOP_SLOT, .slot = (int)slot });
    }
    app->supervision.should_check_daemonizing = true;
    event_emit(is_restart ? EVENT_RESTART : EVENT_START, app, NO_SLOT, "%s %d worker%s",
               is_restart ? "restarting" : "starting", change->worker_count,
               change->worker_count == 1 ? "" : "s");
}

static void reload_app(const struct app_change *change)
{
    struct app *app = change->app;
    struct generation_ref generation = generation_get_ref(change->generation);
    const struct app_definition *previous = app_get_definition(app);
    app_apply_event(
        app, &(struct model_event){
                 .type = MODEL_EVENT_RELOAD,
                 .generation = generation,
                 .worker_count = change->worker_count,
                 .is_same_definition = strcmp(previous->json, change->generation->definition.json) == 0,
                 .is_rollback = change->is_rollback,
                 .needs_baseline = previous->config.runtime == RUNTIME_PLAIN && app->listeners,
                 .inputs.allows_overlap = app_allows_overlap(app, generation.config) });
    if (app->model.rollout == ROLLOUT_NONE)
        return;
    event_emit(EVENT_RELOAD, app, NO_SLOT, "reloading%s",
               change->is_rollback ? " for `drover rollback`" : "");
    /* An old worker may exit before the next sample. */
    canary_sample_responses(app);
    if (!app->model.allows_overlap)
        waiters_report_progress(app, "each worker stops before its replacement starts (%s), so %s",
                                generation.config->is_single_instance
                                    ? "a single-instance app; -i 1 lets them overlap"
                                    : "overlap is off",
                                app->listeners ? "connections may wait" : "there is a gap");
}

static void commit_change(const struct app_change *change, enum update_mode mode, bool retries_start,
                          struct operation *operation)
{
    struct app *app = change->app;
    app->supervision.changed_at = clock_get_ms();
    if (change->should_start)
        waiters_add(app, WAIT_FOR_GENERATION, operation);
    if (!change->is_new && json_equal(json_object_get(change->generation->config_source, "release"),
                                      json_object_get(app->config_source, "release")))
        waiters_report_progress(app, "it stays in its deployed release; changed files need `drover deploy`");
    if (!change->should_start)
        app_apply_event(
            app, &(struct model_event){ .type = MODEL_EVENT_SCALE, .worker_count = change->worker_count });
    else if (mode == UPDATE_RELOAD && model_can_reload(&app->model, &change->generation->definition.config))
        reload_app(change);
    else
        start_app(change, retries_start);
    app_commit_config_source(app);
    app_notify_changed(app);
}

static void apply_deferred_update(const struct deferred_update *update, struct operation *operation)
{
    if (json_get_bool(update->resolved_config, "needs_client") && !operation_has_observer(operation))
        operation_fail(operation, "a deploy is cancelled, since its command ended before the rollout began");
    else
        apps_apply_config(update->resolved_config, update->mode, false, operation);
}

/* The update is validated and bound again when it is due. */
static void defer_change(const struct app_change *change, const json_t *resolved_config,
                         json_t *definition_json, enum update_mode mode, struct operation *operation)
{
    json_t *copy = json_copy((json_t *)resolved_config);
    json_object_del(copy, "settings");
    json_object_del(copy, "whole");
    change->app->supervision.should_prune_listeners = true;
    if (json_object_set_new(copy, "apps", json_pack("[O]", definition_json)) < 0 ||
        json_object_set_new(copy, "was_deferred", json_true()) < 0) {
        json_decref(copy);
        operation_fail(operation, "%s: out of memory", change->app->name);
        return;
    }
    deploy_hooks_defer_update(&change->generation->definition,
                              (struct deferred_update){ copy, mode, apply_deferred_update }, operation);
}

static void commit_or_defer_change(struct app_change *change, const json_t *resolved_config,
                                   json_t *definition_json, enum update_mode mode, bool retries_start,
                                   struct operation *operation)
{
    const struct app_definition *definition = &change->generation->definition;
    bool was_deferred = json_get_bool(resolved_config, "was_deferred");
    change->is_rollback = json_get_bool(resolved_config, "is_rollback");
    if (change->should_start && !was_deferred &&
        (model_must_defer_update(&change->app->model, &definition->config) ||
         deploy_hooks_has_deferred_update(change->app))) {
        defer_change(change, resolved_config, definition_json, mode, operation);
        return;
    }
    change->skips_pre_deploy = was_deferred || change->is_rollback;
    if (change->is_rollback || !change->should_start) {
        commit_change(change, mode, retries_start, operation);
        return;
    }
    struct operation *rollout = deploy_hooks_wrap_operation(definition, operation);
    commit_change(change, mode, retries_start, rollout);
    operation_release(rollout);
}

/* Every app is parsed and bound before any is changed, so that an error in one changes nothing. */
bool apps_apply_config(const json_t *resolved_config, enum update_mode mode, bool retries_start,
                       struct operation *operation)
{
    const json_t *definitions = json_object_get(resolved_config, "apps");
    const json_t *settings = json_object_get(resolved_config, "settings");
    size_t app_count = json_array_size(definitions);
    AUTO_FREE struct app_change *changes = calloc(app_count + 1, sizeof *changes);
    struct error err;
    int result = !changes              ? error_no_memory(&err)
                 : primary.is_stopping ? error_set(&err, ESHUTDOWN, "drover is stopping")
                                       : 0;
    for (size_t i = 0; changes && i < app_count && result == 0; i++) {
        result = prepare_change(&changes[i], resolved_config, json_array_get(definitions, i), mode, &err);
        for (size_t earlier = 0; changes[i].app && earlier < i; earlier++) {
            if (changes[earlier].app == changes[i].app) {
                result = error_set(&err, EEXIST, "the resolved config has %s twice", changes[i].app->name);
                changes[i].app = nullptr;
            }
        }
    }
    if (result == 0 && (json_object_size(settings) > 0 || json_get_bool(resolved_config, "whole")))
        result = primary_configure(settings, &err);
    if (result < 0)
        operation_fail(operation, "%s", err.text);

    for (struct app_change *change = changes; changes && change < changes + app_count; change++) {
        struct app *app = change->app;
        if (!app)
            continue;
        app_mark_dirty(app);
        if (result == 0) {
            change->generation->config_source = json_incref(json_object_get(resolved_config, "source"));
            commit_or_defer_change(change, resolved_config,
                                   json_array_get(definitions, (size_t)(change - changes)), mode,
                                   retries_start, operation);
        } else if (change->is_new) {
            app_free(app);
        } else {
            app->supervision.should_prune_listeners = true;
        }
    }
    return result == 0;
}

void app_stop(struct app *app, struct operation *operation)
{
    if (app->model.is_running)
        event_emit(EVENT_STOP, app, NO_SLOT, "stopping");
    app->supervision.last_stop_serial = ++last_stop_serial;
    app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_STOP,
                                                .has_dependents = dependencies_has_dependents(app) });
    deploy_hooks_cancel(app, operation);
    app_notify_changed(app);
    waiters_fail(app, WAIT_FOR_RUNNING, nullptr, "was stopped meanwhile");
    waiters_add(app, WAIT_FOR_STOPPED, operation);
}

void app_delete(struct app *app, struct operation *operation)
{
    app_stop(app, operation);
    app->supervision.is_deleting = true;
}

/* A Node process cannot become a cluster worker while it runs, so a rollout replaces it. */
static int reload_as_cluster(struct app *app, const struct generation *target, int worker_count,
                             struct operation *operation, struct error *err)
{
    AUTO_JSON json_t *json = json_loads(target->definition.json, 0, nullptr);
    if (!json)
        return error_no_memory(err);
    struct app_change change = { .app = app,
                                 .generation = app_add_generation(app, json, err),
                                 .should_start = true,
                                 .worker_count = worker_count };
    if (!change.generation || app_definition_convert_to_cluster(&change.generation->definition, err) < 0)
        return -err->code;
    change.generation->config_source = json_incref(target->config_source ?: app->config_source);
    commit_change(&change, UPDATE_RELOAD, false, operation);
    return 0;
}

/* Both the stable generation and the candidate may run in the new slots. */
static int convert_generations_to_cluster(struct app *app, struct error *err)
{
    FOR_EACH (generation, app->generations)
        if (generation->definition.config.is_single_instance &&
            app_definition_convert_to_cluster(&generation->definition, err) < 0)
            return -err->code;
    return 0;
}

void app_scale(struct app *app, int worker_count, struct operation *operation)
{
    const struct app_model *model = &app->model;
    const struct generation *target = app_find_generation(app, model_get_target_generation(model).number);
    struct error err;
    bool needs_rollout =
        worker_count > 1 && model_is_active(model) && target->definition.config.runtime == RUNTIME_NODE &&
        (target->definition.config.is_single_instance || model->stable.config->is_single_instance);
    if (app_reserve_slots(app, worker_count, app_get_definition(app), &err) < 0 ||
        app_reserve_slots(app, worker_count, &target->definition, &err) < 0 ||
        (worker_count > model->worker_count &&
         file_conflicts_check(app, &target->definition.config, worker_count, &err) < 0) ||
        (needs_rollout      ? reload_as_cluster(app, target, worker_count, operation, &err)
         : worker_count > 1 ? convert_generations_to_cluster(app, &err)
                            : 0) < 0) {
        operation_fail(operation, "%s: %s", app->name, err.text);
        return;
    }
    if (worker_count != model->worker_count)
        event_emit(EVENT_SCALE, app, NO_SLOT, "scaling from %d to %d workers", model->worker_count,
                   worker_count);
    if (needs_rollout)
        return;
    app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_SCALE, .worker_count = worker_count });
    if (model->is_running)
        waiters_add(app, WAIT_FOR_WORKER_COUNT, operation);
}

bool app_run_job(struct app *app)
{
    return app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_RUN_JOB }).type != ACTION_NONE;
}

void app_kill_workers(struct app *app)
{
    app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_KILL });
}
