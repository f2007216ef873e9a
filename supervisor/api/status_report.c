#include "supervisor/api/status_report.h"

#include <inttypes.h>
#include <string.h>
#include <sys/wait.h>

#include "supervisor/api/app_problems.h"
#include "supervisor/base/hash.h"
#include "supervisor/base/init_link.h"
#include "supervisor/base/json.h"
#include "supervisor/base/log_paths.h"
#include "supervisor/base/procfs.h"
#include "supervisor/base/resource_limits.h"
#include "supervisor/core/primary.h"
#include "supervisor/dispatch/handoff.h"
#include "supervisor/dispatch/listener.h"
#include "supervisor/lifecycle/dependencies.h"
#include "supervisor/logger/logger.h"
#include "supervisor/metrics/custom_metrics.h"
#include "supervisor/runtime/node/node.h"
#include "supervisor/runtime/plain/plain.h"
#include "supervisor/triggers/triggers.h"

/* CPU time has a resolution of 10 ms, so a shorter window would be noisy. */
constexpr int64_t MIN_CPU_WINDOW_US = 500 * 1000;

/* If allocation fails, frees *object and sets it to nullptr, which makes later calls do nothing. */
static void set_member(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new_nocheck(*object, key, value) < 0)
        json_decrefp(object);
}

static void append_element(json_t **array, json_t *value)
{
    if (json_array_append_new(*array, value) < 0)
        json_decrefp(array);
}

/* Workers write their own statistics, so `value` may exceed INT64_MAX. */
static void set_count(json_t **object, const char *key, uint64_t value)
{
    set_member(object, key, json_integer((json_int_t)MIN(value, (uint64_t)INT64_MAX)));
}

static json_t *build_rounded_real(double value, int scale)
{
    return json_real(value > 0 && value < 1e9 ? (double)(int64_t)(value * scale + 0.5) / scale : 0);
}

/* A config source contains strings, integers, arrays and objects. The hash is stored in saved files, so it
 * must not change. */
static uint64_t hash_json(uint64_t hash, json_t *json)
{
    const char *key;
    json_t *value;
    size_t i;
    json_object_foreach (json, key, value)
        hash = hash_json(hash_bytes(hash, key, strlen(key) + 1), value);
    json_array_foreach (json, i, value)
        hash = hash_json(hash, value);
    if (json_is_string(json))
        return hash_bytes(hash, json_string_value(json), json_string_length(json) + 1);
    json_int_t number = json_integer_value(json);
    return hash_bytes(hash, &number, sizeof number);
}

/* An app that has exited by itself should not run after a boot, unless cron_restart will restart it. */
static bool should_run_after_boot(const struct app *app)
{
    /* A completed task must run again, since its dependents wait for it. */
    if (app->model.is_running && dependencies_has_dependents(app))
        return true;
    if (app->model.is_running && app_get_definition(app)->config.cron_restart)
        return true;
    return app_get_state(app) != APP_STOPPED && app_get_state(app) != APP_STOPPING;
}

/* Returns the worker count if it is outside the range of the `workers` setting, otherwise 0. */
static int get_manual_worker_count(const struct app *app)
{
    struct worker_range range = app_get_definition(app)->config.workers;
    return app->model.worker_count < range.min || app->model.worker_count > range.max
               ? app->model.worker_count
               : 0;
}

/* The slots that were stopped individually while the app keeps running. */
static json_t *build_stopped_slots(const struct app *app)
{
    const struct app_model *model = &app->model;
    json_t *slots = json_array();
    int slot_count = should_run_after_boot(app) && !model->stable.config->schedule ? model->worker_count : 0;
    for (int slot = 0; slot < slot_count; slot++)
        if (model->slots[slot].is_respawn_disabled && model->slots[slot].failure_count == 0)
            append_element(&slots, json_integer(slot));
    return slots;
}

static json_t *build_source_digest(const struct app *app, json_t *source)
{
    AUTO_JSON json_t *stopped = build_stopped_slots(app);
    uint64_t hash = hash_json(HASH_OFFSET_BASIS, source);
    if (json_array_size(stopped) > 0)
        hash = hash_json(hash, stopped);
    return json_sprintf("%016" PRIx64 "-%d-%d", hash, should_run_after_boot(app),
                        get_manual_worker_count(app));
}

/* Omits what a deploy adds to the source: `resurrect` takes the release from the history, and selects apps by
 * name. */
