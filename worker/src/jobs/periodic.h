/* Periodic tasks. A DROVER_ONE_WORKER task runs only in the worker to which the primary has granted the task
 * lock. A worker holds the lock until it exits, or until it drains and has no such task running, so a reload
 * never makes two runs overlap. */
#pragma once

#include "worker/src/core/ipc_channel.h"

ipc_handler periodic_on_lock_result;

/* Stops the timers. The task lock is released once no task that needs it is running. */
void periodic_stop_tasks(void);
