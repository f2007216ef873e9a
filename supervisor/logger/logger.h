/* The primary's interface to the logger process, which performs all log I/O and stops the workers if the
 * primary dies. */
#pragma once

#include "supervisor/base/log.h"
#include "supervisor/base/log_paths.h"
#include "supervisor/core/worker.h"

/* The entry point of `droverd --logger`. Returns the exit status. */
int logger_main(void);

/* Starts the logger, and replaces it whenever it exits or is stopped by a signal. */
[[nodiscard]] int logger_start(struct error *err);
/* Flushes all logs, with a timeout, and reaps the logger. Call it before the primary exits. */
void logger_stop(void);
void logger_reopen_files(void);
uint64_t logger_get_dropped_line_count(void);

/* Returns a pipe to the primary's log for a child's output, or -1 before logger_start. Do not close it. */
int logger_get_pipe_fd(void);
/* Asynchronously and atomically replaces the small file `path` with `text`; "" removes the file. With
 * `is_private`, the file has mode 0600 and is synced. */
void logger_replace_file(const char *path, const char *text, bool is_private);

/* The log files of `slot` under `config`. In the foreground there are only those that `config` names. */
void worker_log_get_slot_paths(const struct app *app, const struct app_config *config, int slot,
                               struct log_paths *files);

/* Call before fork. Sets worker->log, and stores the child's stdout and stderr in `stdio`. The caller
 * closes them. */
[[nodiscard]] int worker_log_open(struct worker *worker, int stdio[2], struct error *err);
/* Call after fork, and again whenever worker->pid changes. */
void worker_log_register_process(struct worker *worker);
/* The logger serves the seccomp listener `fd` if the primary dies. The caller owns `fd` and must keep it
 * open. */
void worker_log_register_seccomp_fd(struct worker *worker, int fd);
/* Calls `on_done` once, asynchronously and within a timeout, with the last lines of the worker's stderr
 * ("" if there are none). `worker` may be freed meanwhile. Returns false if allocation fails. */
bool worker_log_request_tail(struct worker *worker, void (*on_done)(void *context, const char *text),
                             void *context);
/* Call when the worker has exited. Data that remains in its pipes is still written. */
void worker_log_close(struct worker *worker);

/* logger_deserialize replaces logger_start, and must precede every worker_log_deserialize. */
json_t *logger_serialize(void);
void logger_write_records(struct checkpoint_record *parent);
[[nodiscard]] int logger_deserialize(const json_t *state, struct error *err);
json_t *worker_log_serialize(const struct worker *worker);
[[nodiscard]] int worker_log_deserialize(struct worker *worker, const json_t *state, struct error *err);
