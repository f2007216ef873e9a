#include "supervisor/daemon/app_snapshot.h"

#include "supervisor/base/checkpoint.h"
#include "supervisor/base/snapshot_schema.h"
#include "supervisor/core/primary.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/daemon/evaluation_snapshot.h"
#include "supervisor/dispatch/dispatch.h"
#include "supervisor/dispatch/relay.h"
#include "supervisor/health/health.h"
#include "supervisor/lifecycle/app_lifetime.h"
#include "supervisor/lifecycle/worker_process.h"
#include "supervisor/lifecycle/worker_stop.h"
#include "supervisor/logger/logger.h"
#include "supervisor/metrics/app_metrics.h"
#include "supervisor/triggers/triggers.h"

#include <string.h>

/* The index in each table is the stored value, so a new enumerator is appended here. */
static const int stored_phases[] = { PHASE_STARTING, PHASE_READY, PHASE_DRAINING, PHASE_SIGNALLED,
                                     PHASE_KILLED };
static const int stored_stop_reasons[] = {
    STOP_REASON_NONE,    STOP_REASON_CRASH,   STOP_REASON_NOT_READY, STOP_REASON_HANG,
    STOP_REASON_HEALTH,  STOP_REASON_MEMORY,  STOP_REASON_REQUESTS,  STOP_REASON_UPTIME,
    STOP_REASON_RELOAD,  STOP_REASON_RESTART, STOP_REASON_ROLLBACK,  STOP_REASON_SCALE,
    STOP_REASON_TIMEOUT, STOP_REASON_STOP,
};
static_assert(countof(stored_stop_reasons) == STOP_REASON_COUNT,
              "append the new stop reason to stored_stop_reasons");

/* ---- Workers */

static json_t *serialize_dispatch(const void *worker)
{
    return dispatch_serialize_worker(worker);
}

static int deserialize_dispatch(void *worker, const json_t *json, struct error *err)
{
    return dispatch_deserialize_worker(worker, json, err);
}

static json_t *serialize_log(const void *worker)
{
    return worker_log_serialize(worker);
}

static int deserialize_log(void *worker, const json_t *json, struct error *err)
{
    return worker_log_deserialize(worker, json, err);
}

static json_t *serialize_runtime(const void *object)
{
    const struct worker *worker = object;
    return worker->runtime->serialize(worker);
}

static int deserialize_runtime(void *object, const json_t *json, struct error *err)
{
    struct worker *worker = object;
    return worker->runtime->deserialize(worker, json, err);
}

/* The fields that worker_new needs, or that must be valid before the worker exists. */
#define WORKER_IDENTITY_FIELDS                                       \
    FIELD(struct worker, model.slot, "member.slot"),                 \
        FIELD(struct worker, model.generation, "member.generation"), \
        FIELD(struct worker, leader_pid, "leader", .is_required = true)

static const struct snapshot_schema worker_identity_schema = { SCHEMA_FIELDS(WORKER_IDENTITY_FIELDS) };

static void *create_worker(void *parent, const json_t *json, struct error *err)
{
    struct app *app = parent;
    struct worker saved;
    if (deserialize_object(&saved, &worker_identity_schema, json, err) < 0)
        return nullptr;
    const struct generation *generation = app_find_generation(app, saved.model.generation);
    if (!generation || saved.model.slot < 0 || saved.model.slot >= app->model.slot_capacity ||
        saved.leader_pid <= 1) {
        error_set(err, EINVAL, "a worker has an invalid generation (%d), slot (%d) or pid (%d)",
                  saved.model.generation, saved.model.slot, saved.leader_pid);
        return nullptr;
    }
    struct worker *worker = worker_new(app, saved.model.slot, generation);
    if (!worker)
        error_no_memory(err);
    return worker;
}

static int on_worker_restored(void *object, void *, struct error *)
{
    struct worker *worker = object;
    worker_watch_leader(worker);
    if (worker->is_server_known)
        worker_report_server_pid(worker, worker->pid);
    if (!worker_model_is_stopping(&worker->model))
        health_start_probes(worker);
    return 0;
}

