/* Internal interface between logger.c, worker_log.c and tail_requests.c. The primary keeps the read end of
 * every pipe open, so that replacing the logger does not affect the workers. */
#pragma once

#include "supervisor/logger/logger.h"
#include "supervisor/logger/protocol.h"

/* Steals the reference to `message`. Returns false if it was not sent, as when no logger is connected. */
bool logger_send_message(json_t *message, const int *fds, size_t fd_count);

/* Returns the pid of the last logger that this program started, or 0. */
pid_t logger_get_pid(void);

/* Opens the primary's log source, and stores the write ends of its pipes in `stdio`. */
[[nodiscard]] int log_pipes_open_primary(int stdio[STREAM_COUNT], struct error *err);
/* Registers every log source and worker with a new logger. */
void log_pipes_register_all(void);
void log_pipes_handle_eof(int64_t id);
/* Call only after all workers have exited. */
void log_pipes_close_all(void);
/* Takes ownership of `fd`, a file with an unterminated line of `stream`, to pass it to the next logger. */
void log_pipes_store_partial_line(int64_t id, int stream, int fd);

void tail_request_complete(int64_t request_id, const char *text);
extern int64_t last_tail_request_id;

/* The two functions of a FIELD_CUSTOM, for all log sources. They ignore the object argument. */
json_t *log_pipes_serialize(const void *);
int log_pipes_deserialize(void *, const json_t *state, struct error *err);

static inline int64_t worker_log_get_source_id(const struct worker *worker)
{
    return PRIMARY_LOG_SOURCE_ID + 1 + worker->id;
}
