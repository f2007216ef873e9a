#include "supervisor/lifecycle/usage_monitor.h"

#include "supervisor/base/procfs.h"
#include "supervisor/core/events.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/lifecycle/capacity.h"
#include "supervisor/model/autoscale_policy.h"
#include "supervisor/model/recycle_policy.h"

static void report_exceeded_limit(const struct worker *worker, const char *setting, double value,
                                  const char *unit)
{
    const char *consequence = worker->model.config->schedule ? "stopping the run"
                              : model_may_respawn_rejected_code(&worker->app->model)
                                  ? "kept until a reload succeeds"
                                  : "replacing it";
    event_emit(EVENT_RECYCLE, worker->app, worker->model.slot, "(pid %d) is past %s, at %.0f %s; %s",
               worker->pid, setting, value, unit, consequence);
}

static void sample_usage(struct worker *worker, msec_t now, bool is_new_second)
{
    struct model_event event = { .type = MODEL_EVENT_USAGE_SAMPLED,
                                 .worker = &worker->model,
                                 .usage = { .request_count = worker->stats->totals.requests,
                                            .worker_id = worker->id } };
    struct process_usage usage;
    if (is_new_second && worker->model.config->max_memory &&
        procfs_get_tree_usage(worker->leader_pid, &usage))
        event.usage.rss_bytes = usage.rss_bytes;

    enum stop_reason reason = app_apply_event(worker->app, &event).stop_reason;
    if (reason == STOP_REASON_REQUESTS)
        report_exceeded_limit(worker, "max_requests", (double)event.usage.request_count, "requests");
    else if (reason == STOP_REASON_UPTIME)
        report_exceeded_limit(worker, "max_uptime", msec_to_seconds(now - worker->model.started_at), "s");
    else if (reason == STOP_REASON_MEMORY)
        report_exceeded_limit(worker, "max_memory", (double)(event.usage.rss_bytes >> 20), "MiB");
}

static void sample_utilization(struct worker *worker, msec_t now)
{
    struct utilization_sample *sample = &worker->utilization;
    struct process_usage usage = { .cpu_us = worker->stats->totals.busy_us };
    if (!worker->runtime->supports_ping &&
        (!autoscale_is_enabled(&worker->app->model) || !procfs_get_tree_usage(worker->leader_pid, &usage)))
        return;
    if (sample->sampled_at && now > sample->sampled_at && usage.cpu_us >= sample->busy_us)
        sample->ratio =
            MIN((double)(usage.cpu_us - sample->busy_us) / 1000 / (double)(now - sample->sampled_at), 1);
    /* A blocked event loop does not update busy_us until its next iteration. */
    if (worker->runtime->supports_ping && worker->model.is_unresponsive)
        sample->ratio = 1;
    sample->sampled_at = now;
    sample->busy_us = usage.cpu_us;
}

static void sample_load(struct app *app)
{
    const struct app_model *model = &app->model;
    struct model_event event = { .type = MODEL_EVENT_LOAD_SAMPLED,
                                 .load.has_capacity =
                                     autoscale_needs_capacity(model) && capacity_allows_growth(app) };
    FOR_EACH (worker, model->workers)
        if (worker->phase == PHASE_READY && !worker->is_spare)
            event.load.total_utilization += worker_from_model(worker)->utilization.ratio;

    struct action action = app_apply_event(app, &event);
    if (action.type != ACTION_SCALE ||
        app_reserve_slots(app, action.worker_count, app_get_definition(app), &(struct error){}) < 0)
        return;
    event_emit(EVENT_SCALE, app, NO_SLOT, "scaling from %d to %d workers, at %.0f%% utilisation",
               model->worker_count, action.worker_count,
               100 * event.load.total_utilization / model->worker_count);
    app_apply_event(app,
                    &(struct model_event){ .type = MODEL_EVENT_SCALE, .worker_count = action.worker_count });
}

void usage_monitor_sample(struct app *app, msec_t now, bool is_new_second)
{
    FOR_EACH (worker, app->model.workers) {
        if (recycle_needs_sample(worker) && !diagnostic_is_in_transfer(worker_from_model(worker)))
            sample_usage(worker_from_model(worker), now, is_new_second);
        if (is_new_second && worker->phase == PHASE_READY && !worker->is_disconnected &&
            !worker->config->schedule)
            sample_utilization(worker_from_model(worker), now);
    }
    if (is_new_second && autoscale_is_enabled(&app->model))
        sample_load(app);
}
