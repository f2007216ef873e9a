#include "supervisor/client/log_segments.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <sys/mman.h>

#include "common/buffer.h"

/* A file's mtime comes from a coarse clock, or is rounded down by its filesystem. */
constexpr msec_t MTIME_TOLERANCE_MS = 2000;
constexpr int MAX_SCAN_ATTEMPTS = 10;

static int open_regular_file(const char *path, struct stat *status)
{
    /* Opening a FIFO would make this process its reader. */
    if (stat(path, status) < 0)
        return errno == ENAMETOOLONG ? -ENOENT : -errno;
    if (!S_ISREG(status->st_mode))
        return -ENOENT;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd < 0 || fstat(fd, status) < 0 ? -errno : take_fd(&fd);
}

int log_segment_open_file(const char *path, int rotation_index, struct stat *status, bool *is_compressed)
{
    /* Compression creates the second name before it removes the first. */
    int fd = open_regular_file(log_rotation_build_name(path, rotation_index, "").text, status);
    *is_compressed = fd == -ENOENT && rotation_index > 0;
    return *is_compressed ? open_regular_file(
                                log_rotation_build_name(path, rotation_index, LOG_GZIP_SUFFIX).text, status)
                          : fd;
}

gzFile log_segment_open_stream(int fd)
{
    AUTO_CLOSE int stream_fd = lseek(fd, 0, SEEK_SET) == 0 ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    gzFile stream = stream_fd < 0 ? nullptr : gzdopen(stream_fd, "r");
    if (stream) {
        take_fd(&stream_fd);
        /* Until zlib has detected an uncompressed file, gzseek reads instead of seeking. */
        gzdirect(stream);
    }
    return stream;
}

/* Prepends the open file `segment.fd` to *segments, unless it is too old or already there. Returns 1 if older
 * files are needed, 0 if not, or a negative errno. */
static int add_segment(struct log_segment **segments, struct log_segment segment, int64_t since_ms)
{
    AUTO_CLOSE int fd = segment.fd;
    if (fd < 0)
        return fd == -ENOENT ? 1 : fd;
    if (*segments && get_mtime_ms(&segment.status) + MTIME_TOLERANCE_MS < since_ms)
        return 0;
    FOR_EACH (other, *segments)
        if (is_same_file(&other->status, &segment.status))
            return 1;
    segment.next = *segments;
    struct log_segment *copy = malloc(sizeof *copy);
    if (!copy)
        return -ENOMEM;
    *copy = segment;
    *segments = copy;
    take_fd(&fd);
    return 1;
}

static int add_numbered_segments(const char *path, int64_t since_ms, struct log_segment **segments)
{
    int result = 1;
    for (int i = 0, last_found_index = 0; result > 0 && i <= last_found_index + MAX_ROTATION_GAP; i++) {
        struct log_segment segment = {};
        segment.fd = log_segment_open_file(path, i, &segment.status, &segment.is_compressed);
        last_found_index = segment.fd >= 0 ? i : last_found_index;
        result = add_segment(segments, segment, since_ms);
    }
    return result;
}

/* logrotate's `dateext` names a copy NAME-YYYYMMDD, with the hour if it rotates hourly. */
static int add_dated_segments(const char *path, int64_t since_ms, struct log_segment **segments)
{
    AUTO_BUFFER struct buffer pattern = {};
    for (const char *cursor = path; *cursor; cursor++)
        buffer_printf(&pattern, "%s%c", strchr("*?[\\", *cursor) ? "\\" : "", *cursor);
    buffer_puts(&pattern, "-2[0-9][0-9][0-9][01][0-9][0-3][0-9]*");
    glob_t matches = {};
    glob(buffer_get_text(&pattern), 0, nullptr, &matches);
    int result = 1;
    for (size_t i = matches.gl_pathc; result > 0 && i-- > 0;) {
        const char *date = matches.gl_pathv[i] + strlen(path) + 1,
                   *suffix = date + strspn(date, "0123456789");
        struct log_segment segment = { .is_compressed = strcmp(suffix, LOG_GZIP_SUFFIX) == 0 };
        segment.fd = !*suffix || segment.is_compressed
                         ? open_regular_file(matches.gl_pathv[i], &segment.status)
                         : -ENOENT;
        result = add_segment(segments, segment, since_ms);
    }
    globfree(&matches);
    return result;
}

