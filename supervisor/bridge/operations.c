#include "supervisor/bridge/operations.h"

#include <string.h>

#include "supervisor/bridge/app_file.h"
#include "supervisor/bridge/command_process.h"
#include "supervisor/bridge/primary_client.h"
#include "supervisor/cli/pm2_process.h"
#include "supervisor/client/format.h"
#include "supervisor/config/pm2_app.h"

constexpr int MAX_RUNNING_OPERATIONS = 64;
/* The library sends up to 10 deletes at once. Deleting them together restarts no other instance. */
constexpr msec_t DELETE_BATCH_DELAY_MS = 30;

struct app_operation {
    struct app_operation *next;
    struct peer *peer; /* nullptr after it has disconnected */
    const char *command;
    char *app;
    json_t *requests;     /* [[request id, pm_id or null for all]] that wait for a response */
    json_t *unclaimed;    /* the records of the app's instances for which no call has arrived yet */
    json_t *processes;    /* the records for the responses */
    char *app_file;       /* the file that this operation has written, or nullptr */
    json_t *previous_app; /* its earlier content, or nullptr */
    ev_timer delete_timer;
    struct command_process process;
    bool is_done;
};

static struct app_operation *operations;

static void free_operation(struct app_operation *operation)
{
    LIST_UNLINK(operations, operation);
    json_decref(operation->requests);
    json_decref(operation->unclaimed);
    json_decref(operation->processes);
    json_decref(operation->previous_app);
    free(operation->app_file);
    free(operation->app);
    free(operation);
}

static bool has_command(const struct app_operation *operation, const char *command)
{
    return strcmp(operation->command, command) == 0;
}

static void send_response(const struct app_operation *operation, const json_t *request_id,
                          const json_t *pm_id)
{
    json_t *process = find_process_by_id(operation->processes, pm_id);
    peer_send_result(operation->peer, request_id,
                     json_is_null(pm_id) ? json_incref(operation->processes) : json_incref(process) ?: json_object());
}

/* Returns nullptr, or the reason for a failure, which is in `err`. */
static const char *update_processes(struct app_operation *operation, struct error *err)
{
    size_t i;
    json_t *process;
    if (has_command(operation, "delete")) {
        json_array_foreach (operation->processes, i, process)
            json_object_set_new(json_object_get(process, "pm2_env"), "status", json_string("stopped"));
        return nullptr;
    }
    AUTO_JSON json_t *processes = nullptr;
    if (primary_fetch_processes(&processes, err) < 0)
        return err->text;
    json_decref(operation->processes);
    operation->processes = filter_processes_by_name(processes, operation->app);
    /* In PM2, the results of a start are Node's Worker or ChildProcess objects. */
    json_array_foreach (operation->processes, i, process)
        json_object_set_new(process, "process", json_pack("{sO}", "pid", json_object_get(process, "pid")));
    return nullptr;
}

static void finish_operation(struct app_operation *operation, const char *failure)
{
    struct error err;
    if (failure && operation->previous_app)
        (void)app_file_write(operation->app_file, operation->previous_app, &err);
    if (!failure && operation->peer)
        failure = update_processes(operation, &err);
    for (size_t i = 0; operation->peer && i < json_array_size(operation->requests); i++) {
        const json_t *request = json_array_get(operation->requests, i);
        if (failure)
            peer_send_error(operation->peer, json_array_get(request, 0), failure);
        else
            send_response(operation, json_array_get(request, 0), json_array_get(request, 1));
    }
    operation->is_done = true;
    if (failure || !operation->peer || json_array_size(operation->unclaimed) == 0)
        free_operation(operation);
}

static void on_command_done(struct command_process *process, const char *failure)
{
    finish_operation(CONTAINER_OF(process, struct app_operation, process), failure);
}

/* `pm_id` is nullptr if the response is an array of all instances. */
static void add_request(struct app_operation *operation, const struct call *call, json_t *pm_id)
{
    json_array_append_new(operation->requests, json_pack("[O O?]", call->id, pm_id));
}