static const struct snapshot_schema worker_schema = {
    SCHEMA_FIELDS(
        WORKER_IDENTITY_FIELDS, FIELD_ENUM(struct worker, model.phase, "member.phase", stored_phases),
        FIELD_ENUM(struct worker, model.stop_reason, "member.cause", stored_stop_reasons),
        FIELD_ENUM(struct worker, model.replace_reason, "member.worn", stored_stop_reasons),
        FIELD(struct worker, model.started_at, "member.started_at"),
        FIELD(struct worker, model.phase_started_at, "member.phase_at"),
        FIELD(struct worker, model.has_failed_rollout, "failed_rollout"),
        FIELD(struct worker, model.is_spare, "member.spare"),
        FIELD(struct worker, model.is_drained, "member.drained"),
        FIELD(struct worker, model.is_unresponsive, "member.lagging"),
        FIELD(struct worker, model.is_disconnected, "member.lost"), FIELD(struct worker, id, "id"),
        FIELD(struct worker, started_epoch_ms, "started_epoch_ms"), FIELD(struct worker, pid, "pid"),
        FIELD(struct worker, is_server_known, "server_known"),
        FIELD(struct worker, is_drain_requested, "told_to_drain"),
        FIELD(struct worker, should_migrate, "hands_back"),
        FIELD(struct worker, handoffs.is_migrating, "handoffs.shedding"),
        FIELD(struct worker, is_group_signalled, "group_signalled"),
        FIELD(struct worker, is_group_signal_pending, "group_signal_pending"),
        FIELD(struct worker, model.is_drain_stalled, "drain_stalled"),
        FIELD(struct worker, model.drain_stalled_at, "drain_stalled_at"),
        FIELD(struct worker, model.is_finishing_job, "finishing_job"),
        FIELD(struct worker, model.has_waiting_clients, "waiting_clients"),
        FIELD_CUSTOM("stop_command", worker_serialize_stop_command, worker_deserialize_stop_command),
        FIELD(struct worker, is_reaped, "reaped"), FIELD(struct worker, exit_status, "status"),
        FIELD(struct worker, has_reported_ready, "said_ready"), FIELD(struct worker, is_healthy, "healthy"),
        FIELD_COUNTERS(struct worker, model.responses, "responses"),
        FIELD_COUNTERS(struct worker, model.responses_before_ready, "responses_before_ready"),
        FIELD(struct worker, last_listener_key, "last_seat_key"),
        FIELD(struct worker, tree_cpu_us, "tree_cpu_us"),
        FIELD(struct worker, liveness.ping_sent_at, "pulse.pinged_at", .skips_checkpoint = true),
        FIELD(struct worker, liveness.unresponsive_since, "pulse.lagging_since"),
        FIELD(struct worker, liveness.is_stall_counted, "pulse.stall_counted"),
        FIELD(struct worker, liveness.is_stall_logged, "pulse.stall_logged"),
        FIELD_CUSTOM("dispatch", serialize_dispatch, deserialize_dispatch),
        FIELD_CUSTOM("log", serialize_log, deserialize_log),
        FIELD_CUSTOM("link", serialize_runtime, deserialize_runtime)),
    .create = create_worker,
    .on_restored = on_worker_restored,
};

/* ---- Slots */

/* A slot's model and history are in parallel arrays, and are stored together. */
struct saved_slot {
    struct slot_model model;
    struct slot_history history;
    uint64_t
        restart_counts[countof(stored_stop_reasons)]; /* indexed by the stored value of the stop reason */
};

static const struct snapshot_schema slot_model_schema = {
    SCHEMA_FIELDS(FIELD(struct slot_model, failure_count, "failures"),
                  FIELD(struct slot_model, respawn_at, "respawn_at"),
                  FIELD(struct slot_model, is_respawn_disabled, "finished"),
                  FIELD(struct slot_model, awaits_restart_delay, "resting"),
                  FIELD(struct slot_model, has_served, "served"),
                  FIELD(struct slot_model, has_listened, "listened")),
};

