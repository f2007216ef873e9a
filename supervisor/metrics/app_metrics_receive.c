/* Receives a worker's metrics report. A long report is parsed over many loop iterations, and applied only
 * when it is complete. */
#include <string.h>

#include "supervisor/metrics/app_metrics.h"
#include "supervisor/metrics/histogram_buckets.h"
#include "supervisor/metrics/metrics_state.h"

constexpr size_t MAX_SHORT_REPORT_BYTES = 64 << 10;
constexpr size_t SERIES_PER_ITERATION = 500;
/* Flags in series->mark while a report is being applied. */
enum { MARK_IN_OLD_REPORT = 1, MARK_IN_NEW_REPORT = 2 };

struct pending_report {
    struct worker *worker;
    struct sample_reader reader;
    struct worker_samples samples;
    bool has_failed;
    ev_timer parse_timer;
    char json[]; /* a copy of the text, for a long report only */
};

static void on_sample(void *context, const struct metric_sample *metric_sample)
{
    struct pending_report *report = context;
    struct series *series = series_get_or_create(&report->worker->app->app_metrics->owner, metric_sample);
    if (!series)
        report->reader.invalid_count++;
    else if (worker_samples_add(&report->samples, series, metric_sample->value))
        report->samples.items[report->samples.count - 1].merge_mode = metric_sample->merge_mode;
    else
        report->has_failed = true;
}

static bool accept_sample(const struct worker_sample *sample)
{
    struct series *series = sample->series;
    if (series->mark & MARK_IN_NEW_REPORT)
        return false;
    /* A changed aggregator takes effect once no other worker reports the series. */
    if (series->merge_mode != sample->merge_mode &&
        series->reporter_count == 1 + (series->mark & MARK_IN_OLD_REPORT)) {
        series->merge_mode = sample->merge_mode;
        series->value = series->previous_value = 0;
    }
    if (merge_mode_is_cumulative(series->merge_mode) != merge_mode_is_cumulative(sample->merge_mode))
        return false;
    series->mark |= MARK_IN_NEW_REPORT;
    series->is_hidden = false;
    bucket_inherit_total(series);
    return true;
}

/* Removes duplicates, and samples that are cumulative while their series is not, or the reverse. Returns
 * the number removed. */
static size_t remove_rejected_samples(struct worker_samples *samples)
{
    size_t kept_count = 0, count = samples->count;
    for (size_t i = 0; i < count; i++) {
        if (accept_sample(&samples->items[i]))
            samples->items[kept_count++] = samples->items[i];
        else
            samples->items[i].series->reporter_count--;
    }
    samples->count = kept_count;
    return count - kept_count;
}

static double get_previous_value(const struct worker_sample *sample)
{
    return sample->series->mark & MARK_IN_OLD_REPORT ? sample->series->previous_value : 0;
}

/* Returns true if the app has reset the counter since its previous report. A _sum may decrease without a
 * reset, so the _count that follows it is checked instead. */
static bool was_reset(const struct worker_samples *samples, const struct worker_sample *sample)
{
    if (sample->merge_mode == MERGE_COUNTER_SUM && ++sample == samples->items + samples->count)
        return false;
    return sample->merge_mode == MERGE_COUNTER && sample->value < get_previous_value(sample);
}

/* An observation also belongs in the higher buckets whose bounds only other workers have. */
static void add_increase(struct series *series, double increase)
{
    do {
        series->value += increase;
        series = series->higher_bucket;
    } while (series && !(series->mark & MARK_IN_NEW_REPORT));
}

/* Adds the counters' increases to their series, and swaps `new_samples` with the worker's samples. */
static void apply_samples(struct worker *worker, struct worker_samples *new_samples)
{
    struct worker_samples old_samples = worker->metrics->samples;
    FOR_EACH_WORKER_SAMPLE (sample, &old_samples) {
        sample->series->previous_value = sample->value;
        sample->series->mark = MARK_IN_OLD_REPORT;
    }
    worker->app->app_metrics->dropped_count += remove_rejected_samples(new_samples);
    FOR_EACH_WORKER_SAMPLE (sample, new_samples)
        if (merge_mode_is_cumulative(sample->merge_mode))
            add_increase(sample->series,
                         sample->value - (was_reset(new_samples, sample) ? 0 : get_previous_value(sample)));
    FOR_EACH_WORKER_SAMPLE (sample, new_samples)
        sample->series->mark = 0;
    worker->metrics->samples = *new_samples;
    *new_samples = old_samples;
}

static void finish_report(struct pending_report *report, bool is_complete)
{
    struct worker *worker = report->worker;
    struct app_metrics *app = worker->app->app_metrics;
    app->dropped_count += is_complete ? report->reader.invalid_count : 1;
    if (is_complete)
        apply_samples(worker, &report->samples);
    worker_samples_release(&report->samples, app);
    sample_reader_deinit(&report->reader);
    ev_timer_stop(EV_DEFAULT, &report->parse_timer);
    free(report);
    worker->metrics->pending_report = nullptr;
    worker_metrics_complete_request(worker);
}

static void parse_batch(struct pending_report *report, size_t count)
{
    enum samples_progress progress = sample_reader_read_batch(&report->reader, count);
    if (progress == SAMPLES_MORE)
        ev_timer_start(EV_DEFAULT, &report->parse_timer);
    else
        finish_report(report, progress == SAMPLES_DONE && !report->has_failed);
}

static void on_parse_timer(struct ev_loop *, ev_timer *parse_timer, int)
{
    ev_timer_set(parse_timer, 0, 0);
    parse_batch(CONTAINER_OF(parse_timer, struct pending_report, parse_timer), SERIES_PER_ITERATION);
}

void app_metrics_finish_pending_report(struct worker *worker)
{
    if (worker->metrics->pending_report)
        parse_batch(worker->metrics->pending_report, SIZE_MAX);
}

void app_metrics_receive_report(struct worker *worker, const char *json, size_t size)
{
    struct app_metrics *app = app_metrics_get_or_create(worker->app);
    if (!app || !worker_metrics_get_or_create(worker))
        return;
    app_metrics_finish_pending_report(worker);
    if (series_owner_is_full(&app->owner))
        series_prune(&app->owner, true);

    bool is_long = size > MAX_SHORT_REPORT_BYTES;
    struct pending_report *report = malloc(sizeof *report + (is_long ? size : 0));
    if (!report)
        return;
    *report = (struct pending_report){ .worker = worker, .reader = { worker->app->name, on_sample, report } };
    ev_timer_init(&report->parse_timer, on_parse_timer, 0, 0);
    worker->metrics->pending_report = report;
    if (!sample_reader_init(&report->reader, is_long ? memcpy(report->json, json, size) : json, size))
        finish_report(report, false);
    else
        parse_batch(report, is_long ? 0 : SIZE_MAX);
}
