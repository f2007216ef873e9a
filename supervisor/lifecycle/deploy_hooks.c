#include "supervisor/lifecycle/deploy_hooks.h"

#include "supervisor/base/clock.h"
#include "supervisor/base/json.h"
#include "supervisor/core/daemon_ops.h"
#include "supervisor/core/events.h"
#include "supervisor/lifecycle/dependencies.h"
#include "supervisor/lifecycle/hook_run.h"
#include "supervisor/lifecycle/waiters.h"
#include "supervisor/model/dependency_policy.h"

enum step_type {
    STEP_START,   /* pre_deploy of an app in START_AWAITS_PRE_DEPLOY */
    STEP_UPDATE,  /* dependencies and pre_deploy, then a deferred update */
    STEP_ROLLOUT, /* becomes STEP_POST_DEPLOY if the rollout succeeds */
    STEP_POST_DEPLOY,
};

/* It has its own copy of the definition, so that it may outlive its app. */
struct deploy_step {
    struct deploy_step *next;
    enum step_type type;
    struct app_definition definition;
    int generation; /* STEP_START */
    struct deferred_update update;
    struct operation *operation;
    struct operation *stop_operation; /* set if the step is cancelled */
    struct hook_run run;
};

static struct deploy_step *steps;
static int64_t freed_step_count;

static const char *get_app_name(const struct deploy_step *step)
{
    return step->definition.config.name;
}

static bool is_step_of(const struct deploy_step *step, const char *app_name)
{
    return strcmp(get_app_name(step), app_name) == 0;
}

static void free_step(struct deploy_step *step)
{
    LIST_UNLINK(steps, step);
    freed_step_count++;
    struct app *app = app_find(get_app_name(step));
    if (app)
        app_mark_dirty(app);
    operation_release(step->operation);
    if (step->stop_operation)
        operation_release(step->stop_operation);
    json_decref(step->update.resolved_config);
    app_definition_deinit(&step->definition);
    free(step);
}

static void finish_start(struct deploy_step *step, struct app *app, const char *failure)
{
    struct action action =
        app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_PRE_DEPLOY_FINISHED,
                                                    .generation.number = step->generation,
                                                    .exit_status = failure != nullptr });
    dependencies_report_failed_start(app, &action, failure);
}

static void finish_step(struct hook_run *run, const char *failure)
{
    struct deploy_step *step = CONTAINER_OF(run, struct deploy_step, run);
    struct app *app = app_find(get_app_name(step));
    bool is_cancelled = !app || step->stop_operation;
    if (is_cancelled) {
        if (step->type != STEP_START)
            operation_fail(step->operation, "%s: was stopped meanwhile", get_app_name(step));
    } else if (step->type == STEP_START) {
        finish_start(step, app, failure);
    } else if (failure) {
        const char *outcome =
            step->type == STEP_UPDATE ? "the running release is unchanged" : "the new release is running";
        event_emit(EVENT_RELOAD, app, NO_SLOT, "%s, but %s", outcome, failure);
        operation_fail(step->operation, "%s: %s: %s", app->name, outcome, failure);
    } else if (step->type == STEP_UPDATE) {
        step->update.apply(&step->update, step->operation);
    }
    free_step(step);
    if (!app)
        primary_check_finished();
}

static void on_hook_line(struct hook_run *run, const char *line)
{
    struct deploy_step *step = CONTAINER_OF(run, struct deploy_step, run);
    struct app *app = app_find(get_app_name(step));
    if (step->type != STEP_START)
        operation_report_progress(step->operation, "%s: %s", get_app_name(step), line);
    else if (app)
        waiters_report_progress(app, "%s", line);
}

/* Fails `operation` and returns nullptr if out of memory. */
static struct deploy_step *add_step(enum step_type type, const struct app_definition *definition,
                                    struct operation *operation)
{
    AUTO_JSON json_t *json = json_loads(definition->json, 0, nullptr);
    struct deploy_step *step = calloc(1, sizeof *step);
    struct error err;
    if (!step || !json || app_definition_from_json(json, &step->definition, &err) < 0) {
        operation_fail(operation, "%s: out of memory", definition->config.name);
        free(step);
        return nullptr;
    }
    step->type = type;
    step->operation = operation;
    step->run = (struct hook_run){ .on_line = on_hook_line, .on_done = finish_step };
    operation_retain(operation);
    LIST_ADD_LAST(steps, step);
    return step;
}

static bool has_step(const struct app *app, enum step_type type)
{
    FOR_EACH (step, steps)
        if (step->type == type && is_step_of(step, app->name))
            return true;
    return false;
}