static const struct snapshot_schema slot_history_schema = {
    SCHEMA_FIELDS(FIELD(struct slot_history, id, "id"),
                  FIELD(struct slot_history, exited_cpu_us, "retired_cpu_us"),
                  FIELD(struct slot_history, stall_count, "stalls"),
                  FIELD(struct slot_history, migration_count, "migrations"),
                  FIELD(struct slot_history, blocked_migration_count, "blocked_migrations"),
                  FIELD(struct slot_history, restart_count_at_reset, "restarts_at_reset"),
                  FIELD(struct slot_history, crash_count, "crashes"),
                  FIELD(struct slot_history, last_exit_status, "last_status"),
                  FIELD(struct slot_history, last_exit_epoch_ms, "last_exit_epoch_ms")),
};

static const struct snapshot_schema slot_schema = {
    SCHEMA_FIELDS(FIELD_OBJECT(struct saved_slot, model, "slot", &slot_model_schema),
                  FIELD_OBJECT(struct saved_slot, history, "ledger", &slot_history_schema),
                  FIELD_COUNTERS(struct saved_slot, history.exited_totals, "retired"),
                  FIELD_COUNTERS(struct saved_slot, restart_counts, "restarts")),
};

static json_t *serialize_slot(const struct app *app, int slot)
{
    struct saved_slot saved = { app->model.slots[slot], app->slot_histories[slot] };
    for (size_t i = 0; i < countof(stored_stop_reasons); i++)
        if (stored_stop_reasons[i] < RESTART_REASON_COUNT)
            saved.restart_counts[i] = saved.history.restart_counts[stored_stop_reasons[i]];
    return serialize_object(&saved, &slot_schema);
}

static json_t *serialize_slots(const void *object)
{
    const struct app *app = object;
    json_t *slots = json_array();
    for (int slot = 0; slot < app->model.slot_capacity; slot++)
        serialize_append(slots, serialize_slot(app, slot));
    return slots;
}

static int deserialize_slots(void *object, const json_t *slots, struct error *err)
{
    static const struct app_definition no_spares;
    struct app *app = object;
    if (app_reserve_slots(app, (int)MIN(json_array_size(slots), INT16_MAX), &no_spares, err) < 0 ||
        app_reserve_slots(app, app->model.worker_count, app_get_definition(app), err) < 0)
        return -err->code;
    for (size_t slot = 0; slot < json_array_size(slots); slot++) {
        struct saved_slot saved = {};
        if (deserialize_object(&saved, &slot_schema, json_array_get(slots, slot), err) < 0)
            return -err->code;
        for (size_t i = 0; i < countof(stored_stop_reasons); i++)
            if (stored_stop_reasons[i] < RESTART_REASON_COUNT)
                saved.history.restart_counts[stored_stop_reasons[i]] = saved.restart_counts[i];
        app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_RESTORE_SLOT,
                                                    .slot = (int)slot,
                                                    .slot_state = &saved.model });
        app->slot_histories[slot] = saved.history;
    }
    return 0;
}

/* ---- Config sources. Apps from one file share a source, so each is stored once and referenced by index.
 * A record of the checkpoint stands alone, so it holds a copy. */

static json_t *config_sources; /* valid during apps_serialize and apps_deserialize */

static json_t *serialize_source_index(json_t *source)
{
    if (!source)
        return json_null();
    if (serialize_is_checkpoint())
        return json_incref(source);
    size_t index = 0;
    while (index < json_array_size(config_sources) && json_array_get(config_sources, index) != source)
        index++;
    if (index == json_array_size(config_sources))
        serialize_append(config_sources, json_incref(source));
    return json_integer((json_int_t)index);
}

static json_t *deserialize_source_index(const json_t *index)
{
    if (json_is_object(index)) {
        for (size_t i = 0; i < json_array_size(config_sources); i++)
            if (json_equal(json_array_get(config_sources, i), index))
                return json_incref(json_array_get(config_sources, i));
        json_array_append(config_sources, (json_t *)index);
        return json_incref((json_t *)index);
    }
    if (!json_is_integer(index))
        return nullptr;
    return json_incref(json_array_get(config_sources, (size_t)json_integer_value(index)));
}

/* ---- Apps */

static json_t *serialize_app_source(const void *app)
{
    return serialize_source_index(((const struct app *)app)->config_source);
}

static int deserialize_app_source(void *app, const json_t *json, struct error *)
{
    ((struct app *)app)->config_source = deserialize_source_index(json);
    return 0;
}

