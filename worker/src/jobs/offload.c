/* Jobs that run on a thread pool. It is separate from libuv's, so jobs cannot delay a file read or a DNS
 * lookup, and its threads have a higher nice value than the loop's, so the loop gets a CPU first. */
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "worker/src/core/loop_monitor.h"
#include "worker/src/jobs/job.h"

constexpr unsigned DEFAULT_THREAD_COUNT = 4;
constexpr unsigned DEFAULT_QUEUE_LIMIT = 64;
constexpr unsigned MAX_THREADS = 1024;
constexpr int NICE_INCREMENT = 10;
constexpr int TIME_SLICE_NS = 20000000;

static struct {
    /* Used only by the loop's thread */
    size_t thread_limit, queue_limit, thread_count;
    size_t job_count; /* waiting, running, or finished and not yet collected */
    uv_async_t collector;

    pthread_mutex_t lock;
    pthread_cond_t has_work;
    struct job_queue waiting, finished;
} pool = {
    .queue_limit = DEFAULT_QUEUE_LIMIT,
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .has_work = PTHREAD_COND_INITIALIZER,
    .waiting = TAILQ_HEAD_INITIALIZER(pool.waiting),
    .finished = TAILQ_HEAD_INITIALIZER(pool.finished),
};

/* Applies to the calling thread only. Since Linux 6.12, a waking thread immediately preempts one with a
 * longer time slice; with a nice value alone it waits for that slice to end. Older kernels ignore the
 * slice. */
static void lower_priority(void)
{
    struct { /* The kernel's struct sched_attr, which glibc 2.36 lacks. */
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes = { .size = sizeof attributes,
                     .nice = getpriority(PRIO_PROCESS, 0) + NICE_INCREMENT,
                     .runtime = TIME_SLICE_NS };
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

static void *run_jobs(void *)
{
    pthread_setname_np(pthread_self(), "drover-job");
    lower_priority();
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        while (TAILQ_EMPTY(&pool.waiting))
            pthread_cond_wait(&pool.has_work, &pool.lock);
        struct drover_job *job = TAILQ_FIRST(&pool.waiting);
        TAILQ_REMOVE(&pool.waiting, job, entry);
        job->started_at_us = get_time_us();
        pthread_mutex_unlock(&pool.lock);

        job->options.work(job, job->options.context);

        pthread_mutex_lock(&pool.lock);
        TAILQ_INSERT_TAIL(&pool.finished, job, entry);
        pthread_mutex_unlock(&pool.lock);
        uv_async_send(&pool.collector);
        pthread_mutex_lock(&pool.lock);
    }
    return nullptr;
}

static void collect_finished_jobs(uv_async_t *)
{
    struct job_queue finished = TAILQ_HEAD_INITIALIZER(finished);
    pthread_mutex_lock(&pool.lock);
    TAILQ_CONCAT(&finished, &pool.finished, entry);
    pthread_mutex_unlock(&pool.lock);
    for (struct drover_job *job = TAILQ_FIRST(&finished); job; job = TAILQ_NEXT(job, entry)) {
        pool.job_count--;
        loop_monitor_record_pool_wait(job->started_at_us - job->queued_at_us);
        job_finish(job); /* Frees `job` only at the end of the iteration. */
    }
}

static bool dequeue_job(struct drover_job *job)
{
    pthread_mutex_lock(&pool.lock);
    bool is_waiting = job->started_at_us == 0;
    if (is_waiting)
        TAILQ_REMOVE(&pool.waiting, job, entry);
    pthread_mutex_unlock(&pool.lock);
    pool.job_count -= is_waiting;
    return is_waiting;
}

static int64_t get_longest_wait_us(void)
{
    pthread_mutex_lock(&pool.lock);
    int64_t wait = TAILQ_EMPTY(&pool.waiting) ? 0 : get_time_us() - TAILQ_FIRST(&pool.waiting)->queued_at_us;
    pthread_mutex_unlock(&pool.lock);
    return wait;
}

static void add_thread(void)
{
    if (!pool.collector.loop) {
        uv_async_init(drover_loop(), &pool.collector, collect_finished_jobs);
        loop_mark_internal_handle(&pool.collector);
        loop_monitor_set_job_wait_callback(get_longest_wait_us);
    }
    /* The thread inherits this mask, so that signals never interrupt a job. */
    sigset_t all_signals, previous_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &previous_mask);
    pthread_t thread;
    if (pthread_create(&thread, nullptr, run_jobs, nullptr) == 0) {
        pthread_detach(thread);
        pool.thread_count++;
    }
    pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr);
}

void drover_offload_limits(unsigned threads, unsigned queue)
{
    pool.thread_limit = MAX(MIN(threads, MAX_THREADS), 1);
    pool.queue_limit = queue;
}

void drover_offload(struct drover_request *request, uint64_t timeout_ms, drover_work *work, drover_done *done,
                    void *context)
{
    if (pool.thread_limit == 0) {
        const char *size = getenv("UV_THREADPOOL_SIZE");
        drover_offload_limits(size ? strtoul(size, nullptr, 10) : DEFAULT_THREAD_COUNT, pool.queue_limit);
    }
    if (pool.thread_count <= pool.job_count && pool.thread_count < pool.thread_limit)
        add_thread();
    struct job_options options = { .request = request,
                                   .timeout_ms = timeout_ms,
                                   .work = work,
                                   .done = done,
                                   .context = context,
                                   .dequeue = dequeue_job };
    if (pool.thread_count == 0 || pool.job_count >= pool.thread_count + pool.queue_limit) {
        job_reject(&options, -EBUSY);
        return;
    }
    struct drover_job *job = job_new(&options);
    if (!job)
        return;
    pool.job_count++;
    job->queued_at_us = get_time_us();
    pthread_mutex_lock(&pool.lock);
    TAILQ_INSERT_TAIL(&pool.waiting, job, entry);
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_signal(&pool.has_work);
}
