#include "supervisor/client/file_manifest.h"

#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "supervisor/base/hash.h"
#include "supervisor/base/json.h"
#include "supervisor/config/path.h"

#define MANIFEST_HEADER "drover-manifest 1"

constexpr size_t MAX_MANIFEST_SIZE = 1 << 30;
constexpr int MAX_BOUNDED_FILE_COUNT = 250000;
constexpr int64_t MAX_BOUNDED_DURATION_US = 5000000;
/* A hash identifies a file that was written again with the same content, as by `git checkout`. */
constexpr off_t MAX_HASHED_FILE_SIZE = 1 << 20;
constexpr int64_t MAX_HASHED_TOTAL_SIZE = 8 << 20;

static const char *const excluded_suffixes[] = {
    "/.git", "/.hg", "/__pycache__", "/node_modules/.cache", "/.next/cache", "/.next/trace", "/tmp/cache",
};

typedef void file_visitor(void *context, const char *path, const struct stat *status);

void file_scope_deinit(struct file_scope *scope)
{
    string_list_free(&scope->roots);
    string_list_free(&scope->excluded_paths);
}

void file_changes_deinit(struct file_changes *changes)
{
    string_list_free(&changes->modified);
    string_list_free(&changes->removed);
    string_list_free(&changes->added);
}

bool file_scope_excludes(const struct file_scope *scope, const char *path)
{
    for (size_t i = 0; i < scope->excluded_paths.count; i++) {
        const char *excluded = scope->excluded_paths.items[i];
        /* SQLite keeps these files beside its database. */
        if (path_is_within(path, excluded) ||
            (text_starts_with(path, excluded) &&
             is_word_in_list(path + strlen(excluded), "-wal -shm -journal")))
            return true;
    }
    return false;
}

static bool is_excluded(const struct file_scope *scope, const char *path)
{
    for (size_t i = 0; i < countof(excluded_suffixes); i++)
        if (text_ends_with(path, excluded_suffixes[i]))
            return true;
    return file_scope_excludes(scope, path);
}

static bool is_too_recent(const struct file_scope *scope, const FTSENT *entry)
{
    const struct timespec *ctime = &entry->fts_statp->st_ctim;
    return scope->max_ctime_us && entry->fts_info == FTS_F &&
           ctime->tv_sec * 1000000 + ctime->tv_nsec / 1000 > scope->max_ctime_us;
}

static int visit_files(const struct file_scope *scope, file_visitor *visit, void *context, struct error *err)
{
    FTS *tree = fts_open(scope->roots.items, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_XDEV, nullptr);
    if (!tree)
        return error_sys(err, "read %s", scope->roots.items[0]);
    int64_t deadline_us = clock_get_usec(CLOCK_MONOTONIC) + MAX_BOUNDED_DURATION_US;
    int result = 0, file_count = 0;
    for (FTSENT *entry; result == 0 && (entry = fts_read(tree));) {
        if (is_excluded(scope, entry->fts_path) || is_too_recent(scope, entry))
            fts_set(tree, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_F || entry->fts_info == FTS_SL)
            visit(context, entry->fts_path, entry->fts_statp);
        if (scope->is_bounded &&
            (++file_count > MAX_BOUNDED_FILE_COUNT || clock_get_usec(CLOCK_MONOTONIC) > deadline_us))
            result = error_set(err, E2BIG, "%s has too many files to check", scope->roots.items[0]);
    }
    fts_close(tree);
    return result;
}

/* Returns the hash of a file's content or a symlink's target, or 0 if it is unreadable. */
static uint64_t hash_file(const char *path, const struct stat *status)
{
    if (S_ISLNK(status->st_mode)) {
        char target[PATH_MAX];
        ssize_t length = readlink(path, target, sizeof target);
        return length < 0 ? 0 : hash_bytes(HASH_OFFSET_BASIS, target, (size_t)length);
    }
    AUTO_BUFFER struct buffer content = {};
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct error ignored;
    return fd < 0 || buffer_read_fd(&content, fd, MAX_HASHED_FILE_SIZE, &ignored) < 0
               ? 0
               : hash_bytes(HASH_OFFSET_BASIS, content.data, content.length);
}

static int64_t get_mtime_ns(const struct stat *status)
{
    return (int64_t)((uint64_t)status->st_mtim.tv_sec * 1000000000 + (uint64_t)status->st_mtim.tv_nsec);
}

