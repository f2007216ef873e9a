#include "worker/src/jobs/job.h"

#include "worker/src/http/http.h"

static void respond_with_error(struct drover_request *request, int result)
{
    if (!request)
        return;
    /* A client's disconnect is not the app's failure: a 5xx status would count against a canary. */
    int status = result == -ECANCELED ? 499 : result == -ETIMEDOUT ? 504 : 503;
    if (status == 503)
        drover_add_header(request, "Retry-After", "1");
    drover_fail(request, status);
}

void job_reject(const struct job_options *options, int result)
{
    respond_with_error(options->request, result);
    options->done(nullptr, result, options->context);
}

void job_finish(struct drover_job *job)
{
    uv_close((uv_handle_t *)&job->deadline_timer, loop_free_handle);
    if (job->options.request)
        drover_on_abort(job->options.request, nullptr, nullptr);
    job->options.done(job->options.request, job->result, job->options.context);
}

static void cancel_job(struct drover_job *job, int result)
{
    job->result = result;
    uv_timer_stop(&job->deadline_timer);
    respond_with_error(job->options.request, result);
    job->options.request = nullptr;
    if (job->options.dequeue(job))
        job_finish(job);
}

static void on_deadline(uv_timer_t *timer)
{
    cancel_job(CONTAINER_OF(timer, struct drover_job, deadline_timer), -ETIMEDOUT);
}

static void on_abort(struct drover_request *, void *job)
{
    cancel_job(job, -ECANCELED);
}

struct drover_job *job_new(const struct job_options *options)
{
    bool is_aborted = options->request && drover_aborted(options->request);
    struct drover_job *job = is_aborted ? nullptr : calloc(1, sizeof *job);
    if (!job) {
        job_reject(options, is_aborted ? -ECANCELED : -ENOMEM);
        return nullptr;
    }
    job->options = *options;
    loop_start_timer(&job->deadline_timer, on_deadline,
                     options->timeout_ms ? MIN(options->timeout_ms, NEVER) : NEVER, 0);
    if (options->request) {
        request_mark_owned_by_app(options->request);
        drover_on_abort(options->request, on_abort, job);
    }
    return job;
}

bool drover_cancelled(const struct drover_job *job)
{
    return job->result != 0;
}
