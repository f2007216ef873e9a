#include "supervisor/model/recycle_policy.h"

#include "supervisor/model/handlers.h"

bool recycle_needs_sample(const struct worker_model *worker)
{
    return worker->phase == PHASE_READY && !worker->is_disconnected &&
           (worker->config->schedule || worker->replace_reason == STOP_REASON_NONE);
}

/* Raises `limit` by up to 10%, so that workers that started together are not recycled together. */
static int64_t add_jitter(int64_t limit, int64_t worker_id)
{
    return limit + limit / 100 * (worker_id * 7 % 11);
}

/* Only max_memory applies to a job: `timeout` limits its run time. */
static enum stop_reason find_exceeded_limit(const struct model_event *event, msec_t now)
{
    const struct app_config *config = event->worker->config;
    int64_t worker_id = event->usage.worker_id;
    if (!config->schedule && config->max_requests &&
        event->usage.request_count >= (uint64_t)add_jitter(config->max_requests, worker_id))
        return STOP_REASON_REQUESTS;
    if (!config->schedule && config->max_uptime &&
        now - event->worker->started_at >= add_jitter(config->max_uptime, worker_id))
        return STOP_REASON_UPTIME;
    if (config->max_memory && event->usage.rss_bytes > (uint64_t)config->max_memory)
        return STOP_REASON_MEMORY;
    return STOP_REASON_NONE;
}

struct action model_on_usage_sampled(struct app_model *model, const struct model_event *event, msec_t now)
{
    struct worker_model *worker = event->worker;
    enum stop_reason reason =
        recycle_needs_sample(worker) ? find_exceeded_limit(event, now) : STOP_REASON_NONE;
    if (reason == STOP_REASON_NONE)
        return NO_ACTION;
    /* A replacement would repeat the job's run, so the run is stopped instead. */
    if (worker->config->schedule)
        model_set_phase(model, worker, PHASE_DRAINING, reason, now);
    else
        worker->replace_reason = reason;
    return (struct action){ .type = ACTION_REPORT_REPLACEMENT, .worker = worker, .stop_reason = reason };
}
