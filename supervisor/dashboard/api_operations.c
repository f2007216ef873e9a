/* The API's operations on an app. */
#include <inttypes.h>
#include <microhttpd.h>

#include "supervisor/client/format.h"
#include "supervisor/config/settings.h"
#include "supervisor/config/text.h"
#include "supervisor/dashboard/api_handlers.h"
#include "supervisor/dashboard/cli_process.h"
#include "supervisor/dashboard/operations.h"

static int parse_wait_parameter(const struct api_request *request, bool *should_wait, struct error *err)
{
    const json_t *parameter = json_object_get(request->parameters, "wait");
    *should_wait = json_is_true(parameter);
    if (parameter && !json_is_boolean(parameter) &&
        parse_bool(json_string_value(parameter) ?: "?", should_wait, err) < 0)
        return error_set(err, EINVAL, "wait must be true or false");
    return 0;
}

static json_t *get_operation(int id, bool should_wait, struct error *err)
{
    json_t *operation = operation_get_json(id, should_wait);
    if (!operation)
        error_set(err, ENOENT, "the operation does not exist, or is no longer kept");
    return operation;
}

/* Runs `drover COMMAND APP`, followed by `number` unless it is 0. */
static json_t *start_operation(struct api_request *request, const char *action, const char *command,
                               int64_t number, struct error *err)
{
    AUTO_STRING_LIST struct string_list arguments = {};
    string_list_push(&arguments, command);
    cli_add_app_argument(&arguments, request->path_argument);
    if (number)
        string_list_pushf(&arguments, "%" PRId64, number);
    bool should_wait;
    if (parse_wait_parameter(request, &should_wait, err) < 0)
        return nullptr;
    int id = operation_start(request->path_argument, action, &arguments, err);
    if (id < 0)
        return nullptr;
    request->http_status = should_wait ? MHD_HTTP_OK : MHD_HTTP_ACCEPTED;
    return get_operation(id, should_wait, err);
}

json_t *api_reload_app(struct api_request *request, struct error *err)
{
    return start_operation(request, "reload", "reload", 0, err);
}

json_t *api_restart_app(struct api_request *request, struct error *err)
{
    return start_operation(request, "restart", "restart", 0, err);
}

json_t *api_stop_app(struct api_request *request, struct error *err)
{
    return start_operation(request, "stop", "stop", 0, err);
}

/* `drover start NAME` would run a file called NAME in the current directory, so `restart` is used. */
json_t *api_start_app(struct api_request *request, struct error *err)
{
    const char *state = get_text_member(request->app, "state");
    if (is_word_in_list(state, "stopped errored"))
        return start_operation(request, "start", "restart", 0, err);
    error_set(err, EALREADY, "%s is %s: only a stopped or errored app can be started", request->path_argument,
              state);
    return nullptr;
}

json_t *api_scale_app(struct api_request *request, struct error *err)
{
    int64_t worker_count = 0;
    if (api_request_get_integer(request, "workers", 1, MAX_WORKERS, &worker_count, err) < 0)
        return nullptr;
    if (worker_count)
        return start_operation(request, "scale", "scale", worker_count, err);
    error_set(err, EINVAL, "the parameter workers is required");
    return nullptr;
}

json_t *api_roll_back_app(struct api_request *request, struct error *err)
{
    int64_t release_id = 0;
    if (api_request_get_integer(request, "release", 1, INT32_MAX, &release_id, err) < 0)
        return nullptr;
    return start_operation(request, "rollback", "rollback", release_id, err);
}

json_t *api_get_operations(struct api_request *, struct error *)
{
    return operations_get_json();
}

json_t *api_get_operation(struct api_request *request, struct error *err)
{
    bool should_wait;
    if (parse_wait_parameter(request, &should_wait, err) < 0)
        return nullptr;
    char *end;
    long id = strtol(request->path_argument, &end, 10);
    return get_operation(*end || id < 0 || id > INT32_MAX ? 0 : (int)id, should_wait, err);
}
