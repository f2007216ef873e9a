#include "supervisor/logger/writer_pool.h"

#include <ev.h>
#include <pthread.h>
#include <sched.h>

#include "common/util.h"

constexpr int MAX_THREADS = 16;
constexpr int MAX_IDLE_THREADS = 2;
constexpr int STACK_SIZE = 256 << 10;
constexpr int SPIN_US = 60;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t job_available;
    struct write_job *pending_jobs, *finished_jobs;
    _Atomic int pending_count;
    int thread_count, idle_count;
    int spinning_count; /* the idle threads that take the next job without a wake-up */
    ev_async completion_watcher;
} pool = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };

/* Sleeping and waking between two batches would take a fifth of the time under sustained load. */
static void spin_until_next_job(void)
{
    for (int64_t end = clock_get_usec(CLOCK_MONOTONIC) + SPIN_US;
         !pool.pending_count && clock_get_usec(CLOCK_MONOTONIC) < end;)
        sched_yield();
}

static void *run_writer_thread(void *)
{
    pthread_mutex_lock(&pool.lock);
    while (pool.pending_jobs || pool.idle_count <= MAX_IDLE_THREADS) {
        struct write_job *job = pool.pending_jobs;
        if (!job) {
            pthread_cond_wait(&pool.job_available, &pool.lock);
            continue;
        }
        pool.pending_jobs = job->next;
        pool.pending_count--;
        pool.idle_count--;
        pthread_mutex_unlock(&pool.lock);
        job->run(job);
        bool expects_next_job = job->expects_next_job;
        pthread_mutex_lock(&pool.lock);
        pool.idle_count++;
        pool.spinning_count += expects_next_job;
        job->next = pool.finished_jobs;
        pool.finished_jobs = job;
        pthread_mutex_unlock(&pool.lock);
        ev_async_send(EV_DEFAULT_UC, &pool.completion_watcher);
        if (expects_next_job)
            spin_until_next_job();
        pthread_mutex_lock(&pool.lock);
        pool.spinning_count -= expects_next_job;
    }
    pool.thread_count--;
    pool.idle_count--;
    pthread_mutex_unlock(&pool.lock);
    return nullptr;
}

/* If this fails, the job waits for an existing thread or for the next submission. */
static void add_thread(void)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (pthread_create(&thread, &attributes, run_writer_thread, nullptr) == 0) {
        pool.thread_count++;
        pool.idle_count++;
    }
    pthread_attr_destroy(&attributes);
}

void writer_pool_submit(struct write_job *job)
{
    job->next = nullptr;
    pthread_mutex_lock(&pool.lock);
    LIST_ADD_LAST(pool.pending_jobs, job);
    if (++pool.pending_count > pool.idle_count && pool.thread_count < MAX_THREADS)
        add_thread();
    bool needs_wake_up = pool.pending_count > pool.spinning_count;
    pthread_mutex_unlock(&pool.lock);
    if (needs_wake_up)
        pthread_cond_signal(&pool.job_available);
}

static void on_jobs_finished(struct ev_loop *, ev_async *, int)
{
    pthread_mutex_lock(&pool.lock);
    struct write_job *job = pool.finished_jobs;
    pool.finished_jobs = nullptr;
    pthread_mutex_unlock(&pool.lock);
    for (struct write_job *next; job; job = next) {
        next = job->next;
        job->on_done(job);
    }
}

void writer_pool_init(void)
{
    ev_async_init(&pool.completion_watcher, on_jobs_finished);
    /* Queue capacity that a write has freed must go first to the streams that were paused for it. */
    ev_set_priority(&pool.completion_watcher, EV_MAXPRI);
    ev_async_start(EV_DEFAULT, &pool.completion_watcher);
}
