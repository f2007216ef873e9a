/* Jobs that run on the loop, round-robin, for BUDGET_US in each iteration. */
#include "worker/src/jobs/job.h"

constexpr int64_t BUDGET_US = 2000;

static struct job_queue jobs = TAILQ_HEAD_INITIALIZER(jobs);

static bool dequeue_job(struct drover_job *job)
{
    TAILQ_REMOVE(&jobs, job, entry);
    return true;
}

static void run_slice(uv_idle_t *idle)
{
    for (int64_t deadline_us = get_time_us() + BUDGET_US;
         !TAILQ_EMPTY(&jobs) && get_time_us() < deadline_us;) {
        struct drover_job *job = TAILQ_FIRST(&jobs);
        dequeue_job(job);
        if (job->options.step(job->options.context))
            TAILQ_INSERT_TAIL(&jobs, job, entry);
        else
            job_finish(job);
    }
    if (TAILQ_EMPTY(&jobs))
        uv_idle_stop(idle);
}

void drover_slice(struct drover_request *request, uint64_t timeout_ms, drover_step *step, drover_done *done,
                  void *context)
{
    static uv_idle_t idle;
    struct drover_job *job = job_new(&(struct job_options){ .request = request,
                                                            .timeout_ms = timeout_ms,
                                                            .step = step,
                                                            .done = done,
                                                            .context = context,
                                                            .dequeue = dequeue_job });
    if (!job)
        return;
    TAILQ_INSERT_TAIL(&jobs, job, entry);
    loop_start_idle(&idle, run_slice);
}
