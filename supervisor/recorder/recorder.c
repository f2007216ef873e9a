#include "supervisor/recorder/recorder.h"

#include "supervisor/core/app_observer.h"
#include "supervisor/core/events.h"
#include "supervisor/recorder/oom_counter.h"
#include "supervisor/recorder/sampler.h"
#include "supervisor/recorder/spool.h"
#include "supervisor/recorder/worker_recording.h"

static void record_event(struct event_subscriber *, const json_t *event)
{
    json_t *record = json_copy((json_t *)event);
    json_object_set_new(record, "type", json_string("event"));
    spool_append(record, true);
}

void recorder_record_job_run(const struct app *app, int64_t started_epoch_ms, int64_t ended_epoch_ms,
                             bool has_succeeded, const char *result)
{
    spool_append(json_pack("{ss so sI sI sb ss}", "type", "job_run", "app", json_from_text(app->name), "time",
                           (json_int_t)started_epoch_ms, "ended", (json_int_t)ended_epoch_ms, "ok",
                           has_succeeded, "result", result),
                 true);
}

static void free_recording(struct worker *worker)
{
    if (worker->recording)
        free(worker->recording->stall_stack);
    free(worker->recording);
    worker->recording = nullptr;
}

static void on_worker_exited(const struct worker *exited_worker)
{
    struct worker *worker = worker_from_model(&exited_worker->model);
    recorder_end_stall(worker);
    sampler_record_counters(worker);
    free_recording(worker);
}

void recorder_start(void)
{
    static struct event_subscriber subscriber = { .on_event = record_event };
    static struct app_observer observer = { .on_worker_exited = on_worker_exited };
    events_subscribe(&subscriber);
    app_observer_register(&observer);
    oom_counter_refresh();
    sampler_start(oom_counter_refresh);
}

void recorder_prepare_upgrade(void)
{
    FOR_EACH (app, apps_get_first())
        FOR_EACH (model, app->model.workers)
            sampler_record_counters(worker_from_model(model));
}

void recorder_stop(void)
{
    FOR_EACH (app, apps_get_first())
        FOR_EACH (model, app->model.workers)
            free_recording(worker_from_model(model));
}
