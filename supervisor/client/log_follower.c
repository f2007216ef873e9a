#include "supervisor/client/log_follower.h"

#include <string.h>
#include <sys/stat.h>

#include "supervisor/base/log_format.h"
#include "supervisor/client/log_segments.h"

constexpr int BLOCK_SIZE = 64 << 10;
constexpr int MAX_ROTATED_FILES = 1000;

struct opened_file {
    int fd; /* or a negative errno */
    bool is_compressed;
    struct stat status;
};

static struct opened_file open_rotated_file(const char *path, int rotation_index)
{
    struct opened_file file = {};
    file.fd = log_segment_open_file(path, rotation_index, &file.status, &file.is_compressed);
    return file;
}

/* Takes ownership of file->fd. */
static void start_file(struct log_follower *follower, const struct opened_file *file, off_t offset)
{
    follower->fd = MAX(file->fd, -1);
    follower->offset = offset;
    follower->stream = file->fd >= 0 && file->is_compressed ? log_segment_open_stream(file->fd) : nullptr;
    gzseek(follower->stream, offset, SEEK_SET);
}

static void emit_partial_line(struct log_follower *follower)
{
    follower->on_line(follower, buffer_get_text(&follower->partial_line), follower->partial_line.length);
    buffer_free(&follower->partial_line);
}

static bool read_block(struct log_follower *follower)
{
    char block[BLOCK_SIZE];
    ssize_t size = follower->stream ? gzread(follower->stream, block, sizeof block)
                                    : pread(follower->fd, block, sizeof block, follower->offset);
    if (size <= 0)
        return false;
    follower->offset += size;
    const char *cursor = block, *end = block + size;
    for (const char *newline; (newline = memchr(cursor, '\n', (size_t)(end - cursor)));
         cursor = newline + 1) {
        if (follower->partial_line.length == 0) {
            follower->on_line(follower, cursor, (size_t)(newline - cursor));
        } else {
            buffer_append(&follower->partial_line, cursor, (size_t)(newline - cursor));
            emit_partial_line(follower);
        }
    }
    buffer_append(&follower->partial_line, cursor, (size_t)(end - cursor));
    if (follower->partial_line.length > 2 * MAX_LOG_LINE_BYTES)
        emit_partial_line(follower);
    return true;
}

/* Returns the offset of the last *line_count lines, and sets *line_count to the number of lines that the
 * file lacks. */
static off_t find_last_lines(int fd, off_t size, size_t *line_count)
{
    char block[BLOCK_SIZE];
    off_t start = size;
    /* The last byte belongs to the last line, whether or not it is a newline. */
    for (off_t end = size - 1; *line_count > 0 && end > 0;) {
        off_t begin = MAX(end - BLOCK_SIZE, 0);
        if (start - end > 2 * MAX_LOG_LINE_BYTES ||
            pread(fd, block, (size_t)(end - begin), begin) != end - begin) {
            *line_count = 0; /* longer than any log line: possibly a sparse region */
            return start;
        }
        const char *cursor = block + (end - begin);
        for (; *line_count > 0 && (cursor = memrchr(block, '\n', (size_t)(cursor - block))); --*line_count)
            start = begin + (cursor - block) + 1;
        end = begin;
    }
    if (*line_count == 0 || size == 0)
        return start;
    --*line_count;
    return 0;
}

/* Like find_last_lines, for a compressed file, which can only be read forwards. */
static off_t find_last_compressed_lines(int fd, size_t *line_count)
{
    char block[BLOCK_SIZE];
    gzFile stream = log_segment_open_stream(fd);
    size_t total_count = 0;
    for (int size; (size = gzread(stream, block, sizeof block)) > 0;)
        total_count += count_lines(block, (size_t)size);
    size_t skip_count = total_count - MIN(total_count, *line_count);
    *line_count -= total_count - skip_count;
    gzrewind(stream);
    off_t offset = 0;
    for (int size; skip_count > 0 && (size = gzread(stream, block, sizeof block)) > 0;)
        for (int i = 0; i < size && skip_count > 0; i++, offset++)
            skip_count -= block[i] == '\n';
    gzclose(stream);
    return offset;
}

