#include "supervisor/logger/output.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "supervisor/base/log_format.h"
#include "supervisor/base/log_rotation.h"
#include "supervisor/base/resolved_path.h"
#include "supervisor/base/systemd_protocol.h"

constexpr int64_t PATH_CHECK_INTERVAL_US = 1000000;
constexpr size_t STREAM_CHUNK_SIZE = 16 << 10; /* small, so that a slow reader shows progress */
constexpr size_t DISK_CHUNK_SIZE = 512 << 10;

/* Writes the next `size` bytes of `batch`, at most `chunk_size` per system call. */
static int write_part(struct output *output, struct batch *batch, size_t size, size_t chunk_size)
{
    if (output->has_partial_line && size > 0 && write(output->fd, "\n", 1) < 0)
        return -errno;
    for (size_t end = batch->written_size + size; batch->written_size < end;) {
        const char *bytes = batch->bytes.data + batch->written_size;
        size_t length = MIN(end - batch->written_size, chunk_size);
        /* Each write ends at a newline, because the logger may be killed between two writes. */
        const char *newline = memrchr(bytes, '\n', length);
        ssize_t written_size = write(output->fd, bytes, newline ? (size_t)(newline + 1 - bytes) : length);
        if (written_size > 0) {
            batch->written_size += (size_t)written_size;
            output->has_partial_line = bytes[written_size - 1] != '\n';
            output->progress_counter++;
        } else if (written_size < 0 && (errno == EAGAIN || errno == EINTR)) {
            poll(&(struct pollfd){ .fd = output->fd, .events = POLLOUT }, 1, -1);
        } else {
            return written_size < 0 ? -errno : -EIO;
        }
    }
    return 0;
}

static int open_file(struct output *output, struct batch *batch)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    int result = resolved_path_init(&resolved, output->path, true);
    int fd = result < 0 ? result : resolved_path_open_file(&resolved, O_WRONLY | O_APPEND | O_CREAT, 0640);
    if (fd < 0)
        return fd;
    output->fd = fd;
    output->checked_at_us = clock_get_usec(CLOCK_MONOTONIC);
    struct stat status;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0)
        index_writer_resume(&output->index, &resolved);
    batch->needs_compression |=
        batch->options.should_compress &&
        faccessat(resolved.directory_fd, log_rotation_build_name(resolved.name, 1, "").text, F_OK, 0) == 0;
    return 0;
}

static void close_file(struct output *output)
{
    close_if_open(&output->fd);
    index_writer_close(&output->index);
}

/* Returns true if output->path no longer names the open file, which was removed or renamed. */
static bool has_moved(struct output *output, const struct stat *open_status)
{
    int64_t now = clock_get_usec(CLOCK_MONOTONIC);
    if (open_status->st_nlink > 0 && now - output->checked_at_us < PATH_CHECK_INTERVAL_US)
        return false;
    output->checked_at_us = now;
    struct stat path_status;
    return stat(output->path, &path_status) < 0 || !is_same_file(&path_status, open_status);
}

/* Compression changes a copy's inode, so a follower finds its successor by mtime, which a coarse clock may
 * have left equal. */
static void make_mtime_increase(int fd, const struct stat *status, const struct resolved_path *resolved)
{
    struct stat previous;
    if ((fstatat(resolved->directory_fd, log_rotation_build_name(resolved->name, 1, "").text, &previous, 0) ==
             0 ||
         fstatat(resolved->directory_fd, log_rotation_build_name(resolved->name, 1, LOG_GZIP_SUFFIX).text,
                 &previous, 0) == 0) &&
        get_mtime_ns(&previous) >= get_mtime_ns(status)) {
        int64_t mtime_ns = get_mtime_ns(&previous) + 1;
        futimens(fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT },
                                          { mtime_ns / 1000000000, mtime_ns % 1000000000 } });
    }
}

