#include "supervisor/bridge/rpc.h"

#include <string.h>

#include "supervisor/bridge/frame.h"
#include "supervisor/bridge/operations.h"
#include "supervisor/bridge/primary_client.h"
#include "supervisor/cli/pm2_process.h"
#include "supervisor/client/format.h"
#include "supervisor/config/pm2_app.h"
#include "supervisor/config/settings.h"

/* Each handler responds to `call`, now or later, or returns a negative errno without responding. */

/* Takes ownership of `result`. */
static int respond(const struct call *call, json_t *result)
{
    peer_send_result(call->peer, call->id, result);
    return 0;
}

static int handle_list(const struct call *call, struct error *err)
{
    json_t *processes = nullptr;
    return primary_fetch_processes(&processes, err) < 0 ? -err->code : respond(call, processes);
}

static int handle_ping(const struct call *call, struct error *)
{
    return respond(call, json_pack("{ss}", "msg", "pong"));
}

static int handle_version(const struct call *call, struct error *)
{
    return respond(call, json_string(PM2_VERSION));
}

static int handle_no_op(const struct call *call, struct error *)
{
    return respond(call, json_null());
}

static int handle_reopen(const struct call *call, struct error *err)
{
    return primary_request(json_pack("{ss}", "do", "reopen"), nullptr, err) < 0
               ? -err->code
               : respond(call, json_object());
}

/* The library passes no callback, and throws if it gets a response. */
static int handle_kill(const struct call *, struct error *err)
{
    (void)primary_request(json_pack("{ss}", "do", "kill"), nullptr, err);
    return 0;
}

/* Sends `request` for the worker of `process`, and takes ownership of `request`. Returns the primary's result
 * as a count. */
static int send_worker_request(const json_t *process, json_t *request, struct error *err)
{
    AUTO_JSON json_t *count = nullptr;
    json_object_update_new(request, json_pack("{s[O] sI}", "apps", json_object_get(process, "name"), "slot",
                                              pm2_get_process_integer(process, "NODE_APP_INSTANCE")));
    return primary_request(request, &count, err) < 0 ? -err->code : (int)json_integer_value(count);
}

static int handle_reset(const struct call *call, struct error *err)
{
    AUTO_JSON json_t *processes = nullptr;
    const json_t *process = fetch_process(call->argument, &processes, err);
    if (!process || send_worker_request(process, json_pack("{ss}", "do", "reset"), err) < 0)
        return -err->code;
    return respond(call, json_incref(processes));
}

/* `name` is that of an app or namespace, or "all". If it is nullptr, `id` selects. */
static bool is_process_selected(const json_t *processes, const json_t *process, const json_t *id,
                                const char *name)
{
    if (!name)
        return process == find_process_by_id(processes, id);
    return strcmp(name, "all") == 0 || strcmp(name, get_text_member(process, "name")) == 0 ||
           strcmp(name, pm2_get_process_text(process, "namespace")) == 0;
}

static int handle_signal(const struct call *call, struct error *err)
{
    const json_t *signal_value = json_object_get(call->argument, "signal");
    const char *name = json_get_string(call->argument, "process_name");
    AUTO_FREE char *signal_text = signal_value ? pm2_value_to_text(signal_value) : text_copy("");
    AUTO_JSON json_t *processes = nullptr;
    int signal;
    if (parse_signal(signal_text, &signal, err) < 0 || primary_fetch_processes(&processes, err) < 0)
        return -err->code;
    const json_t *process;
    size_t i, match_count = 0;
    json_array_foreach (processes, i, process) {
        if (!is_process_selected(processes, process, json_object_get(call->argument, "process_id"), name))
            continue;
        match_count++;
        if (send_worker_request(process, json_pack("{ss si}", "do", "signal", "signal", signal), err) < 0)
            return -err->code;
    }
    return match_count ? respond(call, json_incref(processes))
                       : error_set(err, ENOENT, "Unknown process %s", name ? "name" : "id");
}

