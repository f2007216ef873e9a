/* The recorder's state for one worker. For use within this directory. */
#pragma once

#include "supervisor/base/procfs.h"
#include "supervisor/core/worker.h"

struct worker_recording {
    /* The counters at the last sample. */
    uint64_t requests, errors, cpu_us;
    struct histogram duration, lag;
    int64_t sampled_interval; /* epoch time divided by the sample interval */

    struct process_usage usage; /* the last reading */
    bool is_active;             /* its memory is read every second, for the record of a crash */
    uint64_t last_busy_count;

    msec_t stalled_since;     /* or 0 */
    msec_t stall_duration_ms; /* of a stall that has ended, and whose stack is still awaited */
    char *stall_stack;
    bool is_stack_requested;
};

/* Creates the state on first use. Returns nullptr if out of memory. */
static inline struct worker_recording *worker_get_recording(struct worker *worker)
{
    if (!worker->recording)
        worker->recording = calloc(1, sizeof *worker->recording);
    return worker->recording;
}

static inline int64_t get_epoch_ms(void)
{
    return clock_get_usec(CLOCK_REALTIME) / 1000;
}
