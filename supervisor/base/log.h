/* The primary's own log. Any layer may write to it; the logger process reads the other end of its pipe. */
#pragma once

#include <stdint.h>
#include <syslog.h> /* for the LOG_* priorities */

#include "common/util.h"

/* Writes each line of the message as "<priority>text". Never blocks or allocates: a line that does not fit
 * in the pipe is dropped and counted. Writes to stderr while no pipe is set. */
PRINTF_LIKE(2) void log_printf(int priority, const char *format, ...);

/* `fd` is the non-blocking write end of a pipe, or -1 for stderr. The caller keeps ownership. */
void log_set_pipe(int fd);
/* The number of lines that log_printf has dropped since the process image started. */
uint64_t log_get_dropped_line_count(void);