static int handle_send_data(const struct call *call, struct error *err)
{
    const json_t *packet = call->argument, *id = json_object_get(packet, "id");
    if (!id || !json_object_get(packet, "data") || !json_object_get(packet, "topic"))
        return error_set(err, EINVAL, "ID, DATA or TOPIC field is missing");
    AUTO_JSON json_t *processes = nullptr;
    AUTO_FREE char *id_text = pm2_value_to_text(id);
    const json_t *process = fetch_process(id, &processes, err);
    if (!process)
        return err->code == ENOENT ? error_set(err, ENOENT, "Process with ID <%s> unknown.", id_text)
                                   : -err->code;
    if (json_get_integer(process, "pid") == 0)
        return error_set(err, ESRCH, "Process with ID <%s> offline.", id_text);
    int count = send_worker_request(process, json_pack("{ss sO}", "do", "send", "message", packet), err);
    if (count == 0)
        return error_set(err, EPIPE, "Process with ID <%s> has no open IPC channel, or does not read it.",
                         id_text);
    return count < 0 ? count : respond(call, json_pack("{sb sO}", "success", true, "data", packet));
}

static bool has_action(const json_t *process, const json_t *name)
{
    size_t i;
    const json_t *action;
    json_array_foreach (json_object_get(json_object_get(process, "pm2_env"), "axm_actions"), i, action)
        if (json_equal(json_object_get(action, "action_name"), name))
            return true;
    return false;
}

/* The client waits on the bus for one `axm:reply` from each process that it counts. */
static int handle_trigger(const struct call *call, struct error *err)
{
    AUTO_JSON json_t *processes = nullptr;
    if (primary_fetch_processes(&processes, err) < 0)
        return -err->code;
    const json_t *process;
    size_t i;
    int process_count = 0;
    json_array_foreach (processes, i, process) {
        if (!is_process_selected(processes, process, json_object_get(call->argument, "id"),
                                 json_get_string(call->argument, "name")) ||
            !has_action(process, json_object_get(call->argument, "msg")))
            continue;
        int count =
            send_worker_request(process, json_pack("{ss sO}", "do", "send", "message", call->argument), err);
        if (count < 0)
            return count;
        process_count += count > 0;
    }
    return respond(call, json_pack("{si sb}", "process_count", process_count, "success", true));
}

static const struct method {
    const char *names;
    int (*handle)(const struct call *call, struct error *err);
    const char *command;
} methods[] = {
    { "getMonitorData", handle_list },
    { "prepare", operation_start_app, "start" },
    { "startProcessId restartProcessId", operation_update_app, "restart" },
    { "reloadProcessId softReloadProcessId", operation_update_app, "reload" },
    { "stopProcessId", operation_update_app, "stop" },
    { "deleteProcessId", operation_delete_instance, "delete" },
    { "duplicateProcessId", operation_add_instance, "scale" },
    { "sendDataToProcessId", handle_send_data },
    { "sendSignalToProcessId sendSignalToProcessName", handle_signal },
    { "msgProcess", handle_trigger },
    { "resetMetaProcessId", handle_reset },
    { "reloadLogs", handle_reopen },
    { "ping", handle_ping },
    { "getVersion", handle_version },
    { "killMe", handle_kill },
    /* The bus reports what has happened to a process, and a stopped app's files are not watched. */
    { "notifyByProcessId notifyKillPM2 stopWatch getSystemData", handle_no_op },
};

static int dispatch_call(struct call *call, const char *name, struct error *err)
{
    for (const struct method *method = methods; method < methods + countof(methods); method++) {
        if (is_word_in_list(name, method->names)) {
            call->command = method->command;
            return method->handle(call, err);
        }
    }
    return error_set(err, ENOSYS, "drover does not implement PM2's method \"%s\"", name);
}

static void handle_request(struct peer *peer, const json_t *body, json_t *id)
{
    const char *name = json_get_string(body, "method");
    struct call call = { .peer = peer,
                         .id = id,
                         .argument = json_array_get(json_object_get(body, "args"), 0) };
    struct error err;
    if (!name) {
        peer_send_error(peer, id, "the request is not a JSON object with a method");
        return;
    }
    if (dispatch_call(&call, name, &err) < 0)
        peer_send_error(peer, id, err.text);
    /* The library sends stopWatch just before each stop. */
    if (strcmp(name, "stopWatch") != 0)
        peer->was_last_call_notify = strcmp(name, "notifyByProcessId") == 0;
}

ssize_t rpc_handle_input(struct peer *peer, const char *bytes, size_t size)
{
    for (size_t offset = 0;;) {
        AUTO_JSON json_t *body = nullptr;
        AUTO_JSON json_t *id = nullptr;
        ssize_t frame_size = frame_decode_request(bytes + offset, size - offset, &body, &id);
        if (frame_size <= 0)
            return frame_size < 0 ? frame_size : (ssize_t)offset;
        handle_request(peer, body, id);
        offset += (size_t)frame_size;
    }
}
