#include "supervisor/api/scrape_data.h"

#include "supervisor/base/init_link.h"
#include "supervisor/base/resource_limits.h"
#include "supervisor/core/primary.h"
#include "supervisor/logger/logger.h"
#include "supervisor/metrics/app_metrics.h"
#include "supervisor/metrics/metrics_state.h"
#include "supervisor/runtime/plain/connection_scan.h"

constexpr int64_t TIME_SLICE_US = 2000;

static struct primary_scrape_data collect_primary(void)
{
    struct process_usage usage = {}, init_usage = {};
    struct resource_limits resources;
    procfs_get_usage(getpid(), &usage);
    procfs_get_usage(init_get_pid(), &init_usage);
    checkpoint_mark_changed(&checkpoint_root); /* so that cpu_us does not fall after a crash */
    resource_limits_read("", &resources);
    return (struct primary_scrape_data){
        .started_us = (uint64_t)primary.started_epoch_ms * 1000,
        .upgrades = (uint64_t)primary.upgrade_count,
        .stopping = primary.is_stopping,
        .cpu_us = usage.cpu_us + init_usage.cpu_us + (uint64_t)primary.predecessor_cpu_us,
        .rss_bytes = usage.rss_bytes,
        .dropped_lines = logger_get_dropped_line_count(),
        .cpus = (uint64_t)resources.cpu_count,
        .cpu_quota_millionths = (uint64_t)(resources.cpu_quota * MILLION + 0.5),
        .throttled_us = resources.throttled_us,
        .throttled_periods = resources.throttled_periods,
        .memory_limit = (uint64_t)resources.memory_limit,
        .memory_used = (uint64_t)resources.memory_used,
    };
}

static void add_slot_history(struct slot_scrape_data *slot, const struct slot_history *history)
{
    slot->is_used = history->last_exit_epoch_ms || history->exited_cpu_us || history->exited_totals.accepted;
    slot->has_loop = history->exited_totals.busy_us || history->exited_totals.requests;
    slot->totals = history->exited_totals;
    slot->cpu_us = history->exited_cpu_us;
    slot->stalls = history->stall_count;
    slot->migrations = history->migration_count;
    slot->blocked_migrations = history->blocked_migration_count;
    for (size_t reason = 0; reason < RESTART_REASON_COUNT; reason++)
        slot->restarts[reason] = history->restart_counts[reason];
}

static void sample_process(struct worker *worker, struct process_sample *sample)
{
    struct process_usage usage = {};
    if (!worker->is_reaped)
        procfs_get_tree_usage(worker->leader_pid, &usage);
    /* A descendant that is reparented removes its CPU time from the tree, and a counter must not decrease. */
    worker->tree_cpu_us = MAX(worker->tree_cpu_us, usage.cpu_us);
    worker_enqueue_record(worker);
    *sample = (struct process_sample){ .is_current = true, .rss_bytes = usage.rss_bytes };
    procfs_get_descriptor_usage(worker->pid, &sample->descriptors);
}

bool scrape_data_sample_processes(void)
{
    int64_t deadline_us = clock_get_usec(CLOCK_MONOTONIC) + TIME_SLICE_US;
    FOR_EACH (app, apps_get_first())
        FOR_EACH (model, app->model.workers) {
            struct worker_metrics *metrics = worker_metrics_get_or_create(worker_from_model(model));
            if (!metrics || metrics->process.is_current)
                continue;
            sample_process(worker_from_model(model), &metrics->process);
            if (clock_get_usec(CLOCK_MONOTONIC) > deadline_us)
                return false;
        }
    return connection_scan_refresh_counts();
}

static void add_process_usage(struct slot_scrape_data *slot, const struct worker *worker)
{
    slot->started_us = (uint64_t)worker->started_epoch_ms * 1000;
    slot->cpu_us += worker->tree_cpu_us;
    if (!worker->metrics)
        return;
    struct process_sample *sample = &worker->metrics->process;
    sample->is_current = false;
    slot->rss_bytes += sample->rss_bytes;
    if (sample->descriptors.open_count >= slot->open_fds) {
        slot->open_fds = sample->descriptors.open_count;
        slot->max_fds = sample->descriptors.limit;
    }
}

