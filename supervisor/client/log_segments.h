/* Opens the segments of a log: its current file and its rotated copies, each with its time index. */
#pragma once

#include <zlib.h>

#include "common/error.h"
#include "supervisor/base/log_index.h"
#include "supervisor/base/log_rotation.h"

struct log_segment {
    struct log_segment *next; /* the next newer one */
    int fd;
    struct stat status;
    bool is_compressed;
    const struct log_index_header *index; /* mapped, or nullptr */
    size_t index_size;
    const struct log_index_entry *entries;
    size_t entry_count;
};

/* Opens the regular file at `rotation_index` of `path`, or else its compressed form. Returns a descriptor or
 * a negative errno. */
[[nodiscard]] int log_segment_open_file(const char *path, int rotation_index, struct stat *status,
                                        bool *is_compressed);
/* Returns a stream of the uncompressed content of `fd` from offset 0, or nullptr. It shares the file offset
 * of `fd`. */
gzFile log_segment_open_stream(int fd);

/* Sets *segments to a list, oldest first, of the newest segment and all that were modified at or after
 * `since_ms`. The list is empty if no file exists. Free it in case of an error too. */
[[nodiscard]] int log_segments_open(const char *path, int64_t since_ms, struct log_segment **segments,
                                    struct error *err);
void log_segments_free(struct log_segment **segments);