static json_t *build_digest(const struct app *app)
{
    AUTO_JSON json_t *source = json_copy(app->config_source);
    json_object_del(source, "release");
    json_t *flags = json_copy(json_object_get(source, "settings"));
    for (size_t i = json_array_size(flags); i-- > 0;)
        if (strncmp(json_string_value(json_array_get(flags, i)) ?: "", "only=", strlen("only=")) == 0)
            json_array_remove(flags, i);
    json_object_set_new(source, "settings", flags);
    return build_source_digest(app, source);
}

static json_t *build_last_exit(const struct slot_history *history)
{
    int status = history->last_exit_status;
    if (status < 0)
        return json_null();
    return json_pack("{si sI}", WIFSIGNALED(status) ? "signal" : "code",
                     WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status), "time",
                     (json_int_t)history->last_exit_epoch_ms);
}

static json_t *build_slot_row(const struct app *app, int slot)
{
    const struct slot_history *history = &app->slot_histories[slot];
    json_t *row = json_object();
    set_member(&row, "slot", json_integer(slot));
    set_member(&row, "id", json_integer(history->id));
    set_count(&row, "restarts", slot_history_count_restarts(history));
    set_count(&row, "crashes", history->crash_count);
    set_member(&row, "last_exit", build_last_exit(history));
    return row;
}

/* Returns the CPU usage since the previous sample, or since the worker started. */
static double sample_cpu_percent(struct worker *worker, uint64_t cpu_us, int64_t now_us)
{
    struct usage_sample *sample = &worker->usage;
    int64_t window_us =
        now_us - (sample->sampled_at_us ? sample->sampled_at_us : worker->started_epoch_ms * 1000);
    if (window_us >= 0 && window_us < MIN_CPU_WINDOW_US)
        return sample->percent;
    double percent = window_us > 0 && cpu_us >= sample->cpu_us
                         ? 100.0 * (double)(cpu_us - sample->cpu_us) / (double)window_us
                         : 0;
    *sample = (struct usage_sample){ .sampled_at_us = now_us, .cpu_us = cpu_us, .percent = percent };
    return percent;
}

/* `worker` is nullptr for a slot in backoff. */
static json_t *build_worker_row(const struct app *app, int slot, struct worker *worker, bool include_detail)
{
    static const struct worker_stats no_stats;
    const struct worker_stats *stats = worker ? worker->stats : &no_stats;
    struct process_usage usage = {};
    bool has_usage = worker && procfs_get_usage(worker->pid, &usage);
    int64_t now_us = clock_get_usec(CLOCK_REALTIME);

    json_t *row = build_slot_row(app, slot);
    set_member(&row, "pid", json_integer(worker ? worker->pid : 0));
    set_member(&row, "state", json_string(worker ? worker_get_state_name(worker) : "backoff"));
    set_member(&row, "generation",
               json_integer(worker ? worker->model.generation : app->model.stable.number));
    set_member(&row, "started", json_integer(worker ? worker->started_epoch_ms : 0));
    set_member(&row, "uptime_ms",
               json_integer(worker ? MAX(now_us / 1000 - worker->started_epoch_ms, 0) : 0));
    set_count(&row, "connections", stats->connections);
    set_count(&row, "requests", stats->totals.requests);
    set_count(&row, "rss_bytes", usage.rss_bytes);
    set_count(&row, "cpu_us", usage.cpu_us);
    set_member(&row, "cpu_percent",
               build_rounded_real(has_usage ? sample_cpu_percent(worker, usage.cpu_us, now_us) : 0, 10));
    set_count(&row, "lag_us", stats->lag_us);
    set_member(&row, "utilisation", build_rounded_real(worker ? worker->utilization.ratio : 0, 1000));
    if (include_detail) {
        set_member(&row, "leader", json_integer(worker ? worker->leader_pid : 0));
        set_member(&row, "node_version", worker ? node_get_version(worker) : json_null());
        set_count(&row, "heap_bytes", stats->heap_bytes);
        set_count(&row, "heap_limit_bytes", stats->heap_limit_bytes);
        set_count(&row, "pool_wait_us", stats->pool_wait_us);
        struct descriptor_usage descriptors = {};
        if (worker)
            procfs_get_descriptor_usage(worker->pid, &descriptors);
        set_count(&row, "open_fds", descriptors.open_count);
        set_count(&row, "max_fds", descriptors.limit);
        msec_t pinged_at = worker ? worker->liveness.ping_sent_at : 0;
        set_member(&row, "silent_ms", json_integer(pinged_at ? clock_get_ms() - pinged_at : 0));
        set_count(&row, "handoffs",
                  worker ? worker->handoffs.unacknowledged.length / sizeof(struct handoff) : 0);
        set_count(&row, "stalls", app->slot_histories[slot].stall_count);
        AUTO_JSON json_t *custom_report = custom_metrics_parse_report(worker);
        set_member(&row, "custom_metrics", json_incref(json_object_get(custom_report, "metrics")));
        set_member(&row, "actions", json_incref(json_object_get(custom_report, "actions")));
    }
    return row;
}

