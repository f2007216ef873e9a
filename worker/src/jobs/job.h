/* The common part of offloaded and sliced jobs: a request, a deadline and exactly one call of `done`. */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "worker/src/core/loop.h"

struct drover_job {
    uv_timer_t deadline_timer;
    TAILQ_ENTRY(drover_job) entry;
    struct job_options {
        struct drover_request *request;
        uint64_t timeout_ms;
        drover_work *work;
        drover_step *step;
        drover_done *done;
        void *context;
        /* Removes a cancelled job from its queue. Returns false if it is running and will finish by
         * itself. */
        bool (*dequeue)(struct drover_job *job);
    } options;
    atomic_int result; /* a negative errno once the job is cancelled */
    int64_t queued_at_us, started_at_us;
};

TAILQ_HEAD(job_queue, drover_job);

/* Returns nullptr, after calling options->done, if the job cannot start. */
struct drover_job *job_new(const struct job_options *options);
/* Responds with the status for `result`, a negative errno, and calls options->done. */
void job_reject(const struct job_options *options, int result);
/* Calls `done` and frees the job. */
void job_finish(struct drover_job *job);