static json_t *serialize_generations(const void *object)
{
    const struct app *app = object;
    json_t *generations = json_array();
    FOR_EACH (generation, app->generations)
        serialize_append(
            generations,
            json_pack("{si so* so}", "number", generation->number, "source",
                      generation->config_source ? serialize_source_index(generation->config_source) : nullptr,
                      "definition", json_loads(generation->definition.json, 0, nullptr)));
    return generations;
}

/* An app cannot exist without a generation, so this reads them before the fields of app_schema. */
static struct app *create_app(const json_t *generations, struct error *err)
{
    struct app *app = nullptr;
    error_set(err, EINVAL, "an app has no definition");
    for (size_t i = 0; i < json_array_size(generations); i++) {
        const json_t *saved = json_array_get(generations, i),
                     *definition = json_object_get(saved, "definition");
        struct generation *generation = nullptr;
        if (app)
            generation = app_add_generation(app, definition, err);
        else if ((app = app_new(definition, err)))
            generation = app->generations;
        if (!generation)
            return nullptr;
        generation->number = (int)json_get_integer(saved, "number");
        generation->config_source = deserialize_source_index(json_object_get(saved, "source"));
    }
    return app;
}

static int resolve_generations(void *object, const json_t *, struct error *err)
{
    struct app *app = object;
    const struct generation *stable = app_find_generation(app, app->model.stable.number);
    if (!stable)
        return error_set(err, EINVAL, "the stable generation %d is missing", app->model.stable.number);
    app_restore_stable_generation(app, stable);
    if (app->model.rollout == ROLLOUT_NONE)
        return 0;
    const struct generation *candidate = app_find_generation(app, app->model.candidate.number);
    if (!candidate)
        return error_set(err, EINVAL, "the candidate generation %d is missing", app->model.candidate.number);
    struct generation_ref reference = generation_get_ref(candidate);
    memcpy((void *)&app->model.candidate, &reference, sizeof reference);
    return 0;
}

static json_t *serialize_listeners(const void *app)
{
    return dispatch_serialize_listeners(app);
}

static int deserialize_listeners(void *app, const json_t *json, struct error *err)
{
    return dispatch_deserialize_listeners(app, json, err);
}

static json_t *serialize_relays(const void *app)
{
    return relays_serialize(app);
}

static int deserialize_relays(void *app, const json_t *json, struct error *)
{
    relays_deserialize(app, json);
    return 0;
}

static json_t *serialize_metrics(const void *app)
{
    return app_metrics_serialize(app);
}

static int deserialize_metrics(void *app, const json_t *json, struct error *)
{
    app_metrics_deserialize(app, json);
    return 0;
}

static json_t *serialize_triggers(const void *app)
{
    return triggers_serialize(app);
}

static int deserialize_triggers(void *app, const json_t *json, struct error *err)
{
    return triggers_deserialize(app, json, err);
}

static_assert(offsetof(struct worker, model) == 0, "FIELD_LIST treats each worker_model as its worker");

static const int start_stages[] = { START_RELEASED, START_AWAITS_DEPENDENCIES, START_AWAITS_PRE_DEPLOY };

static const int stored_stages[] = { ROLLOUT_NONE, ROLLOUT_CANARY, ROLLOUT_BATCHES };

