#include "supervisor/daemon/modules.h"

#include "supervisor/api/control_socket.h"
#include "supervisor/api/endpoints.h"
#include "supervisor/api/home_recovery.h"
#include "supervisor/api/pm2_sockets.h"
#include "supervisor/base/checkpoint.h"
#include "supervisor/base/snapshot_schema.h"
#include "supervisor/core/daemon_ops.h"
#include "supervisor/core/events.h"
#include "supervisor/core/primary.h"
#include "supervisor/daemon/app_snapshot.h"
#include "supervisor/daemon/shutdown.h"
#include "supervisor/daemon/signals.h"
#include "supervisor/lifecycle/app_lifetime.h"
#include "supervisor/lifecycle/supervision.h"
#include "supervisor/lifecycle/watchdog.h"
#include "supervisor/logger/logger.h"
#include "supervisor/recorder/recorder.h"
#include "supervisor/recorder/spool.h"
#include "supervisor/systemd/fd_store.h"
#include "supervisor/systemd/notify.h"
#include "supervisor/systemd/socket_activation.h"
#include "supervisor/triggers/event_hook.h"
#include "supervisor/triggers/job_history.h"
#include "supervisor/triggers/triggers.h"

#include <stdio.h>
#include <string.h>

/* Every member is optional. After `init`, a new primary calls `start` and an upgraded one `deserialize`. */
struct module {
    /* The state is snapshot[key], or snapshot[parent_key][key]. Without a key, `serialize` returns an object
     * that is merged into the snapshot, and `deserialize` receives the whole snapshot. */
    const char *key, *parent_key;
    void (*init)(void);
    int (*start)(const json_t *settings, struct error *err);
    void (*stop)(void);
    json_t *(*serialize)(void);
    int (*deserialize)(const json_t *state, struct error *err);
    /* Every commit that changes anything calls `serialize`, so state that can be large belongs in records of
     * its own. This writes those that have changed. */
    void (*write_records)(struct checkpoint_record *parent);
};

/* ---- The primary's own state */

static int start_primary(const json_t *, struct error *err)
{
    primary.started_epoch_ms = clock_get_usec(CLOCK_REALTIME) / 1000;
    primary.lock_fd = instance_paths_lock(&primary.paths, err);
    return MIN(primary.lock_fd, 0);
}

static json_t *serialize_clock(const void *)
{
    return json_integer(clock_paused_ms);
}

static int deserialize_clock(void *, const json_t *json, struct error *)
{
    clock_paused_ms = json_integer_value(json);
    return 0;
}

static json_t *serialize_cpu_time(const void *)
{
    return json_integer(primary.predecessor_cpu_us + clock_get_usec(CLOCK_PROCESS_CPUTIME_ID));
}

static int deserialize_cpu_time(void *, const json_t *json, struct error *)
{
    primary.predecessor_cpu_us = json_integer_value(json);
    return 0;
}

static json_t *serialize_settings(const void *)
{
    return json_loads(primary.settings.json, 0, nullptr);
}

static int deserialize_settings(void *, const json_t *json, struct error *err)
{
    return primary_definition_from_json(json, &primary.settings, err);
}

static const struct snapshot_schema primary_schema = {
    SCHEMA_FIELDS(FIELD_CUSTOM("clock_paused", serialize_clock, deserialize_clock),
                  FIELD_CUSTOM("settings", serialize_settings, deserialize_settings),
                  FIELD(struct primary, settings.config.move_ports, "settings.config.move_ports"),
                  FIELD(struct primary, is_foreground, "foreground"),
                  FIELD(struct primary, started_epoch_ms, "started_epoch_ms"),
                  FIELD(struct primary, upgrade_count, "upgrades"),
                  FIELD(struct primary, crash_count, "crashes"),
                  FIELD(struct primary, last_worker_id, "last_worker_id"),
                  FIELD(struct primary, slot_id_count, "ledger_ids"),
                  FIELD_CUSTOM("cpu_us", serialize_cpu_time, deserialize_cpu_time),
                  FIELD_FD(struct primary, lock_fd, "lock")),
};

static json_t *serialize_primary(void)
{
    return serialize_object(&primary, &primary_schema);
}

static int deserialize_primary(const json_t *snapshot, struct error *err)
{
    return deserialize_object(&primary, &primary_schema, snapshot, err);
}

/* ---- Adapters */

static int take_passed_sockets(const json_t *, struct error *)
{
    socket_activation_start();
    return 0;
}

static int start_logger(const json_t *, struct error *err)
{
    return logger_start(err);
}

static int open_pm2_sockets(const json_t *, struct error *)
{
    pm2_sockets_open();
    return 0;
}

static int load_job_history(const json_t *, struct error *)
{
    job_history_load();
    return 0;
}

