#include "supervisor/bridge/bus_events.h"

#include <string.h>

#include "supervisor/bridge/primary_client.h"
#include "supervisor/cli/pm2_process.h"
#include "supervisor/client/format.h"
#include "supervisor/client/javascript_json.h"

json_t *bus_event_create(const json_t *process, const char *key, json_t *value)
{
    return json_pack("{so sI sO}", key, value, "at", (json_int_t)(clock_get_usec(CLOCK_REALTIME) / 1000),
                     "process", process);
}

void bus_events_publish_message(const json_t *line, event_publisher *publish)
{
    const json_t *text = json_object_get(line, "message");
    AUTO_JSON json_t *message =
        parse_javascript_json(json_string_value(text) ?: "", json_string_length(text));
    if (!message)
        return;
    AUTO_JSON json_t *process =
        json_pack("{sI ss ss}", "pm_id", json_get_integer(line, "id"), "name", get_text_member(line, "app"),
                  "namespace", json_get_string(line, "namespace") ?: "default");
    const char *type = json_get_string(message, "type");
    json_t *data = json_object_get(message, "data");
    if (type && data)
        publish(type, bus_event_create(process, "data", json_incref(data)));
    else
        publish("process:msg", bus_event_create(process, "raw", json_incref(message)));
}

/* `status` replaces the record's, unless it is nullptr. */
static void publish_process_event(const json_t *process, const char *event, bool is_manual,
                                  const char *status, event_publisher *publish)
{
    AUTO_JSON json_t *details = json_copy(json_object_get(process, "pm2_env"));
    if (status)
        json_object_set_new(details, "status", json_string(status));
    json_t *payload = bus_event_create(details, "event", json_string(event));
    json_object_set_new(payload, "manually", json_boolean(is_manual));
    publish("process:event", payload);
}

static bool has_status(const json_t *process, const char *status)
{
    return strcmp(pm2_get_process_text(process, "status"), status) == 0;
}

static bool has_entered_status(const json_t *before, const json_t *after, const char *status)
{
    return has_status(after, status) && !has_status(before, status);
}

/* `before` is nullptr for a new process. */
static void publish_process_changes(const json_t *before, const json_t *after, bool is_reload,
                                    event_publisher *publish)
{
    json_int_t old_pid = json_get_integer(before, "pid"), pid = json_get_integer(after, "pid");
    bool has_crashed =
        pm2_get_process_integer(after, "crash_count") > pm2_get_process_integer(before, "crash_count");
    bool is_respawn = has_crashed || has_status(before, "waiting restart");
    if (!before)
        publish_process_event(after, "start", true, nullptr, publish);
    /* A process can start and crash between two reports. */
    if ((old_pid && pid != old_pid) || has_crashed)
        publish_process_event(after, "exit", false, "stopped", publish);
    if (before && pid && pid != old_pid && !is_respawn)
        publish_process_event(after, is_reload ? "reload" : "restart", true, nullptr, publish);
    if (has_status(after, "online") && (pid != old_pid || !has_status(before, "online")))
        publish_process_event(after, "online", false, nullptr, publish);
    if (before && has_entered_status(before, after, "stopped") && !has_crashed)
        publish_process_event(after, "stop", true, nullptr, publish);
    if (has_entered_status(before, after, "errored"))
        publish_process_event(after, "restart overlimit", false, nullptr, publish);
}

void bus_events_publish_changes(const json_t *previous, const json_t *current, const json_t *reloading_apps,
                                event_publisher *publish)
{
    size_t i;
    const json_t *process;
    json_array_foreach (previous, i, process) {
        if (find_process_by_id(current, json_object_get(process, "pm_id")))
            continue;
        if (json_get_integer(process, "pid"))
            publish_process_event(process, "exit", false, "stopped", publish);
        publish_process_event(process, "delete", true, "stopped", publish);
    }
    json_array_foreach (current, i, process)
        publish_process_changes(find_process_by_id(previous, json_object_get(process, "pm_id")), process,
                                json_object_get(reloading_apps, get_text_member(process, "name")), publish);
}