static struct app_operation *create_operation(const struct call *call, const char *app, json_t *pm_id,
                                              struct error *err)
{
    if (app[0] == '-') {
        error_set(err, EINVAL,
                  "the app name \"%s\" begins with a dash, so a command would take it for a flag", app);
        return nullptr;
    }
    int running_count = 0;
    FOR_EACH (other, operations)
        running_count += !other->is_done;
    if (running_count >= MAX_RUNNING_OPERATIONS) {
        error_set(err, EBUSY, "%d operations are in progress: try again when one has ended", running_count);
        return nullptr;
    }
    struct app_operation *operation = exit_if_null(malloc(sizeof *operation));
    *operation = (struct app_operation){ .next = operations,
                                         .peer = call->peer,
                                         .command = call->command,
                                         .app = text_copy(app),
                                         .requests = json_array(),
                                         .process.on_done = on_command_done };
    operations = operation;
    add_request(operation, call, pm_id);
    return operation;
}

/* Runs the command of `operation` with `arguments`. It may free `operation`. */
static void run_command(struct app_operation *operation, const struct string_list *arguments,
                        const json_t *env, const char *directory)
{
    AUTO_STRING_LIST struct string_list argv = {};
    string_list_push(&argv, "drover");
    string_list_push(&argv, operation->command);
    string_list_extend(&argv, arguments, 0);
    struct error err;
    if (command_process_start(&operation->process, &argv, env, directory, &err) < 0)
        finish_operation(operation, err.text);
}

const json_t *fetch_process(const json_t *id, json_t **processes, struct error *err)
{
    if (primary_fetch_processes(processes, err) < 0)
        return nullptr;
    const json_t *process = find_process_by_id(*processes, id);
    AUTO_FREE char *text = id ? pm2_value_to_text(id) : nullptr;
    if (!process)
        error_set(err, ENOENT, "%s : id unknown", text ?: "undefined");
    return process;
}

/* The CLI would take the id for the name of an app or namespace, if one has that name. */
static int push_id_target(struct string_list *arguments, const json_t *processes, const json_t *pm_id,
                          struct error *err)
{
    struct formatted_value target = format_value("%lld", json_integer_value(pm_id));
    size_t i;
    const json_t *process;
    json_array_foreach (processes, i, process)
        if (strcmp(get_text_member(process, "name"), target.text) == 0 ||
            strcmp(pm2_get_process_text(process, "namespace"), target.text) == 0)
            return error_set(err, EINVAL,
                             "the id %s is ambiguous: it is also the name of an app or namespace",
                             target.text);
    string_list_push(arguments, target.text);
    return 0;
}

/* Returns a new object with the variables in `env`, without those that the library adds for itself. */
static json_t *extract_variables(const json_t *env, const char *app)
{
    json_t *variables = json_object(), *value;
    const char *name;
    json_object_foreach ((json_t *)env, name, value) {
        bool is_module_config = strcmp(name, app) == 0 &&
                                (json_is_object(value) || strcmp(json_string_value(value) ?: "", "{}") == 0);
        if (!json_is_null(value) && !is_module_config &&
            !is_word_in_list(
                name, "current_conf updateEnv io PM2_HOME PM2_PROGRAMMATIC PM2_JSON_PROCESSING PM2_USAGE"))
            json_object_set(variables, name, value);
    }
    return variables;
}

/* ---- Starting */

static bool is_name_in_use(const json_t *processes, const char *name)
{
    FOR_EACH (operation, operations)
        if (!operation->is_done && strcmp(operation->app, name) == 0)
            return true;
    return find_by_name(processes, name);
}