static json_t *build_worker_rows(const struct app *app, bool include_detail)
{
    json_t *rows = json_array();
    const struct worker_model *model = app->model.workers;
    for (int slot = 0; slot < app->model.slot_capacity; slot++) {
        for (; model && model->slot == slot; model = model->next)
            append_element(&rows, build_worker_row(app, slot, worker_from_model(model), include_detail));
        if (slot < model_get_slot_count(&app->model) && app_is_slot_in_backoff(app, slot))
            append_element(&rows, build_worker_row(app, slot, nullptr, include_detail));
    }
    return rows;
}

static int get_slot_count(const struct app *app)
{
    return MIN(model_get_slot_count(&app->model), app->model.slot_capacity);
}

static json_t *build_slot_rows(const struct app *app)
{
    static const char *const keys[LOG_FILE_COUNT] = { [LOG_FILE_OUT] = "out_log",
                                                      [LOG_FILE_ERROR] = "error_log",
                                                      [LOG_FILE_COMBINED] = "combined_log" };
    json_t *rows = json_array();
    for (int slot = 0; slot < get_slot_count(app); slot++) {
        json_t *row = build_slot_row(app, slot);
        set_member(&row, "failures", json_integer(app->model.slots[slot].failure_count));
        struct log_paths files;
        worker_log_get_slot_paths(app, &app_get_definition(app)->config, slot, &files);
        for (size_t i = 0; i < LOG_FILE_COUNT; i++)
            set_member(&row, keys[i], json_from_text(files.paths[i]));
        append_element(&rows, row);
    }
    return rows;
}

static json_t *build_listener_rows(const struct app *app, bool include_detail)
{
    json_t *rows = json_array();
    FOR_EACH (listener, app->listeners) {
        if (listener->superseded_at)
            continue;
        json_t *row = json_object();
        set_member(&row, "asked", json_from_text(address_format(&listener->endpoint.address).text));
        set_member(&row, "bound", json_from_text(address_format(&listener->bound_address).text));
        set_member(&row, "datagram", json_boolean(listener->endpoint.is_datagram));
        set_member(&row, "configured", json_boolean(listener->is_configured));
        set_member(&row, "unserved", json_boolean(listener_is_unserved(listener)));
        if (include_detail) {
            struct backlog backlog = listener_get_backlog(listener);
            set_count(&row, "queued", backlog.queued_count);
            set_count(&row, "backlog", backlog.limit);
            set_count(&row, "overflows", backlog.overflow_count);
        }
        append_element(&rows, row);
    }
    return rows;
}

static json_t *build_definition_report(const struct app_definition *definition, bool include_env)
{
    json_t *json = json_loads(definition->json, 0, nullptr);
    if (!include_env) {
        json_object_del(json, "env");
        json_object_del(json_object_get(json, "settings"), "env");
    }
    return json;
}

/* One serving worker stands for the app. */
static json_t *build_tracing_error(const struct app *app)
{
    FOR_EACH (model, app->model.workers) {
        const struct worker *worker = worker_from_model(model);
        const struct plain_runtime *plain = plain_get_runtime(worker);
        if (plain && worker->listeners && model->phase == PHASE_READY &&
            !tracer_client_is_running(&plain->tracer))
            return tracer_client_describe_error(worker);
    }
    return json_null();
}

