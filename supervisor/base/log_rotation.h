/* Names and renames the rotated copies of a file: NAME.1 is the newest, and any of them may end in .gz. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "supervisor/base/install_path.h"

#define LOG_GZIP_SUFFIX ".gz"
#define COMPRESS_LOGS_COMMAND "compress-logs"

/* A rotation in progress leaves an index unused, so a scan ends only after this many in a row. */
constexpr int MAX_ROTATION_GAP = 3;

/* Returns `name` for a `rotation_index` of 0, and otherwise NAME.INDEX. `suffix` is appended to both. */
struct path_buffer log_rotation_build_name(const char *name, int rotation_index, const char *suffix);
/* Increments the index of `name` and of its copies, and removes the copy at `keep_count`. Returns 0 or a
 * negative errno. */
int log_rotation_shift_files(int directory_fd, const char *name, int keep_count);
/* Takes the lock that excludes other renames of a log's copies. `fd` is its current file, and closing it
 * releases the lock. Returns false after a short timeout. */
bool log_rotation_lock(int fd);
/* Removes the copies of `name`, but not `name`. Returns 0 or a negative errno. */
int log_rotation_remove_copies(int directory_fd, const char *name);

static inline bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static inline int64_t get_mtime_ns(const struct stat *status)
{
    return status->st_mtim.tv_sec * 1000000000 + status->st_mtim.tv_nsec;
}

static inline int64_t get_mtime_ms(const struct stat *status)
{
    return get_mtime_ns(status) / 1000000;
}