int operation_start_app(const struct call *call, struct error *err)
{
    AUTO_JSON json_t *app = app_file_convert_record(call->argument);
    AUTO_JSON json_t *processes = nullptr;
    const char *requested_name = json_get_string(call->argument, "name");
    if (!app || !requested_name)
        return error_set(err, EINVAL, "prepare needs an object with name and pm_exec_path");
    if (primary_fetch_processes(&processes, err) < 0)
        return -err->code;
    /* PM2 lets apps share a name. `drover start --force` numbers them in the same way. */
    AUTO_FREE char *name = text_copy(requested_name);
    for (int number = 2; is_name_in_use(processes, name); number++)
        text_replace(&name, text_printf("%s-%d", requested_name, number));
    json_object_set_new(app, "name", json_string(name));
    AUTO_FREE char *path = app_file_get_path(name, err);
    if (!path || app_file_write(path, app, err) < 0)
        return -err->code;
    struct app_operation *operation = create_operation(call, name, nullptr, err);
    if (!operation)
        return -err->code;
    AUTO_JSON json_t *env = extract_variables(json_object_get(call->argument, "env"), requested_name);
    run_command(operation, &(struct string_list){ &path, 1 }, env, json_get_string(call->argument, "pm_cwd"));
    return 0;
}

int operation_add_instance(const struct call *call, struct error *err)
{
    AUTO_JSON json_t *processes = nullptr;
    const json_t *process = fetch_process(call->argument, &processes, err);
    struct app_operation *operation =
        process ? create_operation(call, get_text_member(process, "name"), nullptr, err) : nullptr;
    if (!operation)
        return -err->code;
    run_command(operation, &(struct string_list){ (char *[]){ operation->app, "+1" }, 2 }, nullptr, nullptr);
    return 0;
}

/* ---- Stopping, restarting and reloading */

static bool remove_process(json_t *processes, const json_t *pm_id)
{
    for (size_t i = 0; i < json_array_size(processes); i++)
        if (json_equal(json_object_get(json_array_get(processes, i), "pm_id"), pm_id))
            return json_array_remove(processes, i) == 0;
    return false;
}

/* Returns whether an earlier call's command covers `pm_id`, in which case `call` shares its result. */
static bool join_operation(const struct call *call, json_t *pm_id)
{
    FOR_EACH (operation, operations) {
        if (operation->peer != call->peer || !has_command(operation, call->command) ||
            (operation->is_done && !call->peer->was_last_call_notify) ||
            !remove_process(operation->unclaimed, pm_id))
            continue;
        if (!operation->is_done) {
            add_request(operation, call, pm_id);
            return true;
        }
        send_response(operation, call->id, pm_id);
        if (json_array_size(operation->unclaimed) == 0)
            free_operation(operation);
        return true;
    }
    return false;
}

/* Frees the ended operations of `peer` on `app`, or on all apps if it is nullptr. */
static void free_done_operations(const struct peer *peer, const char *app)
{
    for (struct app_operation *operation = operations, *next; operation; operation = next) {
        next = operation->next;
        if (operation->is_done && operation->peer == peer && (!app || strcmp(operation->app, app) == 0))
            free_operation(operation);
    }
}

/* `current_conf` has a script if the caller passed a file or an app object. If the app was not started by a
 * client, it has a file or flags of its own, which the command resolves again. */
static int update_app_file(struct app_operation *operation, const json_t *current_conf, struct error *err)
{
    if (!json_object_get(current_conf, "script"))
        return 0;
    AUTO_JSON json_t *report = nullptr;
    operation->app_file = app_file_get_path(operation->app, err);
    if (!operation->app_file || primary_fetch_report(false, &report, err) < 0)
        return -err->code;
    if (strcmp(get_text_member(find_by_name(json_object_get(report, "apps"), operation->app), "file"),
               operation->app_file) != 0)
        return 0;
    operation->previous_app = json_load_file(operation->app_file, 0, nullptr);
    AUTO_JSON json_t *app = json_deep_copy(operation->previous_app);
    app_file_merge_settings(app, current_conf);
    return app ? app_file_write(operation->app_file, app, err) : 0;
}

