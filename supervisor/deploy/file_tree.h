/* Copies, extracts and removes directory trees. A `destination` is absolute, and has no symlink in it. */
#pragma once

#include "supervisor/client/file_manifest.h"

/* Copies the file or directory `source`, except for `excluded`, .git, sockets, FIFOs and devices. */
[[nodiscard]] int file_tree_copy(const char *source, const char *destination,
                                 const struct file_scope *excluded, struct error *err);
/* Extracts the tar or zip archive in `fd`. Fails on an entry that would be written outside `destination`. */
[[nodiscard]] int file_tree_extract(int fd, const char *destination, struct error *err);
/* Neither follows a symlink. A missing `path` is not an error. */
[[nodiscard]] int file_tree_remove(const char *path, struct error *err);
[[nodiscard]] int file_tree_set_owner(const char *path, uid_t uid, gid_t gid, struct error *err);
/* Creates the directory `path` and its parents. */
[[nodiscard]] int file_tree_create_directories(const char *path, struct error *err);
