/* The logger's input side: splits the data of each pipe into complete lines and sends them to the pipe's
 * sinks. A log source is the stdout and stderr pipes of one worker, or of the primary. */
#pragma once

#include "supervisor/base/json.h"
#include "supervisor/base/log_format.h"
#include "supervisor/logger/protocol.h"

struct log_source_observer {
    void (*on_eof)(int64_t id);
    void (*on_partial_line)(int64_t id, int stream, const struct buffer *line);
};

void log_sources_init(const struct log_source_observer *observer);

/* Takes ownership of `pipes`. `request` is the `open` message of protocol.h. Returns false if allocation
 * fails. */
[[nodiscard]] bool log_source_open(const json_t *request, const int pipes[STREAM_COUNT]);
/* Reads from `fd` the unterminated line that the previous logger had read from `stream`. */
void log_source_restore_partial_line(int64_t id, int stream, int fd);
/* Returns the last lines of stderr, including the pipe's unread data. Valid until the next loop iteration. */
const char *log_source_get_tail(int64_t id);
/* Frees the source once both of its pipes have reached EOF. */
void log_source_close(int64_t id);

/* Appends `line`, which ends in a newline, to the primary's log. */
void log_sources_write_primary_line(const char *line);
/* Resumes the streams that were paused because a sink was full. */
void log_sources_resume_reading(void);
/* Reads the data that is in each pipe now, then treats the pipe as being at EOF. */
void log_sources_drain_all(void);
/* Stops reading, and passes unterminated lines to on_partial_line. */
void log_sources_stop_for_upgrade(void);
bool log_sources_are_at_eof(void);