int operation_update_app(const struct call *call, struct error *err)
{
    json_t *id = json_object_get(call->argument, "id") ?: (json_t *)call->argument;
    if (json_is_integer(id) && join_operation(call, id))
        return 0;
    AUTO_JSON json_t *processes = nullptr;
    AUTO_STRING_LIST struct string_list arguments = {};
    const json_t *process = fetch_process(id, &processes, err);
    if (!process)
        return -err->code;
    const char *app = get_text_member(process, "name");
    json_t *pm_id = json_object_get(process, "pm_id");
    if (json_is_integer(id))
        string_list_push(&arguments, app);
    else if (push_id_target(&arguments, processes, pm_id, err) < 0)
        return -err->code;
    free_done_operations(call->peer, app);
    struct app_operation *operation = create_operation(call, app, pm_id, err);
    if (!operation)
        return -err->code;
    if (json_is_integer(id)) {
        operation->unclaimed = filter_processes_by_name(processes, app);
        remove_process(operation->unclaimed, pm_id);
    }
    const json_t *env = json_object_get(call->argument, "env");
    AUTO_JSON json_t *variables = extract_variables(env, app);
    bool should_update_env = json_object_size(variables) > 0;
    if (should_update_env)
        string_list_push(&arguments, "--update-env");
    if (update_app_file(operation, json_object_get(env, "current_conf"), err) < 0)
        finish_operation(operation, err->text);
    else
        run_command(operation, &arguments, should_update_env ? variables : nullptr, nullptr);
    return 0;
}

/* ---- Deleting. It removes only the ids that were sent, because `scale` sends single ones as numbers. */

static void on_delete_timer(struct ev_loop *, ev_timer *timer, int)
{
    struct app_operation *operation = CONTAINER_OF(timer, struct app_operation, delete_timer);
    AUTO_JSON json_t *remaining = filter_processes_by_name(operation->processes, operation->app);
    AUTO_STRING_LIST struct string_list arguments = {};
    struct error err;
    int result = 0;
    for (size_t i = 0; i < json_array_size(operation->requests); i++) {
        const json_t *pm_id = json_array_get(json_array_get(operation->requests, i), 1);
        if (remove_process(remaining, pm_id) &&
            push_id_target(&arguments, operation->processes, pm_id, &err) < 0)
            result = -err.code;
    }
    if (json_array_size(remaining) == 0)
        run_command(operation, &(struct string_list){ (char *[]){ operation->app }, 1 }, nullptr, nullptr);
    else if (result < 0)
        finish_operation(operation, err.text);
    else
        run_command(operation, &arguments, nullptr, nullptr);
}

int operation_delete_instance(const struct call *call, struct error *err)
{
    AUTO_JSON json_t *processes = nullptr;
    const json_t *process = fetch_process(call->argument, &processes, err);
    if (!process)
        return -err->code;
    const char *app = get_text_member(process, "name");
    json_t *pm_id = json_object_get(process, "pm_id");
    FOR_EACH (operation, operations) {
        if (operation->peer == call->peer && ev_is_active(&operation->delete_timer) &&
            strcmp(operation->app, app) == 0) {
            add_request(operation, call, pm_id);
            return 0;
        }
    }
    struct app_operation *operation = create_operation(call, app, pm_id, err);
    if (!operation)
        return -err->code;
    operation->processes = json_incref(processes);
    ev_now_update(EV_DEFAULT);
    ev_timer_init(&operation->delete_timer, on_delete_timer, msec_to_seconds(DELETE_BATCH_DELAY_MS), 0);
    ev_timer_start(EV_DEFAULT, &operation->delete_timer);
    return 0;
}

void operations_detach_peer(const struct peer *peer)
{
    free_done_operations(peer, nullptr);
    FOR_EACH (operation, operations)
        if (operation->peer == peer)
            operation->peer = nullptr;
}

bool operations_are_running(void)
{
    FOR_EACH (operation, operations)
        if (!operation->is_done)
            return true;
    return false;
}