/* Maps the index `fd` into `segment` if it describes that segment, which begins with `head`. */
static bool attach_index(struct log_segment *segment, const struct log_head *head, int fd, size_t size)
{
    const struct log_index_header *header = size < sizeof *header + sizeof *segment->entries
                                                ? MAP_FAILED
                                                : mmap(nullptr, size, PROT_READ, MAP_SHARED, fd, 0);
    if (header == MAP_FAILED)
        return false;
    const struct log_index_entry *entries = (const void *)(header + 1);
    size_t entry_count = (size - sizeof *header) / sizeof *entries;
    /* The logger extends a file before its index, so the file's size is read last. */
    int64_t indexed_size = entries[entry_count - 1].end_offset;
    if (!log_index_matches_head(header, head) || fstat(segment->fd, &segment->status) < 0 ||
        (!segment->is_compressed && indexed_size > segment->status.st_size) ||
        entries[0].time_ms > get_mtime_ms(&segment->status) + MTIME_TOLERANCE_MS) {
        munmap((void *)header, size);
        return false;
    }
    segment->index = header;
    segment->index_size = size;
    segment->entries = entries;
    segment->entry_count = entry_count;
    return true;
}

/* Segments and indexes were created in the same order, so the search for a segment's index begins after that
 * of the next newer segment. Returns the rotation index at which the search continues. */
static int attach_indexes(struct log_segment *segment, const char *index_path)
{
    if (!segment)
        return 0;
    int first_index = attach_indexes(segment->next, index_path);
    struct log_head head;
    gzFile stream = log_segment_open_stream(segment->fd);
    int head_size = gzread(stream, head.bytes, sizeof head.bytes);
    gzclose(stream);
    head.size = (uint32_t)MAX(head_size, 0);
    for (int i = first_index, last_found_index = i; head.size > 0 && i <= last_found_index + MAX_ROTATION_GAP;
         i++) {
        struct stat status;
        AUTO_CLOSE int fd = open_regular_file(log_rotation_build_name(index_path, i, "").text, &status);
        if (fd >= 0 && attach_index(segment, &head, fd, (size_t)status.st_size))
            return i + 1;
        last_found_index = fd >= 0 ? i : last_found_index;
    }
    return first_index;
}

int log_segments_open(const char *path, int64_t since_ms, struct log_segment **segments, struct error *err)
{
    AUTO_FREE char *real_path = realpath(path, nullptr);
    path = real_path ? real_path : path;
    char index_path[PATH_MAX];
    const char *name = basename(path);
    snprintf(index_path, sizeof index_path, "%.*s" LOG_INDEX_NAME_FORMAT, (int)(name - path), path, name);
    *segments = nullptr;
    /* A rotation during the scan renames the files, so the scan is repeated. */
    for (int attempt = 0; attempt < MAX_SCAN_ATTEMPTS; attempt++) {
        struct stat status_before = {}, status_after = {};
        log_segments_free(segments);
        stat(path, &status_before);
        int result = add_numbered_segments(path, since_ms, segments);
        if (result > 0)
            result = add_dated_segments(path, since_ms, segments);
        if (result < 0)
            return error_set(err, -result, "%s: %s", path, strerror(-result));
        attach_indexes(*segments, index_path);
        stat(path, &status_after);
        if (is_same_file(&status_before, &status_after))
            break;
    }
    return 0;
}

void log_segments_free(struct log_segment **segments)
{
    for (struct log_segment *segment; (segment = *segments); free(segment)) {
        *segments = segment->next;
        if (segment->index)
            munmap((void *)segment->index, segment->index_size);
        close_if_open(&segment->fd);
    }
}