/* An upgrade waits for all operations to finish, so only a checkpoint can contain a rollout. */
static const struct snapshot_schema app_schema = {
    SCHEMA_FIELDS(
        FIELD(struct app, created_epoch_ms, "created_epoch_ms"),
        FIELD(struct app, model.is_running, "herd.running"),
        FIELD(struct app, model.worker_count, "herd.count"),
        FIELD(struct app, model.is_degraded, "herd.degraded"),
        FIELD(struct app, model.restorable_generation, "restorable_generation"),
        FIELD(struct app, model.stopped_at, "herd.stopped_at"),
        FIELD(struct app, model.stable.number, "herd.stable.generation"),
        FIELD_ENUM(struct app, model.rollout, "rollout", stored_stages),
        FIELD(struct app, model.candidate.number, "candidate"),
        FIELD(struct app, model.count_after_rollout, "count_after_rollout"),
        FIELD(struct app, supervision.is_deleting, "supervision.deleting"),
        FIELD(struct app, model.retries_start, "supervision.persist"),
        FIELD(struct app, model.is_stop_pending, "stop_pending"),
        FIELD_ENUM(struct app, model.start.stage, "start_stage", start_stages),
        FIELD(struct app, model.start.skips_pre_deploy, "start_skips_pre_deploy"),
        FIELD(struct app, model.start.is_post_deploy_pending, "start_is_post_deploy_pending"),
        FIELD(struct app, model.start.has_failed, "start_failed"),
        FIELD(struct app, model.was_ready, "supervision.came_up"),
        FIELD(struct app, model.is_errored, "supervision.errored"),
        FIELD(struct app, supervision.should_prune_listeners, "supervision.sweep_listeners"),
        FIELD(struct app, supervision.changed_at, "supervision.changed_at"),
        FIELD(struct app, model.startup_duration, "herd.boot_time"),
        FIELD(struct app, supervision.last_generation, "supervision.last_generation"),
        FIELD_CUSTOM("source", serialize_app_source, deserialize_app_source, .skips_checkpoint = true),
        FIELD_CUSTOM("generations", serialize_generations, resolve_generations, .skips_checkpoint = true),
        FIELD_CUSTOM("slots", serialize_slots, deserialize_slots, .skips_checkpoint = true),
        FIELD_CUSTOM("listeners", serialize_listeners, deserialize_listeners, .skips_checkpoint = true),
        FIELD_LIST(struct app, model.workers, "workers", &worker_schema, .skips_checkpoint = true),
        FIELD_CUSTOM("evaluation", evaluation_serialize, evaluation_deserialize),
        FIELD_CUSTOM("relays", serialize_relays, deserialize_relays),
        FIELD_CUSTOM("app_metrics", serialize_metrics, deserialize_metrics, .skips_checkpoint = true),
        FIELD_CUSTOM("triggers", serialize_triggers, deserialize_triggers)),
};

json_t *apps_serialize(void)
{
    if (serialize_is_checkpoint())
        return json_pack("{s[]}", "sources");
    json_t *state = json_object(), *apps = json_array();
    config_sources = json_array();
    FOR_EACH (app, apps_get_first())
        serialize_append(apps, serialize_object(app, &app_schema));
    serialize_set(state, "source", serialize_source_index(primary.config_source));
    serialize_set(state, "sources", config_sources);
    serialize_set(state, "apps", apps);
    return state;
}

/* ---- The checkpoint. A commit hashes the queued workers, slots and sockets, and writes those that differ.
 * So that a missing worker_enqueue_record does little harm, it hashes them all in a small app, and at times
 * in a large one. */

constexpr int MAX_ALWAYS_SCANNED_SLOTS = 32;
constexpr msec_t FULL_SCAN_INTERVAL_MS = 1000;

static void write_definitions_record(struct app *app)
{
    uint64_t fingerprint = (uintptr_t)app->config_source;
    FOR_EACH (generation, app->generations) {
        uintptr_t identity[] = { (uintptr_t)generation->number, (uintptr_t)generation->definition.json,
                                 generation->definition.config.is_single_instance,
                                 (uintptr_t)generation->config_source };
        fingerprint = fingerprint_add(fingerprint, identity, sizeof identity);
    }
    if (checkpoint_open_record(&app->definitions_record, &app->record, fingerprint))
        checkpoint_write_record(nullptr, json_pack("{so so}", "source", serialize_app_source(app),
                                                   "generations", serialize_generations(app)));
}

static void write_slot_record(struct app *app, int slot)
{
    /* The other members of a history change only with last_exit_epoch_ms. */
    uint64_t fingerprint =
        fingerprint_object(fingerprint_add(0, &app->model.slots[slot], sizeof(struct slot_model)),
                           &app->slot_histories[slot], &slot_history_schema);
    if (slot < app->slot_record_count &&
        checkpoint_open_record(&app->slot_records[slot], &app->record, fingerprint))
        checkpoint_write_record("slots", serialize_slot(app, slot));
}

