/* A thread pool for I/O that may block indefinitely. A thread is added only when all others are busy. */
#pragma once

struct write_job {
    struct write_job *next;
    void (*run)(struct write_job *job);     /* called on a pool thread */
    void (*on_done)(struct write_job *job); /* called afterwards on the event loop */
    bool expects_next_job;                  /* another job is likely to follow immediately */
};

void writer_pool_init(void);
void writer_pool_submit(struct write_job *job);