static json_t *build_app_report(const struct app *app, struct report_options options)
{
    static const char *const runtimes[] = { [RUNTIME_AUTO] = "auto",
                                            [RUNTIME_NATIVE] = "native",
                                            [RUNTIME_NODE] = "node",
                                            [RUNTIME_PLAIN] = "plain" };
    const struct app_definition *definition = app_get_definition(app);
    uint64_t restarts = 0, crash_count = 0;
    for (int slot = 0; slot < app->model.slot_capacity; slot++) {
        restarts += slot_history_count_restarts(&app->slot_histories[slot]);
        crash_count += app->slot_histories[slot].crash_count;
    }
    json_t *problems = app_list_problems(app);
    bool is_unhealthy = app_get_state(app) == APP_ONLINE && json_array_size(problems) > 0;
    json_t *ids = json_array();
    for (int slot = 0; slot < get_slot_count(app); slot++)
        append_element(&ids, json_integer(app->slot_histories[slot].id));

    json_t *row = json_object(), *job = triggers_describe_job(app);
    set_member(&row, "name", json_from_text(app->name));
    set_member(&row, "namespace", json_from_text(definition->config.namespace));
    set_member(&row, "state",
               json_string(is_unhealthy ? "unhealthy" : app_state_get_name(app_get_state(app))));
    set_member(&row, "problems", problems);
    set_member(&row, "runtime", json_string(runtimes[definition->config.runtime]));
    set_member(&row, "generation", json_integer(app->model.stable.number));
    set_member(&row, "count", json_integer(app->model.worker_count));
    set_member(&row, "serving", json_integer(app_count_serving_workers(app)));
    set_count(&row, "restarts", restarts);
    set_count(&row, "crashes", crash_count);
    set_member(&row, "created", json_integer(app->created_epoch_ms));
    set_member(&row, "file", json_from_text(json_get_string(app->config_source, "file")));
    set_member(&row, "script", json_from_text(definition->script));
    set_member(&row, "ids", ids);
    set_member(&row, "digest", build_digest(app));
    set_member(&row, "source_digest", build_source_digest(app, app->config_source));
    set_member(&row, "job", job ? job : json_null());
    set_member(&row, "tracing_error", build_tracing_error(app));
    bool is_overwritten = app->model.is_running && model_may_respawn_rejected_code(&app->model) &&
                          *app->release_monitor.change_description;
    set_member(&row, "overwritten",
               json_from_text(is_overwritten ? app->release_monitor.change_description : nullptr));
    set_member(&row, "listeners", build_listener_rows(app, options.include_detail));
    set_member(&row, "workers", build_worker_rows(app, options.include_detail));
    if (options.include_detail) {
        set_member(&row, "merge_logs", json_boolean(definition->config.merge_logs));
        set_member(&row, "slots", build_slot_rows(app));
        set_member(&row, "definition", build_definition_report(definition, options.include_env));
    }
    return row;
}

static json_t *build_resources_report(void)
{
    struct resource_limits resources;
    resource_limits_read("", &resources);
    return json_pack("{si sf sI sI sI sI}", "cpus", resources.cpu_count, "cpu_quota", resources.cpu_quota,
                     "memory_limit", (json_int_t)resources.memory_limit, "memory_used",
                     (json_int_t)resources.memory_used, "memory_available",
                     (json_int_t)resources.memory_available, "throttled_us",
                     (json_int_t)resources.throttled_us);
}

static json_t *build_primary_report(bool include_detail)
{
    struct process_usage usage = {};
    procfs_get_usage(getpid(), &usage);
    json_t *row = json_pack("{si si si ss sI si sb sb sI}", "pid", getpid(), "init_pid", init_get_pid(),
                            "crashes", primary.crash_count, "version", DROVER_VERSION, "started",
                            (json_int_t)primary.started_epoch_ms, "upgrades", primary.upgrade_count,
                            "foreground", primary.is_foreground, "stopping", primary.is_stopping, "rss_bytes",
                            (json_int_t)usage.rss_bytes);
    if (include_detail) {
        set_member(&row, "resources", build_resources_report());
        set_member(&row, "uid", json_integer(geteuid()));
        set_member(&row, "logs", json_from_text(primary.paths.log_directory));
        set_member(&row, "state", json_from_text(primary.paths.state_directory));
        set_member(&row, "file", json_from_text(json_get_string(primary.config_source, "file")));
        set_member(&row, "settings", json_loads(primary.settings.json, 0, nullptr));
    }
    return row;
}

json_t *status_report_build(struct report_options options)
{
    json_t *apps = json_array(), *report = json_object();
    FOR_EACH (app, apps_get_first())
        append_element(&apps, build_app_report(app, options));
    set_member(&report, "primary", build_primary_report(options.include_detail));
    set_member(&report, "apps", apps);
    workers_checkpoint_counters();
    return report;
}

json_t *status_report_build_sources(void)
{
    json_t *rows = json_array();
    FOR_EACH (app, apps_get_first()) {
        json_t *row = json_object();
        set_member(&row, "name", json_from_text(app->name));
        set_member(&row, "running", json_boolean(should_run_after_boot(app)));
        if (get_manual_worker_count(app))
            set_member(&row, "count", json_integer(app->model.worker_count));
        set_member(&row, "stopped_slots", build_stopped_slots(app));
        set_member(&row, "digest", build_digest(app));
        set_member(&row, "source", json_incref(app->config_source));
        append_element(&rows, row);
    }
    return rows;
}