static void write_slot_records(struct app *app)
{
    int count = app->model.slot_capacity;
    if (count > app->slot_record_count) {
        struct checkpoint_record *records = reallocarray(app->slot_records, (size_t)count, sizeof *records);
        if (!records) {
            serialize_record_failure();
            return;
        }
        memset(records + app->slot_record_count, 0,
               (size_t)(count - app->slot_record_count) * sizeof *records);
        app->slot_records = records;
        app->slot_record_count = count;
    }
    for (int slot = 0; app->needs_full_scan && slot < count; slot++)
        write_slot_record(app, slot);
    const int *slots = (const int *)(const void *)app->queued_slots.data;
    for (size_t i = 0; i < app->queued_slots.length / sizeof *slots; i++)
        write_slot_record(app, slots[i]);
    buffer_free(&app->queued_slots);
}

static void write_worker_records(struct app *app)
{
    FOR_EACH (model, app->needs_full_scan ? app->model.workers : nullptr)
        checkpoint_enqueue(&app->queued_workers, checkpoint_dequeue(&worker_from_model(model)->record));
    for (struct checkpoint_record *record; (record = checkpoint_dequeue(app->queued_workers.first));) {
        struct worker *worker = CONTAINER_OF(record, struct worker, record);
        uint64_t fingerprint = dispatch_get_worker_fingerprint(worker) + (uint64_t)worker->stop_command.pid;
        if (checkpoint_open_record(record, &app->record,
                                   fingerprint_object(fingerprint, worker, &worker_schema)))
            checkpoint_write_record("workers", serialize_object(worker, &worker_schema));
        if (!app->needs_full_scan)
            write_slot_record(app, worker->model.slot);
    }
}

static void write_app_records(struct app *app)
{
    if (!checkpoint_open_record(&app->record, &checkpoint_root, 0))
        return;
    msec_t now = clock_get_ms();
    app->needs_full_scan |= checkpoint_is_rewriting() || app->queued_slots.has_failed ||
                            app->slot_record_count < app->model.slot_capacity ||
                            app->model.slot_capacity <= MAX_ALWAYS_SCANNED_SLOTS ||
                            now - app->scanned_at >= FULL_SCAN_INTERVAL_MS;
    checkpoint_write_record("apps", serialize_object(app, &app_schema));
    write_definitions_record(app);
    write_slot_records(app);
    dispatch_write_records(app);
    write_worker_records(app);
    if (checkpoint_open_record(&app->metrics_record, &app->record, 0))
        checkpoint_write_record(".app_metrics", serialize_metrics(app));
    if (app->needs_full_scan)
        app->scanned_at = now;
    app->needs_full_scan = false;
}

void apps_write_records(struct checkpoint_record *root)
{
    static struct checkpoint_record source_record;
    if (checkpoint_open_record(&source_record, root, (uintptr_t)primary.config_source))
        checkpoint_write_record(".source", serialize_source_index(primary.config_source));
    FOR_EACH (app, apps_get_first())
        write_app_records(app);
}

int apps_validate_snapshot(const json_t *snapshot, struct error *err)
{
    size_t app_index, generation_index;
    json_t *app, *generation;
    json_array_foreach (json_object_get(snapshot, "apps"), app_index, app) {
        json_array_foreach (json_object_get(app, "generations"), generation_index, generation) {
            struct app_definition definition;
            if (app_definition_from_json(json_object_get(generation, "definition"), &definition, err) < 0)
                return -err->code;
            app_definition_deinit(&definition);
        }
    }
    return 0;
}

int apps_deserialize(const json_t *snapshot, struct error *err)
{
    /* Creating slots and workers allocates ids, which their stored ids then replace. */
    int slot_id_count = primary.slot_id_count;
    int64_t last_worker_id = primary.last_worker_id;
    config_sources = json_object_get(snapshot, "sources");
    primary.config_source = deserialize_source_index(json_object_get(snapshot, "source"));
    size_t index;
    json_t *state;
    json_array_foreach (json_object_get(snapshot, "apps"), index, state) {
        struct app *app = create_app(json_object_get(state, "generations"), err);
        if (!app)
            return -err->code;
        if (deserialize_object(app, &app_schema, state, err) < 0)
            return error_wrap(err, "%s", app->name);
        app_mark_dirty(app);
    }
    primary.slot_id_count = slot_id_count;
    primary.last_worker_id = last_worker_id;
    return 0;
}
