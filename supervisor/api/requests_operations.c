/* The requests that start an operation. The response is sent when the operation completes. */
#include <limits.h>
#include <string.h>

#include "supervisor/api/requests.h"
#include "supervisor/base/json.h"
#include "supervisor/core/daemon_ops.h"
#include "supervisor/lifecycle/app_commands.h"
#include "supervisor/lifecycle/slot_commands.h"
#include "supervisor/recorder/spool.h"

typedef void operation_starter(const struct request *request, struct operation *operation);

static int get_update_mode(const struct request *request, struct operation *operation)
{
    static const char *const mode_names[] = { [UPDATE_NONE] = "nothing",
                                              [UPDATE_RELOAD] = "reload",
                                              [UPDATE_RESTART] = "restart" };
    int update_mode = request_get_choice_index(request, "renewal", mode_names, countof(mode_names));
    if (update_mode < 0)
        operation_fail(operation, "renewal must be nothing, reload or restart");
    return update_mode;
}

static void start_apply(const struct request *request, struct operation *operation)
{
    int update_mode = get_update_mode(request, operation);
    const json_t *configs = json_object_get(request->json, "plan");
    size_t count = json_is_array(configs) ? json_array_size(configs) : 1;
    for (size_t i = 0; update_mode >= 0 && i < count; i++) {
        const json_t *config = json_is_array(configs) ? json_array_get(configs, i) : configs;
        if (json_is_array(json_object_get(config, "apps")) &&
            json_is_object(json_object_get(config, "source")))
            apps_apply_config(config, update_mode, json_get_bool(request->json, "persist"), operation);
        else
            operation_fail(operation, "a plan needs a source and apps");
    }
}

static void start_refresh(const struct request *request, struct operation *operation)
{
    int update_mode = get_update_mode(request, operation);
    if (update_mode >= 0)
        apps_resolve_and_apply(request->apps, request->app_count, update_mode,
                               json_object_get(request->json, "env"), operation);
}

/* `run_on_app` is called for an app that has no entry in "slots", and may be nullptr. */
static void run_for_each_app(const struct request *request, struct operation *operation,
                             void (*run_on_app)(struct app *, struct operation *),
                             void (*run_on_slots)(struct app *, const json_t *, struct operation *))
{
    for (size_t i = 0; i < request->app_count; i++) {
        struct app *app = request->apps[i];
        const json_t *slots = json_object_get(json_object_get(request->json, "slots"), app->name);
        if (slots || !run_on_app)
            run_on_slots(app, slots, operation);
        else
            run_on_app(app, operation);
    }
}

static void start_stop(const struct request *request, struct operation *operation)
{
    run_for_each_app(request, operation, app_stop, app_stop_slots);
}

static void start_delete(const struct request *request, struct operation *operation)
{
    run_for_each_app(request, operation, app_delete, app_delete_slots);
}

static void start_replace(const struct request *request, struct operation *operation)
{
    run_for_each_app(request, operation, nullptr, app_replace_slots);
}

static void start_scale(const struct request *request, struct operation *operation)
{
    json_int_t requested_count = MAX(MIN(json_get_integer(request->json, "count"), INT_MAX), INT_MIN);
    for (size_t i = 0; i < request->app_count; i++) {
        struct app *app = request->apps[i];
        json_int_t count =
            requested_count + (json_get_bool(request->json, "relative") ? app->model.worker_count : 0);
        if (count < 1 || count > MAX_WORKERS)
            operation_fail(operation,
                           "%s cannot have %lld workers: the range is 1 to %d, and `drover stop` ends all",
                           app->name, count, MAX_WORKERS);
        else
            app_scale(app, (int)count, operation);
    }
}

static void start_run_job(const struct request *request, struct operation *operation)
{
    for (size_t i = 0; i < request->app_count; i++) {
        struct app *app = request->apps[i];
        if (!app_get_definition(app)->config.schedule)
            operation_fail(operation, "%s has no schedule", app->name);
        else if (!app_run_job(app))
            operation_fail(operation, "%s is stopped, or its last run has not ended", app->name);
    }
}

static void start_upgrade(const struct request *request, struct operation *operation)
{
    primary_upgrade(json_get_string(request->json, "program"), operation);
}

static void start_flush_history(const struct request *, struct operation *operation)
{
    spool_flush(operation);
}

static void on_operation_progress(void *session, const char *text)
{
    session_send_progress(session, json_from_text(text));
}

static void on_operation_done(void *session, const char *failure)
{
    if (failure)
        session_send_error(session, failure);
    else
        session_send_result(session, json_null());
}

static void on_client_disconnected(void *operation)
{
    operation_detach_observer(operation);
}

static void submit_operation(const struct request *request, operation_starter *start)
{
    static const struct operation_observer observer = { on_operation_progress, on_operation_done };
    if (!session_defer_response(request->session, false))
        return;
    struct operation *operation = operation_new(&observer, request->session);
    if (!operation) {
        session_send_result(request->session, nullptr);
        return;
    }
    session_set_cancel_callback(request->session, on_client_disconnected, operation);
    start(request, operation);
    operation_submit(operation);
}

bool request_start_operation(const struct request *request, const char *name)
{
    static const struct {
        const char *name;
        operation_starter *start;
    } operations[] = {
        { "apply", start_apply },     { "refresh", start_refresh }, { "stop", start_stop },
        { "delete", start_delete },   { "scale", start_scale },     { "run_job", start_run_job },
        { "upgrade", start_upgrade }, { "replace", start_replace }, { "flush_history", start_flush_history },
    };
    for (size_t i = 0; i < countof(operations); i++) {
        if (strcmp(operations[i].name, name) == 0) {
            submit_operation(request, operations[i].start);
            return true;
        }
    }
    return false;
}
