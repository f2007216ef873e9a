/* Follows a log file as it grows, across rotation and truncation. */
#pragma once

#include <sys/types.h>
#include <zlib.h>

#include "common/buffer.h"

struct log_follower {
    const char *path;                                                              /* borrowed */
    void (*on_line)(struct log_follower *follower, const char *line, size_t size); /* without the newline */
    int fd; /* -1 until the file exists */
    off_t offset;
    gzFile stream; /* of `fd` if that file is compressed, or nullptr */
    struct buffer partial_line;
};

/* Passes the last `line_count` lines to on_line, without reading earlier ones, and follows from there. A
 * file that does not exist yet is not an error. */
[[nodiscard]] int log_follower_start(struct log_follower *follower, size_t line_count, struct error *err);
/* Passes a bounded amount of new lines to on_line. Returns true if more may be available immediately. */
bool log_follower_poll(struct log_follower *follower);
/* Passes a final unterminated line to on_line, and closes the file. */
void log_follower_stop(struct log_follower *follower);