struct manifest_writer {
    struct buffer records;
    int64_t hashed_size;
};

static void append_record(void *context, const char *path, const struct stat *status)
{
    struct manifest_writer *writer = context;
    bool should_hash = status->st_size <= MAX_HASHED_FILE_SIZE &&
                       writer->hashed_size < MAX_HASHED_TOTAL_SIZE && !strstr(path, "/node_modules/") &&
                       !strstr(path, "/site-packages/");
    writer->hashed_size += should_hash ? MAX(status->st_size, status->st_blksize) : 0;
    buffer_printf(&writer->records, "%" PRId64 " %" PRId64 " %" PRIu64 " ", (int64_t)status->st_size,
                  get_mtime_ns(status), should_hash ? hash_file(path, status) : 0);
    buffer_append(&writer->records, path, strlen(path) + 1);
}

int file_manifest_write(const struct file_scope *scope, const char *manifest_path, struct error *err)
{
    struct manifest_writer writer = {};
    buffer_append(&writer.records, MANIFEST_HEADER, sizeof MANIFEST_HEADER);
    int result = visit_files(scope, append_record, &writer, err);
    if (result == 0)
        result = file_replace_atomically(manifest_path, &writer.records, err);
    buffer_free(&writer.records);
    return result;
}

struct manifest_comparison {
    struct buffer records;
    json_t *unvisited; /* maps a path to the offset of its record */
    struct file_changes *changes;
};

static void compare_file(void *context, const char *path, const struct stat *status)
{
    struct manifest_comparison *comparison = context;
    const json_t *offset = json_object_get(comparison->unvisited, path);
    if (!offset || !comparison->records.data) {
        string_list_push(&comparison->changes->added, path);
        return;
    }
    char *cursor = comparison->records.data + json_integer_value(offset);
    int64_t size = strtoll(cursor, &cursor, 10), mtime_ns = strtoll(cursor, &cursor, 10);
    uint64_t hash = strtoull(cursor, nullptr, 10);
    if (size != status->st_size ||
        (mtime_ns != get_mtime_ns(status) && (hash == 0 || hash != hash_file(path, status))))
        string_list_push(&comparison->changes->modified, path);
    json_object_del(comparison->unvisited, path);
}

int file_manifest_compare(const struct file_scope *scope, const char *manifest_path,
                          struct file_changes *changes, struct error *err)
{
    AUTO_BUFFER struct buffer records = {};
    if (manifest_path && buffer_read_file(&records, manifest_path, MAX_MANIFEST_SIZE, err) < 0)
        return -err->code;
    if (manifest_path && strcmp(buffer_get_text(&records), MANIFEST_HEADER) != 0)
        return error_set(err, EBADMSG, "%s is not a manifest of version 1", manifest_path);
    AUTO_JSON json_t *unvisited = exit_if_null(json_object());
    for (size_t offset = 0; offset < records.length; offset += strlen(records.data + offset) + 1) {
        const char *path = strchr(records.data + offset, '/');
        if (path && !file_scope_excludes(scope, path) &&
            json_object_set_new_nocheck(unvisited, path, json_integer((json_int_t)offset)) < 0)
            return error_no_memory(err);
    }
    if (visit_files(scope, compare_file, &(struct manifest_comparison){ records, unvisited, changes }, err) <
        0)
        return -err->code;
    const char *path;
    json_t *offset;
    json_object_foreach (unvisited, path, offset)
        string_list_push(&changes->removed, path);
    return 0;
}

int file_replace_atomically(const char *path, const struct buffer *content, struct error *err)
{
    if (content->has_failed)
        return error_no_memory(err);
    AUTO_FREE char *temporary_path = text_printf("%s.new", path);
    AUTO_CLOSE int fd = open(temporary_path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    for (size_t written = 0; fd >= 0 && written < content->length;) {
        ssize_t size = write(fd, content->data + written, content->length - written);
        if (size < 0)
            return error_sys(err, "write %s", temporary_path);
        written += (size_t)size;
    }
    return fd < 0 || fdatasync(fd) < 0 || rename(temporary_path, path) < 0 ? error_sys(err, "write %s", path)
                                                                           : 0;
}

bool file_is_regenerated_page(const char *path)
{
    return strstr(path, "/.next/server/") && path_has_extension(path, "html json rsc meta body");
}
