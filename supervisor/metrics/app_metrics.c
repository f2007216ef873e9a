/* The series of a counter holds its total, and each report adds the worker's increase since its previous
 * report, so a worker's exit loses nothing. Other series are merged from the running workers at each
 * scrape. */
#include "supervisor/metrics/app_metrics.h"

#include <math.h>

#include "supervisor/metrics/metrics_state.h"

struct app_metrics *app_metrics_get_or_create(struct app *app)
{
    if (!app->app_metrics)
        app->app_metrics = calloc(1, sizeof *app->app_metrics);
    return app->app_metrics;
}

struct worker_metrics *worker_metrics_get_or_create(struct worker *worker)
{
    if (!worker->metrics)
        worker->metrics = calloc(1, sizeof *worker->metrics);
    return worker->metrics;
}

bool worker_samples_add(struct worker_samples *samples, struct series *series, double value)
{
    if (samples->count == samples->capacity) {
        size_t capacity = MAX(samples->capacity * 2, 16);
        struct worker_sample *items = reallocarray(samples->items, capacity, sizeof *items);
        if (!items)
            return false;
        samples->items = items;
        samples->capacity = capacity;
    }
    samples->items[samples->count++] = (struct worker_sample){ series, value, series->merge_mode };
    series->reporter_count++;
    return true;
}

void worker_samples_release(struct worker_samples *samples, struct app_metrics *app_metrics)
{
    FOR_EACH_WORKER_SAMPLE (sample, samples) {
        struct series *series = sample->series;
        series->mark = 0;
        app_metrics->has_stale_series |= --series->reporter_count == 0 &&
                                         (series->is_hidden || !merge_mode_is_cumulative(series->merge_mode));
    }
    free(samples->items);
    *samples = (struct worker_samples){};
}

void worker_metrics_complete_request(struct worker *worker)
{
    struct worker_metrics *metrics = worker->metrics;
    if (metrics->on_report_done)
        metrics->on_report_done();
    metrics->on_report_done = nullptr;
    metrics->requested_at = 0;
}

void app_metrics_remove_worker(struct worker *worker)
{
    if (!worker->metrics)
        return;
    app_metrics_finish_pending_report(worker);
    worker_metrics_complete_request(worker);
    worker_samples_release(&worker->metrics->samples, worker->app->app_metrics);
    free(worker->metrics->custom_report);
    free(worker->metrics);
    worker->metrics = nullptr;
}

void app_metrics_free(struct app *app)
{
    if (app->app_metrics)
        series_prune(&app->app_metrics->owner, true);
    free(app->app_metrics);
    app->app_metrics = nullptr;
}

uint64_t app_metrics_get_dropped_count(const struct app *app)
{
    return app->app_metrics ? app->app_metrics->dropped_count : 0;
}

/* series->mark counts the values merged so far. A NaN from one worker does not override the other workers'
 * values. */
static void merge_sample(const struct worker_sample *sample)
{
    struct series *series = sample->series;
    double value = sample->value;
    if (merge_mode_is_cumulative(series->merge_mode) || (isnan(value) && series->mark > 0))
        return;
    if (series->mark == 0)
        series->value = value;
    else if (series->merge_mode == MERGE_SUM)
        series->value += value;
    else if (series->merge_mode == MERGE_MIN)
        series->value = MIN(series->value, value);
    else if (series->merge_mode == MERGE_MAX)
        series->value = MAX(series->value, value);
    else if (series->merge_mode == MERGE_AVERAGE)
        series->value += (value - series->value) / (series->mark + 1);
    series->mark += !isnan(value);
}

static void unmark_sample(const struct worker_sample *sample)
{
    sample->series->mark = 0;
}

static void visit_samples(const struct app *app, void (*visit)(const struct worker_sample *sample))
{
    FOR_EACH (model, app->model.workers)
        if (worker_from_model(model)->metrics)
            FOR_EACH_WORKER_SAMPLE (sample, &worker_from_model(model)->metrics->samples)
                visit(sample);
}

void app_metrics_print(struct app *apps, struct buffer *text)
{
    FOR_EACH (app, apps) {
        if (!app->app_metrics)
            continue;
        if (app->app_metrics->has_stale_series)
            series_prune(&app->app_metrics->owner, false);
        app->app_metrics->has_stale_series = false;
        visit_samples(app, merge_sample);
        visit_samples(app, unmark_sample);
    }
    series_print(text);
}