void deploy_hooks_defer_update(const struct app_definition *definition, struct deferred_update update,
                               struct operation *operation)
{
    struct deploy_step *step = add_step(STEP_UPDATE, definition, operation);
    if (step)
        step->update = update;
    else
        json_decref(update.resolved_config);
}

bool deploy_hooks_has_deferred_update(const struct app *app)
{
    return has_step(app, STEP_UPDATE);
}

static void on_rollout_progress(void *context, const char *text)
{
    operation_report_progress(((struct deploy_step *)context)->operation, "%s", text);
}

static void on_rollout_done(void *context, const char *failure)
{
    struct deploy_step *step = context;
    step->type = STEP_POST_DEPLOY;
    if (!failure)
        return;
    operation_fail(step->operation, "%s", failure);
    free_step(step);
}

struct operation *deploy_hooks_wrap_operation(const struct app_definition *definition,
                                              struct operation *operation)
{
    static const struct operation_observer observer = { on_rollout_progress, on_rollout_done };
    struct deploy_step *step =
        definition->config.post_deploy ? add_step(STEP_ROLLOUT, definition, operation) : nullptr;
    struct operation *rollout = step ? operation_new(&observer, step) : nullptr;
    if (rollout)
        return rollout;
    if (step)
        on_rollout_done(step, "post_deploy cannot run: out of memory");
    operation_retain(operation);
    return operation;
}

void deploy_hooks_cancel(const struct app *app, struct operation *operation)
{
    for (struct deploy_step *step = steps, *next; step; step = next) {
        next = step->next;
        if (step->type == STEP_ROLLOUT || step->stop_operation || !is_step_of(step, app->name))
            continue;
        step->stop_operation = operation;
        operation_retain(operation);
        if (step->run.child.pid)
            hook_run_cancel(&step->run);
        else
            finish_step(&step->run, nullptr);
    }
}

static bool is_step_blocked(const struct deploy_step *step)
{
    bool is_earlier = true;
    FOR_EACH (other, steps) {
        is_earlier &= other != step;
        if (is_step_of(other, get_app_name(step)) &&
            (other->run.child.pid || (is_earlier && other->type == STEP_UPDATE && step->type == STEP_UPDATE)))
            return true;
    }
    return false;
}

static void start_post_deploy(struct deploy_step *step)
{
    struct app *app = app_find(get_app_name(step));
    if (app)
        app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_POST_DEPLOY_STARTED });
    hook_run_start(&step->run, "post_deploy", step->definition.config.post_deploy, &step->definition);
}

/* A dependency that the user has stopped does not prevent the update of an app that is running without it. */
static void advance_step(struct deploy_step *step)
{
    const struct app_config *config = &step->definition.config;
    AUTO_BUFFER struct buffer description = {};
    enum dependency_status status =
        step->type == STEP_UPDATE ? dependencies_get_status(config, &description) : DEPENDENCY_SATISFIED;
    if (status == DEPENDENCY_PENDING)
        return;
    if (status >= DEPENDENCY_FAILING)
        finish_step(&step->run, buffer_get_text(&description));
    else if (step->type == STEP_POST_DEPLOY)
        start_post_deploy(step);
    else if (config->pre_deploy && !json_get_bool(step->update.resolved_config, "is_rollback"))
        hook_run_start(&step->run, "pre_deploy", config->pre_deploy, &step->definition);
    else
        finish_step(&step->run, nullptr);
}

/* The step has an operation of its own, so that an upgrade waits for a retry that no command waits for. */
static void add_start_step(const struct app *app, enum step_type type)
{
    struct operation *operation = operation_new(nullptr, nullptr);
    if (!operation)
        return;
    struct deploy_step *step = add_step(type, app_get_definition(app), operation);
    if (step)
        step->generation = app->model.stable.number;
    operation_submit(operation);
}

void deploy_hooks_update(void)
{
    msec_t now = clock_get_ms();
    FOR_EACH (app, apps_get_first()) {
        if (model_is_pre_deploy_due(&app->model, now) && !has_step(app, STEP_START))
            add_start_step(app, STEP_START);
        if (model_is_post_deploy_due(&app->model) && !has_step(app, STEP_ROLLOUT) &&
            !has_step(app, STEP_POST_DEPLOY))
            add_start_step(app, STEP_POST_DEPLOY);
    }
    /* Advancing one step can free others, so the search restarts whenever one has finished. */
    for (struct deploy_step *step = steps; step;) {
        int64_t previous_count = freed_step_count;
        if (step->type != STEP_ROLLOUT && !is_step_blocked(step))
            advance_step(step);
        step = freed_step_count == previous_count ? step->next : steps;
    }
}

bool deploy_hooks_are_pending(void)
{
    return steps != nullptr;
}
