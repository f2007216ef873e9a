/* Records the files of a release in a manifest, and finds those that differ from it later.
 *
 * A manifest is a sequence of NUL-terminated records: "drover-manifest 1", then "SIZE MTIME_NS HASH PATH" for
 * each regular file and symlink. HASH is 0 if the content was not read. */
#pragma once

#include "common/buffer.h"
#include "supervisor/base/string_list.h"

/* Paths are absolute. Version control metadata and the caches of known runtimes are always excluded. */
struct file_scope {
    struct string_list roots, excluded_paths;
    int64_t max_ctime_us; /* unless 0, a file that changed later is excluded */
    bool is_bounded;      /* a tree that is too large or too slow fails with -E2BIG */
};

struct file_changes {
    struct string_list modified, removed, added;
};

void file_scope_deinit(struct file_scope *scope);
void file_changes_deinit(struct file_changes *changes);
#define AUTO_FILE_SCOPE __attribute__((cleanup(file_scope_deinit)))
#define AUTO_FILE_CHANGES __attribute__((cleanup(file_changes_deinit)))

[[nodiscard]] int file_manifest_write(const struct file_scope *scope, const char *manifest_path,
                                      struct error *err);
/* If `manifest_path` is nullptr, every file is reported as added. */
[[nodiscard]] int file_manifest_compare(const struct file_scope *scope, const char *manifest_path,
                                        struct file_changes *changes, struct error *err);

/* Whether `path` is excluded from `scope`, or is in a directory that is. */
bool file_scope_excludes(const struct file_scope *scope, const char *path);
/* Replaces the file `path` atomically and durably, with mode 0600. The caller serializes its writers. */
[[nodiscard]] int file_replace_atomically(const char *path, const struct buffer *content, struct error *err);
/* Whether `path` is a page that Next.js renders again while it runs. */
bool file_is_regenerated_page(const char *path);
