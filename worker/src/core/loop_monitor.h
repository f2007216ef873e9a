/* Measures the loop's busy time, its lag, and how long jobs wait for a thread. */
#pragma once

#include "worker/src/core/loop.h"

void loop_monitor_start(void);
/* Marks the start of an iteration's work. Only the first call in an iteration has an effect. */
void loop_monitor_record_wakeup(void);
void loop_monitor_record_sleep(void);
/* Records that a job waited `wait_us` for a thread. */
void loop_monitor_record_pool_wait(int64_t wait_us);

/* `callback` returns how long the oldest job without a thread has waited, in microseconds. */
void loop_monitor_set_job_wait_callback(int64_t (*callback)(void));
