/* Records the history: events, samples, crashes, stalls and job runs. spool.h writes them. */
#pragma once

#include "supervisor/core/worker.h"

/* Call after the apps are restored, and after spool_start or spool_deserialize. */
void recorder_start(void);
/* Records the counts since the last sample, which the next program would not. */
void recorder_prepare_upgrade(void);
/* Frees the state of the workers that remain. */
void recorder_stop(void);

/* Records the failure that `action` reports, if it is a crash. `description` follows the worker's name in a
 * sentence. */
void recorder_record_failure(struct app *app, const struct action *action, const char *description);
void recorder_record_job_run(const struct app *app, int64_t started_epoch_ms, int64_t ended_epoch_ms,
                             bool has_succeeded, const char *result);

/* The event loop of `worker` has been blocked since worker->liveness.unresponsive_since. */
void recorder_begin_stall(struct worker *worker);
/* Provides the stack of the current stall, unless it has one. */
void recorder_set_stall_stack(struct worker *worker, const char *stack);
/* Does nothing unless a stall has begun. */
void recorder_end_stall(struct worker *worker);
