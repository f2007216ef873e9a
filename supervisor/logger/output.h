/* The logger's blocking I/O: opening, writing, rotating and replacing. Only writer threads call it. */
#pragma once

#include <stdatomic.h>

#include "common/buffer.h"
#include "supervisor/logger/index_writer.h"

enum output_type {
    OUTPUT_FILE,
    OUTPUT_CONSOLE, /* a descriptor that is already open */
    OUTPUT_JOURNAL,
    OUTPUT_STORE, /* a small file that each batch replaces; an empty batch removes it */
};

struct output_options {
    int64_t max_size; /* 0: no limit */
    int keep_count;
    bool is_private;    /* OUTPUT_STORE only: mode 0600, and fsync before the rename */
    bool should_append; /* OUTPUT_STORE only: the batch extends the file instead */
    bool rotates_daily, should_compress;
};

struct output {
    enum output_type type;
    char *path;
    int fd;
    bool has_partial_line; /* a failed write left an unterminated line */
    int64_t checked_at_us;
    atomic_uint progress_counter; /* incremented on each successful write; any thread may read it */
    struct index_writer index;
};

struct batch {
    struct buffer bytes;
    struct output_options options;
    bool should_reopen, should_close;
    struct buffer index_entries; /* an array of struct log_index_entry, with offsets into `bytes` */

    size_t written_size;
    bool needs_compression; /* the file has rotated copies to compress */
    int error_number;       /* the errno that stopped the write, or 0 */
};

void output_write_batch(struct output *output, struct batch *batch);
