/* `drover-tools compress-logs PATH`, which the logger runs: replaces each rotated copy of PATH with a gzip
 * file. The logger keeps rotating meanwhile, so a copy's name is looked up again when it is replaced. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <zlib.h>

#include "supervisor/base/log_rotation.h"
#include "supervisor/base/resolved_path.h"
#include "supervisor/tools/tools.h"

constexpr int LOW_PRIORITY = 10;
constexpr int MAX_LOCK_ATTEMPTS = 100;
constexpr int LOCK_RETRY_DELAY_US = 10000;

static struct resolved_path build_sibling_path(const struct resolved_path *log, int rotation_index,
                                               const char *suffix)
{
    struct resolved_path sibling = *log;
    if (snprintf(sibling.name, sizeof sibling.name, "%s",
                 log_rotation_build_name(log->name, rotation_index, suffix).text) > NAME_MAX)
        sibling.name[0] = '\0';
    return sibling;
}

/* Returns the highest rotation index of an uncompressed copy, or 0. If `expected` is given, only that file
 * counts. */
static int find_uncompressed_copy(const struct resolved_path *log, const struct stat *expected)
{
    int found_index = 0;
    for (int i = 1, last_used_index = 0; i <= last_used_index + MAX_ROTATION_GAP; i++) {
        struct stat status;
        bool exists = fstatat(log->directory_fd, build_sibling_path(log, i, "").name, &status,
                              AT_SYMLINK_NOFOLLOW) == 0;
        if (exists && S_ISREG(status.st_mode) && (!expected || is_same_file(&status, expected)))
            found_index = i;
        if (exists ||
            faccessat(log->directory_fd, build_sibling_path(log, i, LOG_GZIP_SUFFIX).name, F_OK, 0) == 0)
            last_used_index = i;
    }
    return found_index;
}

/* The result keeps the mode, owner and mtime of the source, since readers order files by mtime. */
static int write_compressed_file(int source_fd, const struct stat *source_status, int target_fd)
{
    gzFile stream = gzdopen(dup(target_fd), "w");
    if (!stream)
        return -ENOMEM;
    char block[64 << 10];
    ssize_t size;
    while ((size = read(source_fd, block, sizeof block)) > 0 &&
           gzwrite(stream, block, (unsigned)size) == size)
        continue;
    int result = size == 0 ? 0 : errno ? -errno : -EIO;
    if (gzclose(stream) != Z_OK && result == 0)
        result = errno ? -errno : -EIO;
    if (result < 0)
        return result;
    if (fchown(target_fd, source_status->st_uid, source_status->st_gid) == 0)
        fchmod(target_fd, source_status->st_mode & 0777);
    return futimens(target_fd, (struct timespec[]){ source_status->st_atim, source_status->st_mtim }) < 0 ||
                   fsync(target_fd) < 0
               ? -errno
               : 0;
}

/* Returns a descriptor that holds the rotation lock of the current file, or a negative errno. */
static int lock_current_file(const struct resolved_path *log)
{
    for (int attempt = 0; attempt < MAX_LOCK_ATTEMPTS; attempt++) {
        struct stat locked_status, current_status;
        AUTO_CLOSE int fd = resolved_path_open_file(log, O_WRONLY | O_APPEND, 0);
        if (fd >= 0 && log_rotation_lock(fd) && fstat(fd, &locked_status) == 0 &&
            fstatat(log->directory_fd, log->name, &current_status, 0) == 0 &&
            is_same_file(&locked_status, &current_status))
            return take_fd(&fd);
        usleep(LOCK_RETRY_DELAY_US);
    }
    return -EBUSY;
}

/* Does nothing if the source has been removed, by rotation or `drover flush`. */
static int replace_copy(const struct resolved_path *log, const struct stat *source_status,
                        const char *temporary_name)
{
    AUTO_CLOSE int lock_fd = lock_current_file(log);
    int rotation_index = lock_fd < 0 ? 0 : find_uncompressed_copy(log, source_status);
    if (rotation_index == 0)
        return MIN(lock_fd, 0);
    return renameat(log->directory_fd, temporary_name, log->directory_fd,
                    build_sibling_path(log, rotation_index, LOG_GZIP_SUFFIX).name) < 0 ||
                   unlinkat(log->directory_fd, build_sibling_path(log, rotation_index, "").name, 0) < 0
               ? -errno
               : 0;
}

static int compress_copy(const struct resolved_path *log, int rotation_index)
{
    struct resolved_path source = build_sibling_path(log, rotation_index, ""),
                         temporary = build_sibling_path(log, 0, LOG_GZIP_SUFFIX ".new");
    struct stat source_status;
    AUTO_CLOSE int source_fd = resolved_path_open_file(&source, O_RDONLY, 0);
    if (source_fd < 0 || fstat(source_fd, &source_status) < 0)
        return source_fd == -ENOENT ? 0 : source_fd < 0 ? source_fd : -errno;
    unlinkat(log->directory_fd, temporary.name, 0);
    AUTO_CLOSE int target_fd = resolved_path_open_file(&temporary, O_WRONLY | O_CREAT | O_EXCL, 0600);
    int result = target_fd < 0 ? target_fd : write_compressed_file(source_fd, &source_status, target_fd);
    if (result == 0)
        result = replace_copy(log, &source_status, temporary.name);
    unlinkat(log->directory_fd, temporary.name, 0);
    return result;
}

int compress_logs_main(const char *path)
{
    setpriority(PRIO_PROCESS, 0, LOW_PRIORITY);
    AUTO_RESOLVED_PATH struct resolved_path log;
    int result = resolved_path_init(&log, path, false);
    /* Oldest first, so an uncompressed NAME.1 shows that work remains. The count is bounded, so that a busy
     * log does not starve the others: each rotation requests another run. */
    for (int remaining_count = result < 0 ? 0 : find_uncompressed_copy(&log, nullptr), rotation_index;
         result == 0 && remaining_count > 0 && (rotation_index = find_uncompressed_copy(&log, nullptr));
         remaining_count--)
        result = compress_copy(&log, rotation_index);
    return -result;
}
