/* Resolves a path to a directory and a file name without exposing root to symlink attacks. After a symlink
 * that another user owns, the calling thread has only that user's filesystem permissions until
 * resolved_path_deinit. */
#pragma once

#include <limits.h>

#include "common/util.h"

struct resolved_path {
    int directory_fd;
    char name[NAME_MAX + 1]; /* the final target of any symlinks */
    bool is_magic_link;      /* `name` is a /proc link, which only the kernel can follow */
    bool has_dropped_privileges;
};

/* `path` must be absolute. Returns 0 or a negative errno; call resolved_path_deinit in both cases. */
[[nodiscard]] int resolved_path_init(struct resolved_path *resolved, const char *path,
                                     bool create_directories);
void resolved_path_deinit(struct resolved_path *resolved);

/* Returns a descriptor or a negative errno, without blocking on a FIFO. A file that root creates is given
 * to the owner of its directory. */
[[nodiscard]] int resolved_path_open_file(const struct resolved_path *resolved, int flags, mode_t mode);

#define AUTO_RESOLVED_PATH __attribute__((cleanup(resolved_path_deinit)))
