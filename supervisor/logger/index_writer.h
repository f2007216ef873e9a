/* Writes the time index of a log file (base/log_index.h). A failure never affects the log file: the next
 * entry then covers the missed bytes as an estimate. Only writer threads call it. */
#pragma once

#include "supervisor/base/log_index.h"
#include "supervisor/base/resolved_path.h"

struct index_writer {
    bool is_open;
    int fd;
    int64_t entry_count;
    struct log_index_entry last_entry; /* zero if there is none */
};

/* One completed write to the log file. */
struct indexed_write {
    const char *path;
    int keep_count;
    int64_t start_offset, size;
    int64_t previous_mtime_ms;
    /* The entries of the batch, in which the write began at batch_offset. */
    const struct log_index_entry *entries;
    size_t entry_count;
    int64_t batch_offset;
};

/* Continues the existing index of the file `log`, if it matches that file's content. */
void index_writer_resume(struct index_writer *writer, const struct resolved_path *log);
/* Starts a new index if none is open or the log file was truncated. */
void index_writer_record_write(struct index_writer *writer, const struct indexed_write *write);
void index_writer_close(struct index_writer *writer);
