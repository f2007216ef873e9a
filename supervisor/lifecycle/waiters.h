/* Operations that wait for an app. Each waits for a state instead of for its own steps, so overlapping
 * commands all complete in the most recently requested state. */
#pragma once

#include "supervisor/core/operation.h"
#include "supervisor/core/worker.h"

/* Bit flags. */
enum wait_condition {
    WAIT_FOR_GENERATION = 1,   /* every slot runs the requested generation */
    WAIT_FOR_WORKER_COUNT = 2, /* every slot runs, in any generation */
    WAIT_FOR_STOPPED = 4,
    WAIT_FOR_RESTORE = 8,        /* the previous generation runs again, after a rollout that left no worker */
    WAIT_FOR_RELEASE_CHECK = 16, /* it is known whether the stable generation is restorable */
    WAIT_FOR_RUNNING = WAIT_FOR_GENERATION | WAIT_FOR_WORKER_COUNT | WAIT_FOR_RESTORE,
};

void waiters_add(struct app *app, enum wait_condition condition, struct operation *operation);
/* Makes each operation that waits for a generation also wait for `condition`. */
void waiters_add_follow_up(struct app *app, enum wait_condition condition);
/* Releases the operations whose condition holds. Returns when it must be called again. */
msec_t waiters_check_conditions(struct app *app, msec_t now);
PRINTF_LIKE(2) void waiters_report_progress(struct app *app, const char *format, ...);
/* Fails the operations that wait for any of `conditions`. Appends the last stderr of `failed_worker`,
 * unless that is nullptr. */
void waiters_fail(struct app *app, enum wait_condition conditions, struct worker *failed_worker,
                  const char *message);