static void read_until_offset(struct log_follower *follower, off_t size)
{
    while (follower->offset < size && read_block(follower))
        continue;
}

/* Emits the last `line_count` lines of `file`, which is at `rotation_index`, and of older files, oldest
 * first. The follower is left at the end of `file`. */
static void emit_last_lines(struct log_follower *follower, const struct opened_file *file, int rotation_index,
                            size_t line_count)
{
    off_t offset = file->is_compressed ? find_last_compressed_lines(file->fd, &line_count)
                                       : find_last_lines(file->fd, file->status.st_size, &line_count);
    if (line_count > 0 && rotation_index < MAX_ROTATED_FILES) {
        struct opened_file older_file = open_rotated_file(follower->path, rotation_index + 1);
        if (older_file.fd >= 0)
            emit_last_lines(follower, &older_file, rotation_index + 1, line_count);
        log_follower_stop(follower);
    }
    start_file(follower, file, offset);
    read_until_offset(follower, file->is_compressed ? INT64_MAX : file->status.st_size);
}

int log_follower_start(struct log_follower *follower, size_t line_count, struct error *err)
{
    struct opened_file file = open_rotated_file(follower->path, 0);
    follower->fd = -1;
    if (file.fd < 0)
        return file.fd == -ENOENT ? 0
                                  : error_set(err, -file.fd, "%s: %s", follower->path, strerror(-file.fd));
    emit_last_lines(follower, &file, 0, line_count);
    return 0;
}

static void replace_file(struct opened_file *target, const struct opened_file *source)
{
    close_if_open(&target->fd);
    *target = *source;
    target->fd = dup(source->fd);
}

/* Opens the file that was written after the one that `current_status` describes; its fd is -1 if there is
 * none. A concurrent rotation moves files to higher indexes, so the scan ascends too: it may see a file
 * twice, but skips none. */
static struct opened_file open_next_file(const char *path, const struct stat *current_status)
{
    struct opened_file previous = { -1 }; /* the file at the index before the current file's */
    struct opened_file oldest_newer = {
        -1
    }; /* used if the current file was compressed, removed or renamed otherwise */
    for (int rotation_index = 0, missing_count = 0;
         rotation_index < MAX_ROTATED_FILES && missing_count < MAX_ROTATION_GAP; rotation_index++) {
        struct opened_file file = open_rotated_file(path, rotation_index);
        AUTO_CLOSE int fd = file.fd;
        missing_count = fd < 0 ? missing_count + 1 : 0;
        if (fd >= 0 && is_same_file(&file.status, current_status)) {
            close_if_open(&oldest_newer.fd);
            return previous;
        }
        /* While the new file is empty, its writer may still be using the old one. */
        if (fd < 0 || file.status.st_size == 0)
            continue;
        if (rotation_index == 0 || get_mtime_ns(&file.status) > get_mtime_ns(current_status))
            replace_file(&oldest_newer, &file);
        replace_file(&previous, &file);
    }
    close_if_open(&previous.fd);
    return oldest_newer;
}

bool log_follower_poll(struct log_follower *follower)
{
    struct stat status;
    if (follower->fd < 0) {
        struct opened_file file = open_rotated_file(follower->path, 0);
        start_file(follower, &file, 0);
    }
    if (follower->fd < 0 || fstat(follower->fd, &status) < 0)
        return false;
    if (!follower->stream && status.st_size < follower->offset)
        follower->offset = 0;
    if (read_block(follower))
        return true;

    struct opened_file next_file = open_next_file(follower->path, &status);
    if (next_file.fd < 0)
        return false;
    if (read_block(follower)) {
        close(next_file.fd);
    } else {
        log_follower_stop(follower);
        start_file(follower, &next_file, 0);
    }
    return true;
}

void log_follower_stop(struct log_follower *follower)
{
    if (follower->partial_line.length > 0)
        emit_partial_line(follower);
    gzclose(follower->stream);
    follower->stream = nullptr;
    close_if_open(&follower->fd);
}
