/* Accumulates status reports in the sample history of `drover doctor`. */
#include <string.h>

#include "supervisor/cli/doctor.h"
#include "supervisor/client/format.h"

/* Before this uptime, a worker's lag and pool wait reflect loading its code, and are ignored. */
constexpr int WARMUP_MS = 1500;
constexpr int LONG_POOL_WAIT_US = 50 * 1000;
constexpr int MIN_UNRESPONSIVE_MS = 20;

static void update_range(struct sample_range *range, bool is_first, double value)
{
    if (is_first)
        range->first = value;
    range->last = value;
}

static void update_maximum(double *maximum, double value)
{
    *maximum = MAX(*maximum, value);
}

static void replace_reference(json_t **reference, const json_t *value)
{
    json_decref(*reference);
    *reference = json_incref((json_t *)value);
}

static void record_stall(struct worker_history *worker, bool is_stalled, double time_ms)
{
    constexpr int STALL_REPORT_DELAY_MS = 250;
    if (is_stalled && !worker->is_stalled)
        worker->stalled_since_ms = time_ms - STALL_REPORT_DELAY_MS;
    if (is_stalled)
        update_maximum(&worker->stall_ms, time_ms - worker->stalled_since_ms);
    worker->is_stalled = is_stalled;
}

static void record_worker_sample(struct worker_history *worker, const json_t *row, double time_ms)
{
    bool is_first = worker->sample_count == 0;
    double lag_us = get_number_member(row, "lag_us"), pool_wait_us = get_number_member(row, "pool_wait_us");
    update_range(&worker->time_ms, is_first, time_ms);
    update_range(&worker->requests, is_first, get_number_member(row, "requests"));
    update_range(&worker->cpu_us, is_first, get_number_member(row, "cpu_us"));
    record_stall(worker, strcmp(get_text_member(row, "state"), "stalled") == 0, time_ms);
    /* A worker that has blocked before counts as blocked after only MIN_UNRESPONSIVE_MS, so that short
     * blocks are detected too. */
    worker->is_blocked = worker->is_stalled || (MAX(worker->lag_us, lag_us) >= BLOCK_THRESHOLD_US &&
                                                get_number_member(row, "silent_ms") >= MIN_UNRESPONSIVE_MS);
    worker->rss_bytes[worker->sample_count++] = get_number_member(row, "rss_bytes");
    worker->serving_sample_count +=
        worker->is_stalled || strcmp(get_text_member(row, "state"), "serving") == 0;
    worker->utilization_sum += get_number_member(row, "utilisation");
    update_maximum(&worker->connections, get_number_member(row, "connections"));
    if (get_number_member(row, "open_fds") >= worker->open_fds) {
        worker->open_fds = get_number_member(row, "open_fds");
        worker->max_fds = get_number_member(row, "max_fds");
    }
    if (get_number_member(row, "uptime_ms") < WARMUP_MS)
        return;
    worker->steady_sample_count++;
    update_maximum(&worker->lag_us, lag_us);
    /* Loop lag also delays thread pool completion callbacks, which inflates pool_wait_us. */
    if (pool_wait_us >= LONG_POOL_WAIT_US && pool_wait_us > 2 * lag_us && !worker->is_stalled) {
        worker->pool_wait_sample_count++;
        update_maximum(&worker->pool_wait_us, pool_wait_us);
    }
}

static struct worker_history *find_or_add_worker(struct app_history *app, const json_t *row)
{
    int pid = (int)json_get_integer(row, "pid");
    struct worker_history **cursor = &app->workers;
    while (*cursor && (*cursor)->pid != pid)
        cursor = &(*cursor)->next;
    if (!*cursor && (*cursor = calloc(1, sizeof **cursor))) {
        (*cursor)->pid = pid;
        (*cursor)->slot = (int)json_get_integer(row, "slot");
    }
    return *cursor;
}

static struct app_history *find_or_add_app(struct sample_history *history, const json_t *report)
{
    struct app_history **cursor = &history->apps;
    while (*cursor &&
           strcmp(get_text_member((*cursor)->first_report, "name"), get_text_member(report, "name")) != 0)
        cursor = &(*cursor)->next;
    if (!*cursor && (*cursor = calloc(1, sizeof **cursor)))
        replace_reference(&(*cursor)->first_report, report);
    return *cursor;
}

static bool record_app_sample(struct app_history *app, const json_t *report, double time_ms)
{
    const json_t *row;
    size_t i;
    replace_reference(&app->last_report, report);
    json_array_foreach (json_object_get(report, "listeners"), i, row)
        if (get_number_member(row, "backlog") > 0 &&
            get_number_member(row, "queued") >= get_number_member(row, "backlog"))
            replace_reference(&app->full_listener, row);
    json_array_foreach (json_object_get(report, "workers"), i, row) {
        if (json_get_integer(row, "pid") == 0 || strcmp(get_text_member(row, "state"), "starting") == 0)
            continue;
        struct worker_history *worker = find_or_add_worker(app, row);
        if (!worker)
            return false;
        if (worker->sample_count < HISTORY_MAX_SAMPLES)
            record_worker_sample(worker, row, time_ms);
    }
    return true;
}

static double sum_worker_rss(const json_t *report)
{
    const json_t *app, *worker;
    size_t i, j;
    double sum = 0;
    json_array_foreach (json_object_get(report, "apps"), i, app)
        json_array_foreach (json_object_get(app, "workers"), j, worker)
            sum += get_number_member(worker, "rss_bytes");
    return sum;
}

bool sample_history_add_report(struct sample_history *history, const json_t *report, const json_t *apps,
                               msec_t time_ms)
{
    if (history->sample_count == HISTORY_MAX_SAMPLES)
        return true;
    bool is_first = history->sample_count++ == 0;
    replace_reference(&history->resources, json_object_get(json_object_get(report, "primary"), "resources"));
    update_range(&history->time_ms, is_first, (double)time_ms);
    update_range(&history->throttled_us, is_first, get_number_member(history->resources, "throttled_us"));
    history->total_rss_bytes = sum_worker_rss(report);

    const json_t *row;
    size_t i;
    json_array_foreach (apps, i, row) {
        struct app_history *app = find_or_add_app(history, row);
        if (!app || !record_app_sample(app, row, (double)time_ms))
            return false;
    }
    return true;
}

void sample_history_deinit(struct sample_history *history)
{
    for (struct app_history *app; (app = history->apps); free(app)) {
        for (struct worker_history *worker; (worker = app->workers); free(worker)) {
            app->workers = worker->next;
            free(worker->stack);
        }
        history->apps = app->next;
        json_decref(app->first_report);
        json_decref(app->last_report);
        json_decref(app->full_listener);
    }
    json_decrefp(&history->resources);
}
