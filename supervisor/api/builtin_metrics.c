#include "supervisor/api/builtin_metrics.h"

#include <stdio.h>
#include <string.h>

#include "supervisor/api/scrape_data.h"
#include "supervisor/metrics/exposition.h"

/* Flags of a metric. Each IF_* flag is a condition for exporting a series. */
enum {
    IF_LOOP = 1,     /* a native or Node worker */
    IF_OCCUPIED = 2, /* the slot has a worker */
    IF_NONZERO = 4,
    IN_MILLIONTHS = 8, /* the stored value is in millionths of the metric's unit */
};

struct metric_descriptor;
typedef void app_printer(struct buffer *text, const struct metric_descriptor *metric,
                         const struct app_scrape_data *app);

struct metric_descriptor {
    const char *name, *type;
    app_printer *print; /* nullptr for a metric of the primary */
    size_t offset;
    unsigned flags;
    const char *help;
};

/* Up to two labels in addition to `app`. A null name ends the list. */
struct labels {
    const char *name, *value, *other_name, *other_value;
};

static void print_series(struct buffer *text, const struct metric_descriptor *metric, const char *suffix,
                         const struct app_scrape_data *app, struct labels labels, double value)
{
    if (value == 0 && metric->flags & IF_NONZERO)
        return;
    buffer_puts(text, metric->name);
    buffer_puts(text, suffix);
    if (app) {
        buffer_puts(text, "{");
        exposition_append_label(text, "app", app->app->name);
        for (; labels.name; labels = (struct labels){ labels.other_name, labels.other_value }) {
            buffer_puts(text, ",");
            exposition_append_label(text, labels.name, labels.value);
        }
        buffer_puts(text, "}");
    }
    exposition_append_value(text, metric->flags & IN_MILLIONTHS ? value / MILLION : value);
}

static const uint64_t *get_value(const void *data, const struct metric_descriptor *metric)
{
    return (const void *)((const char *)data + metric->offset);
}

static void print_app(struct buffer *text, const struct metric_descriptor *metric,
                      const struct app_scrape_data *app)
{
    print_series(text, metric, "", app, (struct labels){}, (double)*get_value(app, metric));
}

static void print_app_state(struct buffer *text, const struct metric_descriptor *metric,
                            const struct app_scrape_data *app)
{
    enum app_state current_state = app_get_state(app->app);
    for (enum app_state state = APP_STARTING; state <= APP_ERRORED; state++)
        print_series(text, metric, "", app, (struct labels){ "state", app_state_get_name(state) },
                     state == current_state);
}

static void print_workers(struct buffer *text, const struct metric_descriptor *metric,
                          const struct app_scrape_data *app)
{
    static const char *const states[] = { "starting", "serving", "stalled", "spare", "draining" };
    for (size_t i = 0; i < countof(states); i++) {
        int count = 0;
        FOR_EACH (model, app->app->model.workers)
            count += strcmp(worker_get_state_name(worker_from_model(model)), states[i]) == 0;
        print_series(text, metric, "", app, (struct labels){ "state", states[i] }, count);
    }
    int backoff_count = 0;
    for (int slot = 0; slot < (int)app->slot_count; slot++)
        backoff_count += !app->slots[slot].is_occupied && app_is_slot_in_backoff(app->app, slot);
    print_series(text, metric, "", app, (struct labels){ "state", "backoff" }, backoff_count);
}

static void print_responses(struct buffer *text, const struct metric_descriptor *metric,
                            const struct app_scrape_data *app)
{
    static const char *const classes[] = { "1xx", "2xx", "3xx", "4xx", "5xx" };
    for (size_t i = 0; i < countof(classes); i++)
        print_series(text, metric, "", app, (struct labels){ "code", classes[i] },
                     (double)get_value(app, metric)[i]);
}

static void print_histogram(struct buffer *text, const struct metric_descriptor *metric,
                            const struct app_scrape_data *app)
{
    static const uint64_t bounds[HISTOGRAM_BUCKETS - 1] = { HISTOGRAM_BOUNDS_US };
    const struct histogram *histogram = (const void *)get_value(app, metric);
    const struct metric_descriptor unconditional = { .name = metric->name };
    uint64_t count = 0;
    if (histogram->sum_us == 0 && metric->flags & IF_NONZERO)
        return;
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        char bound[16] = "+Inf";
        if (i < countof(bounds))
            snprintf(bound, sizeof bound, "%g", (double)bounds[i] / MILLION);
        count += histogram->counts[i];
        print_series(text, &unconditional, "_bucket", app, (struct labels){ "le", bound }, (double)count);
    }
    print_series(text, &unconditional, "_sum", app, (struct labels){}, (double)histogram->sum_us / MILLION);
    print_series(text, &unconditional, "_count", app, (struct labels){}, (double)count);
}

