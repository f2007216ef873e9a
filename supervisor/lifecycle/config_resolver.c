/* Resolves apps' config sources again, in a `drover resolve` child process, since that can block on the
 * disk and run the user's code. */
#include <string.h>
#include <sys/mman.h>

#include "supervisor/base/child_process.h"
#include "supervisor/base/install_path.h"
#include "supervisor/base/json.h"
#include "supervisor/base/log.h"
#include "supervisor/core/primary.h"
#include "supervisor/lifecycle/app_commands.h"

constexpr msec_t RESOLVE_TIMEOUT_MS = 60000;

/* The apps of one config source. Requests run one at a time, so that they take effect in the order of
 * submission. */
struct resolve_request {
    struct resolve_request *next;
    json_t *source;
    json_t *stop_serials; /* by app name: its last_stop_serial at submission */
    bool is_whole;        /* the file determines which apps exist */
    enum update_mode mode;
    struct operation *operation;
};

static struct resolve_request *requests;
static struct child_process resolver;
static int output_fd = -1;

static bool is_still_requested(const struct resolve_request *request, const char *name)
{
    const struct app *app = app_find(name);
    const json_t *stop_serial = json_object_get(request->stop_serials, name);
    return stop_serial ? app && app->supervision.last_stop_serial == json_integer_value(stop_serial)
                       : request->is_whole && !app;
}

static bool contains_app(const json_t *resolved_config, const char *name)
{
    size_t i;
    json_t *definition;
    json_array_foreach (json_object_get(resolved_config, "apps"), i, definition)
        if (strcmp(json_get_string(definition, "name") ?: "", name) == 0)
            return true;
    return false;
}

static void apply_resolved_config(struct resolve_request *request, json_t *resolved_config)
{
    size_t i;
    const char *name;
    json_t *value;
    json_array_foreach (json_object_get(resolved_config, "warnings"), i, value) {
        log_printf(LOG_WARNING, "%s", json_string_value(value));
        operation_report_progress(request->operation, "warning: %s", json_string_value(value));
    }
    json_object_foreach (request->stop_serials, name, value) {
        if (!is_still_requested(request, name))
            operation_fail(request->operation, "%s: was stopped meanwhile", name);
        else if (!contains_app(resolved_config, name) && !request->is_whole)
            operation_fail(request->operation, "%s: its file no longer has it", name);
    }
    json_t *definitions = json_object_get(resolved_config, "apps");
    for (i = json_array_size(definitions); i-- > 0;)
        if (!is_still_requested(request, json_get_string(json_array_get(definitions, i), "name") ?: ""))
            json_array_remove(definitions, i);
    json_object_set_new(resolved_config, "whole", json_boolean(request->is_whole));
    if (!apps_apply_config(resolved_config, request->mode, request->is_whole, request->operation) ||
        !request->is_whole)
        return;
    json_object_foreach (request->stop_serials, name, value)
        if (is_still_requested(request, name) && !contains_app(resolved_config, name))
            app_delete(app_find(name), request->operation);
}

static void start_next_request(void);

static void finish_request(const char *failure)
{
    struct resolve_request *request = requests;
    requests = request->next;
    if (failure)
        operation_fail(request->operation, "%s; nothing was changed", failure);
    close_if_open(&output_fd);
    operation_release(request->operation);
    json_decref(request->source);
    json_decref(request->stop_serials);
    free(request);
}

static void on_resolver_exit(struct child_process *child, int)
{
    struct error err;
    AUTO_JSON json_t *resolved_config = nullptr;
    if (child->has_timed_out)
        error_set(&err, ETIMEDOUT, "reading the app's settings timed out after %g s (`drover resolve`)",
                  msec_to_seconds(RESOLVE_TIMEOUT_MS));
    else if (!(resolved_config = json_from_memfd(output_fd, RESOLVED_CONFIG_SIZE_LIMIT, &err)))
        error_set(&err, EIO, "`drover resolve` could not read the app's settings");
    const char *failure = resolved_config ? json_get_string(resolved_config, "error") : err.text;
    if (!failure)
        apply_resolved_config(requests, resolved_config);
    finish_request(failure);
    start_next_request();
}

static int start_resolver(const struct resolve_request *request, struct error *err)
{
    AUTO_CLOSE int source = json_to_memfd(request->source, err);
    if (source < 0)
        return source;
    output_fd = memfd_create("resolved-config", MFD_CLOEXEC);
    if (output_fd < 0)
        return error_sys(err, "create an anonymous file");
    struct path_buffer program = install_path_get("drover");
    struct spawn_options options = { .program = program.text,
                                     .argv = (char *[]){ program.text, "resolve", nullptr },
                                     .stdio = { source, output_fd, STDERR_FILENO } };
    resolver.on_exit = on_resolver_exit;
    return child_process_start(&resolver, &options, RESOLVE_TIMEOUT_MS, err);
}

static void start_next_request(void)
{
    struct error err;
    while (requests && resolver.pid == 0 && start_resolver(requests, &err) < 0)
        finish_request(err.text);
}

static struct resolve_request *find_or_add_request(struct resolve_request **batch, json_t *source,
                                                   enum update_mode mode, struct operation *operation)
{
    FOR_EACH (request, *batch)
        if (request->source == source || json_equal(request->source, source))
            return request;
    struct resolve_request *request = malloc(sizeof *request);
    if (!request)
        return nullptr;
    *request = (struct resolve_request){
        .source = json_incref(source), .stop_serials = json_object(), .mode = mode, .operation = operation
    };
    operation_retain(operation);
    LIST_ADD_LAST(*batch, request);
    return request;
}

static void add_app(struct resolve_request **batch, const struct app *app, enum update_mode mode,
                    struct operation *operation)
{
    const struct app_model *model = &app->model;
    json_t *source = model->rollout ? app_find_generation(app, model->candidate.number)->config_source
                                    : app->config_source;
    struct resolve_request *request = find_or_add_request(batch, source, mode, operation);
    if (!request || json_object_set_new(request->stop_serials, app->name,
                                        json_integer(app->supervision.last_stop_serial)) < 0)
        operation_fail(operation, "%s: out of memory", app->name);
}

static bool is_from_run_file(const struct resolve_request *request)
{
    const json_t *file = json_object_get(primary.config_source, "file");
    return file && json_equal(file, json_object_get(request->source, "file"));
}

void apps_resolve_and_apply(struct app *const *apps, size_t app_count, enum update_mode mode, json_t *env,
                            struct operation *operation)
{
    struct resolve_request *batch = nullptr, *whole_request = nullptr;
    for (size_t i = 0; i < app_count; i++)
        add_app(&batch, apps[i], mode, operation);
    if (app_count == 0) {
        FOR_EACH (app, apps_get_first())
            if (app->model.is_running)
                add_app(&batch, app, mode, operation);
        FOR_EACH (request, batch)
            request->is_whole = is_from_run_file(request) && (whole_request = request);
        if (!whole_request && json_object_get(primary.config_source, "file") &&
            (whole_request = find_or_add_request(&batch, primary.config_source, mode, operation)))
            whole_request->is_whole = true;
    }
    FOR_EACH (request, batch) {
        json_t *updated_source = env ? json_copy(request->source) : nullptr;
        struct error err;
        if (env && config_source_merge_environment(updated_source, env, &err) == 0) {
            json_decref(request->source);
            request->source = updated_source;
        } else if (env) {
            json_decref(updated_source);
            operation_fail(operation, "%s", err.text);
        }
    }
    LIST_ADD_LAST(requests, batch);
    start_next_request();
}