static int start_spool(const json_t *, struct error *err)
{
    return spool_start(err);
}

static int start_recorder(const json_t *, struct error *)
{
    recorder_start();
    return 0;
}

static void free_apps(void)
{
    while (apps_get_first())
        app_free(apps_get_first());
}

/* A module may use those above it. They stop in reverse order. */
/* clang-format off */
static const struct module modules[] = {
    { .init = signals_start },
    { .init = service_start_timeout_extension },
    { .start = start_primary, .serialize = serialize_primary, .deserialize = deserialize_primary },
    { .key = "service", .init = fd_store_start_timeout, .start = take_passed_sockets,
      .serialize = socket_activation_serialize, .deserialize = socket_activation_deserialize },
    { .key = "history", .start = start_spool, .serialize = spool_serialize, .deserialize = spool_deserialize },
    { .key = "events", .stop = events_stop, .serialize = events_serialize, .deserialize = events_deserialize,
      .write_records = events_write_records },
    /* primary_configure opens the control socket and the endpoints. */
    { .key = "control", .start = primary_configure, .stop = control_stop,
      .serialize = control_serialize, .deserialize = control_deserialize },
    { .key = "logger", .start = start_logger, .stop = logger_stop,
      .serialize = logger_serialize, .deserialize = logger_deserialize, .write_records = logger_write_records },
    { .key = "hook", .parent_key = "events", .init = event_hook_start, .stop = event_hook_stop,
      .serialize = event_hook_serialize, .deserialize = event_hook_deserialize },
    { .key = "endpoints", .stop = endpoints_stop,
      .serialize = endpoints_serialize, .deserialize = endpoints_deserialize },
    { .key = "pm2", .start = open_pm2_sockets, .stop = pm2_sockets_close,
      .serialize = pm2_sockets_serialize, .deserialize = pm2_sockets_deserialize },
    { .init = triggers_start, .start = load_job_history, .deserialize = load_job_history },
    { .init = supervision_start },
    { .init = watchdog_start },
    { .init = home_recovery_start, .stop = home_recovery_stop },
    { .stop = free_apps, .serialize = apps_serialize, .deserialize = apps_deserialize,
      .write_records = apps_write_records },
    { .serialize = shutdown_serialize, .deserialize = shutdown_deserialize },
    { .start = start_recorder, .stop = recorder_stop, .deserialize = start_recorder },
};
/* clang-format on */

#define FOR_EACH_MODULE(module) \
    for (const struct module *(module) = modules; (module) < modules + countof(modules); (module)++)

void modules_init(void)
{
    FOR_EACH_MODULE(module)
    if (module->init)
        module->init();
}

int modules_start(const json_t *settings, struct error *err)
{
    FOR_EACH_MODULE(module)
    if (module->start && module->start(settings, err) < 0)
        return -err->code;
    return 0;
}

void modules_stop(void)
{
    for (size_t i = countof(modules); i-- > 0;)
        if (modules[i].stop)
            modules[i].stop();
}

static json_t *get_parent_object(const struct module *module, const json_t *snapshot)
{
    return module->parent_key ? json_object_get(snapshot, module->parent_key) : (json_t *)snapshot;
}

void modules_serialize(json_t *snapshot)
{
    FOR_EACH_MODULE(module)
    {
        if (!module->serialize)
            continue;
        AUTO_JSON json_t *state = module->serialize();
        if (module->key)
            serialize_set(get_parent_object(module, snapshot), module->key, json_incref(state));
        else if (json_object_update(snapshot, state) < 0)
            serialize_record_failure();
    }
}

void modules_write_records(void)
{
    static struct checkpoint_record records[countof(modules)];
    for (size_t i = 0; i < countof(modules); i++) {
        const struct module *module = &modules[i];
        struct checkpoint_record *parent = &checkpoint_root;
        for (size_t k = 0; module->parent_key && k < i; k++)
            if (modules[k].key && strcmp(modules[k].key, module->parent_key) == 0)
                parent = &records[k];
        char key[32] = "";
        if (module->key)
            snprintf(key, sizeof key, ".%s", module->key);
        records[i].is_changed = true;
        if (module->serialize && checkpoint_open_record(&records[i], parent, 0))
            checkpoint_write_record(key, module->serialize());
        if (module->write_records)
            module->write_records(module->key ? &records[i] : &checkpoint_root);
    }
}

int modules_deserialize(const json_t *snapshot, struct error *err)
{
    FOR_EACH_MODULE(module)
    {
        const json_t *state =
            module->key ? json_object_get(get_parent_object(module, snapshot), module->key) : snapshot;
        if (module->deserialize && module->deserialize(state, err) < 0)
            return -err->code;
    }
    return 0;
}