static int rotate_file(struct output *output, const struct stat *status, int keep_count)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    int result = resolved_path_init(&resolved, output->path, false);
    if (result < 0 || resolved.is_magic_link)
        return result < 0 ? result : -EINVAL;
    /* After a timeout the lock's holder is some other program, which must not prevent rotation. */
    log_rotation_lock(output->fd);
    output->progress_counter++;
    make_mtime_increase(output->fd, status, &resolved);
    result = log_rotation_shift_files(resolved.directory_fd, resolved.name, keep_count);
    flock(output->fd, LOCK_UN);
    return result;
}

/* Returns a number that increases with the local date. */
static int get_local_day(int64_t epoch_ms)
{
    struct tm date = {};
    localtime_r(&(time_t){ epoch_ms / 1000 }, &date);
    return date.tm_year * 366 + date.tm_yday;
}

/* Returns the size of the unwritten lines that are from no later day than the last line of the file. */
static size_t get_same_day_size(const struct output *output, const struct batch *batch,
                                const struct stat *status)
{
    const struct log_index_entry *entries = (const void *)batch->index_entries.data,
                                 *last = &output->index.last_entry;
    int file_day =
        status->st_size == 0
            ? -1
            : get_local_day(last->end_offset == status->st_size ? last->time_ms : get_mtime_ms(status));
    size_t end = batch->written_size;
    for (size_t i = 0; i < batch->index_entries.length / sizeof *entries; i++) {
        if ((size_t)entries[i].end_offset <= end)
            continue;
        int day = get_local_day(entries[i].time_ms);
        file_day = file_day < 0 ? day : file_day;
        if (day > file_day)
            return end - batch->written_size;
        end = (size_t)entries[i].end_offset;
    }
    return batch->bytes.length - batch->written_size;
}

/* Returns the size of the complete unwritten lines that fit in a file of `file_size` bytes. An empty file
 * accepts one line of any length. */
static size_t get_fitting_size(const struct batch *batch, off_t file_size)
{
    const char *unwritten = buffer_get_text(&batch->bytes) + batch->written_size;
    size_t size = batch->bytes.length - batch->written_size;
    size_t capacity = (size_t)MAX(batch->options.max_size - file_size, 0);
    if (batch->options.max_size == 0 || size <= capacity)
        return size;
    const char *newline = memrchr(unwritten, '\n', capacity);
    if (!newline && file_size == 0)
        newline = memchr(unwritten, '\n', size);
    return newline ? (size_t)(newline + 1 - unwritten) : 0;
}

/* Writes the next `size` bytes of `batch` to the regular file that `status` describes, and indexes them. */
static int write_indexed_part(struct output *output, struct batch *batch, size_t size,
                              const struct stat *status)
{
    size_t batch_offset = batch->written_size;
    int result = write_part(output, batch, size, DISK_CHUNK_SIZE);
    int64_t written_size = (int64_t)(batch->written_size - batch_offset);
    /* The file may have been truncated since `status` was read, so the offset comes from the write. */
    if (written_size > 0)
        index_writer_record_write(
            &output->index, &(struct indexed_write){
                                .path = output->path,
                                .keep_count = batch->options.keep_count,
                                .start_offset = lseek(output->fd, 0, SEEK_CUR) - written_size,
                                .size = written_size,
                                .previous_mtime_ms = get_mtime_ms(status),
                                .entries = (const void *)batch->index_entries.data,
                                .entry_count = batch->index_entries.length / sizeof(struct log_index_entry),
                                .batch_offset = (int64_t)batch_offset,
                            });
    return result;
}

