#include "supervisor/api/scrape.h"

#include <malloc.h>

#include "supervisor/api/builtin_metrics.h"
#include "supervisor/api/scrape_data.h"
#include "supervisor/core/primary.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/metrics/app_metrics.h"
#include "supervisor/metrics/custom_metrics.h"
#include "supervisor/metrics/metrics_state.h"

constexpr msec_t BASE_TIMEOUT_MS = 100;
constexpr int SERIES_PER_MS = 100; /* extends the timeout for a long report */
constexpr msec_t MAX_TIMEOUT_MS = 2000;
constexpr msec_t RETRY_INTERVAL_MS = 5000;
constexpr size_t TRIM_THRESHOLD_BYTES = 256 << 10;

static struct waiter {
    struct waiter *next;
    void (*on_done)(void *context, const struct buffer *text);
    void *context;
} *waiters;

static ev_timer finish_timer;
static int awaited_count;

static void schedule_finish(msec_t delay);

static void on_finish_timer(struct ev_loop *, ev_timer *, int)
{
    if (!scrape_data_sample_processes()) {
        schedule_finish(0);
        return;
    }
    FOR_EACH (app, apps_get_first())
        FOR_EACH (model, app->model.workers)
            if (worker_from_model(model)->metrics)
                worker_from_model(model)->metrics->on_report_done = nullptr;
    awaited_count = 0;

    struct buffer text = {};
    builtin_metrics_print(&text);
    custom_metrics_print(apps_get_first(), &text);
    app_metrics_print(apps_get_first(), &text);
    workers_checkpoint_counters();
    FOR_EACH (app, apps_get_first())
        if (app->app_metrics)
            checkpoint_mark_changed(&app->metrics_record);
    struct waiter *waiter = waiters;
    waiters = nullptr;
    for (struct waiter *next; waiter; waiter = next) {
        next = waiter->next;
        waiter->on_done(waiter->context, &text);
        free(waiter);
    }
    bool is_large = text.length > TRIM_THRESHOLD_BYTES;
    buffer_free(&text);
    if (is_large)
        malloc_trim(0);
}

static void schedule_finish(msec_t delay)
{
    ev_timer_stop(EV_DEFAULT, &finish_timer);
    ev_timer_init(&finish_timer, on_finish_timer, (double)delay / 1000, 0);
    ev_timer_start(EV_DEFAULT, &finish_timer);
}

static void on_report_done(void)
{
    if (--awaited_count == 0)
        schedule_finish(0);
}

/* Returns the timeout for the worker's response: 0 if it is unresponsive or has not answered the previous
 * request. */
static msec_t request_report(struct worker *worker)
{
    const struct worker_model *model = &worker->model;
    bool has_unanswered_request = worker->metrics && worker->metrics->requested_at;
    if (!worker->runtime->supports_app_metrics || model->is_disconnected || model->phase == PHASE_KILLED ||
        (has_unanswered_request && clock_get_ms() - worker->metrics->requested_at < RETRY_INTERVAL_MS))
        return 0;
    if (!worker->runtime->request_metrics(worker) || !worker_metrics_get_or_create(worker))
        return 0;
    worker->metrics->requested_at = clock_get_ms();
    if (has_unanswered_request || model->is_unresponsive)
        return 0;
    worker->metrics->on_report_done = on_report_done;
    awaited_count++;
    return BASE_TIMEOUT_MS + (msec_t)worker->metrics->samples.count / SERIES_PER_MS;
}

void scrape_start(void (*on_done)(void *context, const struct buffer *text), void *context)
{
    struct waiter *waiter = malloc(sizeof *waiter);
    if (!waiter) {
        on_done(context, &(struct buffer){ .has_failed = true });
        return;
    }
    *waiter = (struct waiter){ waiters, on_done, context };
    waiters = waiter;
    if (waiter->next)
        return;
    msec_t max_timeout = 0;
    FOR_EACH (app, apps_get_first())
        FOR_EACH (model, app->model.workers) {
            msec_t timeout = request_report(worker_from_model(model));
            max_timeout = MAX(max_timeout, timeout);
        }
    schedule_finish(MIN(max_timeout, MAX_TIMEOUT_MS));
}