static void print_listeners(struct buffer *text, const struct metric_descriptor *metric,
                            const struct app_scrape_data *app)
{
    for (size_t i = 0; i < app->listener_count; i++)
        print_series(text, metric, "", app, (struct labels){ "address", app->listeners[i].address.text },
                     (double)*get_value(&app->listeners[i], metric));
}

static void print_slots(struct buffer *text, const struct metric_descriptor *metric,
                        const struct app_scrape_data *app)
{
    for (size_t i = 0; i < app->slot_count; i++) {
        const struct slot_scrape_data *slot = &app->slots[i];
        if (!slot->is_used || (metric->flags & IF_OCCUPIED && !slot->is_occupied))
            continue;
        char slot_text[24];
        snprintf(slot_text, sizeof slot_text, "%zu", i);
        if (metric->offset != offsetof(struct slot_scrape_data, restarts)) {
            print_series(text, metric, "", app, (struct labels){ "slot", slot_text },
                         (double)*get_value(slot, metric));
            continue;
        }
        for (int reason = STOP_REASON_CRASH; reason < RESTART_REASON_COUNT; reason++)
            print_series(text, metric, "", app,
                         (struct labels){ "slot", slot_text, "cause", stop_reason_get_name(reason) },
                         (double)slot->restarts[reason]);
    }
}

#define PRIMARY(field) nullptr, offsetof(struct primary_scrape_data, field)
#define APP(field) print_app, offsetof(struct app_scrape_data, field)
#define SLOT(field) print_slots, offsetof(struct slot_scrape_data, field)
#define LISTENER(field) print_listeners, offsetof(struct listener_scrape_data, field)
#define TOTALS(printer, field) printer, offsetof(struct app_scrape_data, totals.field)