static int write_file(struct output *output, struct batch *batch)
{
    struct stat status;
    if (output->fd >= 0 && (batch->should_reopen || fstat(output->fd, &status) < 0 ||
                            (S_ISREG(status.st_mode) && has_moved(output, &status))))
        close_file(output);
    do {
        int result = output->fd < 0 ? open_file(output, batch) : 0;
        if (result < 0 || fstat(output->fd, &status) < 0)
            return result < 0 ? result : -errno;
        size_t remaining_size = batch->bytes.length - batch->written_size;
        if (!S_ISREG(status.st_mode))
            return write_part(output, batch, remaining_size, STREAM_CHUNK_SIZE);
        output->has_partial_line &= status.st_size > 0;
        size_t size = get_fitting_size(batch, status.st_size);
        size_t same_day_size =
            batch->options.rotates_daily ? get_same_day_size(output, batch, &status) : size;
        size = MIN(size, same_day_size);
        if (size == 0 && remaining_size > 0 && rotate_file(output, &status, batch->options.keep_count) == 0) {
            close_file(output);
            continue;
        }
        /* If rotation fails, the file grows past max_size so that no line is lost. */
        result = write_indexed_part(output, batch, size ? size : remaining_size, &status);
        if (result < 0)
            return result;
    } while (batch->written_size < batch->bytes.length);
    return 0;
}

static int write_journal(struct output *output, struct batch *batch)
{
    while (batch->written_size < batch->bytes.length) {
        const char *entry = batch->bytes.data + batch->written_size;
        size_t size = get_journal_entry_size(entry);
        int result = systemd_journal_send(output->path, entry, size);
        if (result < 0)
            return result;
        batch->written_size += size;
        output->progress_counter++;
    }
    return 0;
}

static int replace_file(struct output *output, struct batch *batch)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    int result = resolved_path_init(&resolved, output->path, batch->bytes.length > 0);
    if (batch->bytes.length == 0)
        return result < 0 || unlinkat(resolved.directory_fd, resolved.name, 0) == 0 || errno == ENOENT
                   ? 0
                   : -errno;
    struct stat status;
    if (result < 0 ||
        (fstatat(resolved.directory_fd, resolved.name, &status, 0) == 0 && !S_ISREG(status.st_mode)))
        return result; /* a device such as /dev/null must not be replaced */

    struct resolved_path temporary = resolved;
    snprintf(temporary.name, sizeof temporary.name, "%s.new", resolved.name);
    unlinkat(temporary.directory_fd, temporary.name, 0);
    AUTO_CLOSE int fd = resolved_path_open_file(&temporary, O_WRONLY | O_CREAT | O_EXCL,
                                                batch->options.is_private ? 0600 : 0644);
    if (fd < 0)
        return fd;
    result = write_part(&(struct output){ .fd = fd }, batch, batch->bytes.length, DISK_CHUNK_SIZE);
    if (result == 0 &&
        ((batch->options.is_private && fsync(fd) < 0) ||
         renameat(temporary.directory_fd, temporary.name, resolved.directory_fd, resolved.name) < 0))
        result = -errno;
    return result;
}

static int write_store(struct output *output, struct batch *batch)
{
    if (!batch->options.should_append)
        return replace_file(output, batch);
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    int result = resolved_path_init(&resolved, output->path, true);
    AUTO_CLOSE int fd =
        result < 0 ? result : resolved_path_open_file(&resolved, O_WRONLY | O_APPEND | O_CREAT, 0644);
    return fd < 0 ? fd
                  : write_part(&(struct output){ .fd = fd }, batch, batch->bytes.length, DISK_CHUNK_SIZE);
}

static int write_console(struct output *output, struct batch *batch)
{
    return write_part(output, batch, batch->bytes.length, STREAM_CHUNK_SIZE);
}

void output_write_batch(struct output *output, struct batch *batch)
{
    static int (*const write_functions[])(struct output *, struct batch *) = {
        [OUTPUT_FILE] = write_file,
        [OUTPUT_CONSOLE] = write_console,
        [OUTPUT_JOURNAL] = write_journal,
        [OUTPUT_STORE] = write_store,
    };
    if (batch->should_close)
        close_file(output);
    else
        batch->error_number = -write_functions[output->type](output, batch);
}