static void add_loop_stats(struct slot_scrape_data *slot, const struct worker *worker)
{
    const struct worker_stats stats = *worker->stats;
    /* A loop that is currently blocked cannot report its own lag. */
    msec_t blocked_ms =
        worker->liveness.unresponsive_since ? clock_get_ms() - worker->liveness.unresponsive_since : 0;
    uint64_t lag_us = MAX(stats.lag_us, (uint64_t)MAX(blocked_ms, 0) * 1000);
    worker_totals_add(&slot->totals, &stats.totals);
    slot->connections += stats.connections;
    slot->heap_bytes += stats.heap_bytes;
    slot->heap_limit_bytes += stats.heap_limit_bytes;
    slot->lag_us = MAX(slot->lag_us, lag_us);
    slot->pool_wait_us = MAX(slot->pool_wait_us, stats.pool_wait_us);
    slot->utilization_millionths =
        MAX(slot->utilization_millionths, (uint64_t)(worker->utilization.ratio * MILLION));
}

static void collect_slots(struct app_scrape_data *data, struct app *app)
{
    for (size_t i = 0; i < data->slot_count; i++)
        add_slot_history(&data->slots[i], &app->slot_histories[i]);
    FOR_EACH (model, app->model.workers) {
        struct slot_scrape_data *slot = &data->slots[model->slot];
        slot->is_used = slot->is_occupied = true;
        slot->has_loop |= model->config->runtime != RUNTIME_PLAIN;
        add_process_usage(slot, worker_from_model(model));
        add_loop_stats(slot, worker_from_model(model));
    }
    for (size_t i = 0; i < data->slot_count; i++) {
        struct slot_scrape_data *slot = &data->slots[i];
        slot->has_loop |= app->model.stable.config->runtime != RUNTIME_PLAIN;
        data->has_loop |= slot->has_loop;
        worker_totals_add(&data->totals, &slot->totals);
    }
}

static void collect_listeners(struct app_scrape_data *data, const struct app *app)
{
    FOR_EACH (listener, app->listeners) {
        if (listener->endpoint.is_datagram || listener->superseded_at)
            continue;
        struct backlog backlog = listener_get_backlog(listener);
        data->listeners[data->listener_count++] =
            (struct listener_scrape_data){ address_format(&listener->bound_address), backlog.queued_count,
                                           backlog.limit, backlog.overflow_count };
    }
}

static bool collect_app(struct app_scrape_data *data, struct app *app)
{
    size_t listener_count = 0;
    FOR_EACH (listener, app->listeners)
        listener_count++;
    struct readiness readiness = readiness_get_counts(app);
    *data = (struct app_scrape_data){
        .app = app,
        .desired_count = (uint64_t)readiness.desired_count,
        .healthy_count = (uint64_t)readiness.healthy_count,
        .dropped_series = app_metrics_get_dropped_count(app),
        .slot_count = (size_t)app->model.slot_capacity,
        .slots = calloc((size_t)app->model.slot_capacity + 1, sizeof *data->slots),
        .listeners = calloc(listener_count + 1, sizeof *data->listeners),
    };
    if (!data->slots || !data->listeners)
        return false;
    collect_slots(data, app);
    collect_listeners(data, app);
    return true;
}

bool scrape_data_collect(struct scrape_data *data)
{
    *data = (struct scrape_data){ .primary = collect_primary() };
    struct app_scrape_data **end = &data->apps;
    FOR_EACH (app, apps_get_first()) {
        *end = malloc(sizeof **end);
        if (!*end || !collect_app(*end, app))
            return false;
        end = &(*end)->next;
    }
    return true;
}

void scrape_data_deinit(struct scrape_data *data)
{
    for (struct app_scrape_data *app = data->apps, *next; app; app = next) {
        next = app->next;
        free(app->slots);
        free(app->listeners);
        free(app);
    }
}
