/* Reads the lines of one log that lie in a time range, oldest first, each with its time. */
#pragma once

#include "common/buffer.h"
#include "supervisor/client/log_segments.h"

struct log_cursor {
    /* The current line, without its newline. `line` is nullptr at the end. */
    const char *line;
    size_t line_size;
    int64_t time_ms;
    bool has_undated_lines; /* some line had neither an index entry nor a timestamp */
    bool has_read_error;    /* some segment is corrupt or unreadable */

    int64_t since_ms, until_ms;
    bool will_follow;
    struct log_segment *segments, *segment;
    gzFile stream; /* of `segment` */
    struct buffer input;
    size_t consumed_size;
    int64_t offset; /* of the next line in `segment` */
    size_t entry_index;
    int64_t min_time_ms; /* a lower bound for the next line's time */
    char timestamp[40];  /* the last one that was parsed in this run of unindexed lines, or "" */
    int64_t timestamp_ms;
};

/* Moves to the first line from `since_ms` to `until_ms`, inclusive. If `will_follow`, an unterminated last
 * line is left to the follower. Close the cursor in case of an error too. */
[[nodiscard]] int log_cursor_open(struct log_cursor *cursor, const char *path, int64_t since_ms,
                                  int64_t until_ms, bool will_follow, struct error *err);
void log_cursor_advance(struct log_cursor *cursor);
/* At the end of a cursor with `will_follow`: returns the descriptor of the newest file, which the caller then
 * owns, or -1. Sets *offset to the end of the lines that were read from it. */
int log_cursor_take_file(struct log_cursor *cursor, off_t *offset);
void log_cursor_close(struct log_cursor *cursor);
