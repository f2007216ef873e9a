#include "supervisor/logger/index_writer.h"

#include <fcntl.h>
#include <stdio.h>

#include "supervisor/base/log_rotation.h"

/* An index has an entry for each millisecond with output. While it exceeds BASE_INDEX_SIZE plus a quarter of
 * its log file's size, it has one for each COARSE_INTERVAL_MS. */
constexpr int64_t BASE_INDEX_SIZE = 256 << 10;
constexpr msec_t COARSE_INTERVAL_MS = 1000;

static off_t get_entry_offset(int64_t entry_index)
{
    return (off_t)sizeof(struct log_index_header) + entry_index * (off_t)sizeof(struct log_index_entry);
}

/* Returns the size of the file `log`, or -1. */
static off_t read_head(const struct resolved_path *log, struct log_head *head)
{
    AUTO_CLOSE int fd = log->is_magic_link ? -1 : resolved_path_open_file(log, O_RDONLY, 0);
    ssize_t size = fd < 0 ? -1 : pread(fd, head->bytes, sizeof head->bytes, 0);
    head->size = (uint32_t)MAX(size, 0);
    return size < 0 ? -1 : lseek(fd, 0, SEEK_END);
}

/* `index` borrows the directory of `log`. Returns false if the name would exceed NAME_MAX. */
static bool build_index_path(const struct resolved_path *log, struct resolved_path *index)
{
    *index = *log;
    return snprintf(index->name, sizeof index->name, LOG_INDEX_NAME_FORMAT, log->name) <= NAME_MAX;
}

void index_writer_resume(struct index_writer *writer, const struct resolved_path *log)
{
    struct resolved_path index;
    struct log_head head;
    struct log_index_header header;
    struct log_index_entry last_entry;
    off_t log_size = read_head(log, &head);
    AUTO_CLOSE int fd =
        log_size > 0 && build_index_path(log, &index) ? resolved_path_open_file(&index, O_RDWR, 0) : -1;
    if (fd < 0 || pread(fd, &header, sizeof header, 0) != sizeof header ||
        !log_index_matches_head(&header, &head))
        return;
    int64_t entry_count = (lseek(fd, 0, SEEK_END) - get_entry_offset(0)) / (off_t)sizeof last_entry;
    if (entry_count > 0 &&
        pread(fd, &last_entry, sizeof last_entry, get_entry_offset(entry_count - 1)) == sizeof last_entry &&
        last_entry.end_offset > 0 && last_entry.end_offset <= log_size)
        *writer = (struct index_writer){ true, take_fd(&fd), entry_count, last_entry };
}

static void create_index(struct index_writer *writer, const struct indexed_write *write)
{
    AUTO_RESOLVED_PATH struct resolved_path log;
    struct resolved_path index;
    struct log_head head;
    /* The empty file that a full disk leaves must not displace the indexes of rotated files. */
    struct stat status;
    if (resolved_path_init(&log, write->path, false) < 0 || read_head(&log, &head) <= 0 ||
        !build_index_path(&log, &index))
        return;
    if (fstatat(index.directory_fd, index.name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        log_rotation_shift_files(index.directory_fd, index.name, status.st_size > 0 ? write->keep_count : 0);
    struct log_index_header header = { LOG_INDEX_MAGIC, head.size,
                                       hash_bytes(HASH_OFFSET_BASIS, head.bytes, head.size) };
    AUTO_CLOSE int fd = resolved_path_open_file(&index, O_WRONLY | O_CREAT | O_EXCL, 0640);
    if (fd >= 0 && pwrite(fd, &header, sizeof header, 0) == sizeof header)
        *writer = (struct index_writer){ true, take_fd(&fd) };
}

/* Appends `entry`, or extends the last entry if both have the same time at the current resolution. */
static void add_entry(struct index_writer *writer, struct log_index_entry entry)
{
    const struct log_index_entry *last = &writer->last_entry;
    bool is_coarse = get_entry_offset(writer->entry_count) > BASE_INDEX_SIZE + entry.end_offset / 4;
    msec_t resolution_ms = is_coarse ? COARSE_INTERVAL_MS : 1;
    bool should_extend = writer->entry_count > 0 && entry.is_estimate == last->is_estimate &&
                         (int64_t)entry.time_ms / resolution_ms == (int64_t)last->time_ms / resolution_ms;
    if (should_extend)
        entry.time_ms = last->time_ms;
    int64_t entry_index = writer->entry_count - should_extend;
    if (pwrite(writer->fd, &entry, sizeof entry, get_entry_offset(entry_index)) == sizeof entry) {
        writer->entry_count = entry_index + 1;
        writer->last_entry = entry;
    }
}

void index_writer_record_write(struct index_writer *writer, const struct indexed_write *write)
{
    if (write->start_offset < writer->last_entry.end_offset)
        index_writer_close(writer);
    if (!writer->is_open)
        create_index(writer, write);
    if (!writer->is_open)
        return;
    if (write->start_offset > writer->last_entry.end_offset)
        add_entry(writer, (struct log_index_entry){ write->start_offset, write->previous_mtime_ms, true });
    for (size_t i = 0; i < write->entry_count; i++) {
        struct log_index_entry entry = write->entries[i];
        entry.end_offset = write->start_offset + MIN(entry.end_offset - write->batch_offset, write->size);
        if (entry.end_offset > MAX(write->start_offset, writer->last_entry.end_offset))
            add_entry(writer, entry);
    }
}

void index_writer_close(struct index_writer *writer)
{
    if (writer->is_open)
        close(writer->fd);
    *writer = (struct index_writer){};
}
