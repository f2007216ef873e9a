/* Asks a drained worker to exit, by its stop signal or its stop_command, and reports each SIGKILL. */
#pragma once

#include "supervisor/core/worker.h"

void worker_request_exit(struct worker *worker);
/* Call once the signalled processes have exited. If only the main process was signalled, sends the stop
 * signal to the rest of the process group. */
void worker_signal_remaining_processes(struct worker *worker);
/* Call when the leader has outlived its stopped server, as `node --watch` and nodemon do. Sends it the stop
 * signal, unless it has a child, which may be a cleanup step. */
void worker_signal_idle_wrapper(struct worker *worker);
/* Emits EVENT_KILL, and shows the text in every command that waits for the app. */
PRINTF_LIKE(2) void worker_report_kill(const struct worker *worker, const char *format, ...);

/* A running stop_command, for FIELD_CUSTOM. */
json_t *worker_serialize_stop_command(const void *worker);
int worker_deserialize_stop_command(void *worker, const json_t *state, struct error *err);
