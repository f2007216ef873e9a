/* Creates worker records, watches and stops their processes, and frees them after exit. */
#pragma once

#include "supervisor/core/worker.h"

/* Adds a worker without a process to the app's model. Returns nullptr if out of memory. */
[[nodiscard]] struct worker *worker_new(struct app *app, int slot, const struct generation *generation);
/* Frees a worker that never had a process. */
void worker_free(struct worker *worker);
/* Frees the worker if its last process has exited. */
void worker_free_if_exited(struct worker *worker);

/* Starts watching worker->leader_pid for exit. */
void worker_watch_leader(struct worker *worker);
/* Sends SIGKILL to the process group and to the server process. */
void worker_kill(struct worker *worker);

/* Handlers for worker_report_server_pid and worker_report_disconnected. */
void worker_set_server_pid(struct worker *worker, pid_t pid);
void worker_handle_disconnect(struct worker *worker, const char *description);
