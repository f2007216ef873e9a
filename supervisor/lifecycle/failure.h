/* Passes each exit or failure of a worker to the model, and reports the model's decision to the event log and
 * to waiting operations. */
#pragma once

#include "supervisor/core/worker.h"

/* worker->exit_status must be set. */
void failure_handle_exit(struct worker *worker);
/* The worker is disconnected, and has not exited in time. */
void failure_handle_overdue_exit(struct worker *worker);
void failure_handle_ready_timeout(struct worker *worker);
void failure_handle_spawn_error(struct app *app, int slot, struct generation_ref generation,
                                const char *message);

/* Handlers for worker_report_stopping and worker_report_unhealthy. */
void failure_handle_stopping(struct worker *worker);
/* Stops and respawns `worker`; see startup_needs_second_attempt. */
void failure_handle_misleading_probe(struct worker *worker);
void failure_handle_unhealthy(struct worker *worker, enum stop_reason reason, const char *details);

/* Executes the action that the model returned for a failure. `description` completes "the worker in slot N
 * ...". */
void failure_execute_action(struct app *app, const struct action *action, const char *description);