static const struct metric_descriptor metrics[] = {
    { "drover_primary_start_time_seconds", "gauge", PRIMARY(started_us), IN_MILLIONTHS,
      "When the primary started, since the epoch." },
    { "drover_primary_upgrades_total", "counter", PRIMARY(upgrades), 0, "Upgrades of the running primary." },
    { "drover_primary_stopping", "gauge", PRIMARY(stopping), 0,
      "1 once the primary has received a stop request." },
    { "drover_primary_cpu_seconds_total", "counter", PRIMARY(cpu_us), IN_MILLIONTHS,
      "CPU time of the primary." },
    { "drover_primary_resident_memory_bytes", "gauge", PRIMARY(rss_bytes), 0, "RSS of the primary." },
    { "drover_log_dropped_lines_total", "counter", PRIMARY(dropped_lines), 0,
      "Log lines that could not be written." },
    { "drover_cpus", "gauge", PRIMARY(cpus), 0, "CPUs that affinity and quota allow, rounded up." },
    { "drover_cpu_quota_cores", "gauge", PRIMARY(cpu_quota_millionths), IN_MILLIONTHS,
      "The cgroup's CPU quota; 0 without one." },
    { "drover_cpu_throttled_seconds_total", "counter", PRIMARY(throttled_us), IN_MILLIONTHS,
      "Time for which the CPU quota throttled the cgroup." },
    { "drover_cpu_throttled_periods_total", "counter", PRIMARY(throttled_periods), 0,
      "Periods in which the cgroup used up its CPU quota." },
    { "drover_memory_limit_bytes", "gauge", PRIMARY(memory_limit), 0,
      "The cgroup's memory limit; 0 without one." },
    { "drover_memory_used_bytes", "gauge", PRIMARY(memory_used), 0,
      "Memory used under that limit, less reclaimable cache." },

    { "drover_app_state", "gauge", print_app_state, 0, 0, "1 for the state that the app is in." },
    { "drover_workers", "gauge", print_workers, 0, 0, "Workers in each state." },
    { "drover_workers_wanted", "gauge", APP(desired_count), 0,
      "Workers that should serve; 0 for a stopped or scheduled app." },
    { "drover_workers_healthy", "gauge", APP(healthy_count), 0,
      "Workers that serve and fail no health check." },
    { "drover_app_dropped_series_total", "counter", APP(dropped_series), IF_LOOP,
      "App-defined series that were dropped for being invalid or over a limit." },
    { "drover_responses_total", "counter", TOTALS(print_responses, responses), IF_LOOP,
      "HTTP responses, by class of status." },
    { "drover_request_duration_seconds", "histogram", TOTALS(print_histogram, duration), IF_LOOP,
      "Time from an HTTP request to its response." },
    { "drover_loop_lag_seconds", "histogram", TOTALS(print_histogram, lag), IF_LOOP, "Event loop lag." },
    { "drover_pool_wait_seconds", "histogram", TOTALS(print_histogram, pool_wait), IF_LOOP,
      "Time that jobs waited for a pool thread." },
    { "drover_gc_pause_seconds", "histogram", TOTALS(print_histogram, gc_pause), IF_LOOP | IF_NONZERO,
      "Pauses for garbage collection, in Node workers." },

    { "drover_accept_queue_connections", "gauge", LISTENER(queued), 0, "Connections in the accept queue." },
    { "drover_accept_queue_max_connections", "gauge", LISTENER(limit), 0, "Capacity of the accept queue." },
    { "drover_accept_queue_overflows_total", "counter", LISTENER(overflows), 0,
      "Connection attempts that the kernel dropped at a full queue." },

    { "drover_requests_total", "counter", SLOT(totals.requests), IF_LOOP, "HTTP requests." },
    { "drover_connections_total", "counter", SLOT(totals.accepted), IF_LOOP, "Connections accepted." },
    { "drover_connections", "gauge", SLOT(connections), IF_OCCUPIED, "Connections open now." },
    { "drover_restarts_total", "counter", SLOT(restarts), 0, "Workers replaced, by cause." },
    { "drover_stalls_total", "counter", SLOT(stalls), 0, "Times that a worker became unresponsive." },
    { "drover_migrations_total", "counter", SLOT(migrations), IF_LOOP,
      "Idle connections migrated to another worker." },
    { "drover_blocked_migrations_total", "counter", SLOT(blocked_migrations), IF_LOOP,
      "Of those, the ones migrated while the event loop was blocked." },
    { "drover_cpu_seconds_total", "counter", SLOT(cpu_us), IN_MILLIONTHS,
      "CPU time of the workers and their children." },
    { "drover_resident_memory_bytes", "gauge", SLOT(rss_bytes), IF_OCCUPIED,
      "RSS of the worker and its children." },
    { "drover_heap_bytes", "gauge", SLOT(heap_bytes), IF_LOOP | IF_NONZERO, "JavaScript heap in use." },
    { "drover_heap_limit_bytes", "gauge", SLOT(heap_limit_bytes), IF_LOOP | IF_NONZERO,
      "JavaScript heap size limit." },
    { "drover_open_fds", "gauge", SLOT(open_fds), IF_NONZERO, "Descriptors that the worker has open." },
    { "drover_max_fds", "gauge", SLOT(max_fds), IF_NONZERO, "The worker's descriptor limit." },
    { "drover_worker_start_time_seconds", "gauge", SLOT(started_us), IN_MILLIONTHS | IF_OCCUPIED,
      "When the slot's newest worker started, since the epoch." },
    { "drover_loop_busy_seconds_total", "counter", SLOT(totals.busy_us), IN_MILLIONTHS | IF_LOOP,
      "Time that the event loop spent other than waiting." },
    { "drover_loop_utilization_ratio", "gauge", SLOT(utilization_millionths),
      IN_MILLIONTHS | IF_LOOP | IF_OCCUPIED, "Event loop utilization over about the last second." },
    { "drover_loop_recent_lag_seconds", "gauge", SLOT(lag_us), IN_MILLIONTHS | IF_LOOP | IF_OCCUPIED,
      "Maximum event loop lag over about the last second, including a current stall." },
    { "drover_pool_recent_wait_seconds", "gauge", SLOT(pool_wait_us), IN_MILLIONTHS | IF_LOOP | IF_OCCUPIED,
      "Maximum thread pool wait over about the last second." },
};

static void print_metric(struct buffer *text, const struct metric_descriptor *metric,
                         const struct scrape_data *data)
{
    exposition_append_family(text, metric->name, metric->type, metric->help);
    if (!metric->print) {
        print_series(text, metric, "", nullptr, (struct labels){},
                     (double)*get_value(&data->primary, metric));
        return;
    }
    FOR_EACH (app, data->apps)
        if (app->has_loop || !(metric->flags & IF_LOOP))
            metric->print(text, metric, app);
}

void builtin_metrics_print(struct buffer *text)
{
    exposition_append_family(text, "drover_build_info", "gauge",
                             "Always 1, labelled with the primary's version.");
    buffer_puts(text, "drover_build_info{version=\"" DROVER_VERSION "\"} 1\n");
    struct scrape_data data;
    text->has_failed |= !scrape_data_collect(&data);
    for (size_t i = 0; i < countof(metrics) && !text->has_failed; i++)
        print_metric(text, &metrics[i], &data);
    scrape_data_deinit(&data);
}
