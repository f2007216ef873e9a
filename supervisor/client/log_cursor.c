#include "supervisor/client/log_cursor.h"

#include <ctype.h>

#include "supervisor/base/log_format.h"
#include "supervisor/client/time_argument.h"

constexpr size_t READ_SIZE = 32 << 10;

/* Returns the index of the first entry at or after `time_ms`, or the entry count. */
static size_t find_first_entry(const struct log_segment *segment, int64_t time_ms)
{
    size_t low = 0;
    for (size_t high = segment->entry_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (segment->entries[middle].time_ms < time_ms)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void close_stream(struct log_cursor *cursor)
{
    gzclose(cursor->stream);
    cursor->stream = nullptr;
    buffer_free(&cursor->input);
    cursor->consumed_size = 0;
}

/* Seeks to the first line of `segment` that may be in the range. */
static void enter_segment(struct log_cursor *cursor, struct log_segment *segment)
{
    cursor->segment = segment;
    cursor->entry_index = find_first_entry(segment, cursor->since_ms);
    cursor->offset = cursor->entry_index > 0 ? segment->entries[cursor->entry_index - 1].end_offset : 0;
    cursor->timestamp[0] = '\0';
    if (cursor->entry_index == segment->entry_count && get_mtime_ms(&segment->status) < cursor->since_ms) {
        cursor->offset = segment->status.st_size;
        return;
    }
    cursor->stream = log_segment_open_stream(segment->fd);
    if (!cursor->stream || gzseek(cursor->stream, cursor->offset, SEEK_SET) < 0) {
        cursor->has_read_error = true;
        close_stream(cursor);
    }
}

/* Returns false at the end of the segment. Data appended after it was opened is not read. */
static bool read_block(struct log_cursor *cursor)
{
    buffer_consume(&cursor->input, cursor->consumed_size);
    cursor->consumed_size = 0;
    int64_t unread_size = cursor->segment->is_compressed ? INT64_MAX
                                                         : cursor->segment->status.st_size - cursor->offset -
                                                               (int64_t)cursor->input.length;
    char *block = buffer_reserve(&cursor->input, READ_SIZE);
    int size =
        block ? gzread(cursor->stream, block, (unsigned)MIN(MAX(unread_size, 0), (int64_t)READ_SIZE)) : -1;
    int error_code;
    gzerror(cursor->stream, &error_code);
    cursor->has_read_error |= size < 0 || error_code != Z_OK;
    if (size > 0)
        buffer_commit(&cursor->input, (size_t)size);
    return size > 0;
}

/* Returns false at the end of the segment. */
static bool read_line(struct log_cursor *cursor)
{
    const char *newline = nullptr;
    size_t size = 0;
    do {
        size_t scanned_size = size;
        size = cursor->input.length - cursor->consumed_size;
        newline = memchr(buffer_get_text(&cursor->input) + cursor->consumed_size + scanned_size, '\n',
                         size - scanned_size);
    } while (!newline && size <= 2 * MAX_LOG_LINE_BYTES && read_block(cursor));
    bool is_incomplete =
        !newline && size <= 2 * MAX_LOG_LINE_BYTES && cursor->will_follow && !cursor->segment->next;
    if (size == 0 || is_incomplete)
        return false;
    cursor->line = cursor->input.data + cursor->consumed_size;
    cursor->line_size = newline ? (size_t)(newline - cursor->line) : size;
    size = cursor->line_size + (newline != nullptr);
    cursor->consumed_size += size;
    cursor->offset += (int64_t)size;
    return true;
}

/* Updates cursor->timestamp if the line begins with an ISO 8601 time, or has one as its JSON "timestamp". */
static void parse_timestamp(struct log_cursor *cursor)
{
    static const char key[] = "\"timestamp\":\"";
    const char *start = cursor->line, *end = start + cursor->line_size;
    const char *member = *start == '{' ? memmem(start, cursor->line_size, key, strlen(key)) : nullptr;
    start = member ? member + strlen(key) : start + (*start == '[');
    char text[sizeof cursor->timestamp] = "";
    memcpy(text, start, MIN((size_t)(end - start), sizeof text - 1));
    size_t length = strspn(text, "0123456789-");
    if (length != strlen("YYYY-MM-DD") || (text[length] != 'T' && text[length] != ' '))
        return;
    length += 1 + strspn(text + length + 1, "0123456789:.+-Z");
    if (text[length] == ' ' && text[length + 1] && strchr("+-", text[length + 1]) &&
        isdigit((unsigned char)text[length + 2]))
        length += 1 + strspn(text + length + 1, "0123456789:+-");
    text[length - (text[length - 1] == ':')] = '\0';
    if (strcmp(text, cursor->timestamp) != 0 && time_argument_parse(text, 0, &cursor->timestamp_ms))
        memcpy(cursor->timestamp, text, sizeof text);
}

/* Sets time_ms for the line at `offset`, and min_time_ms to its lower bound. Returns true if the index has
 * its exact time. */
static bool assign_time(struct log_cursor *cursor, int64_t offset)
{
    const struct log_segment *segment = cursor->segment;
    while (cursor->entry_index < segment->entry_count &&
           segment->entries[cursor->entry_index].end_offset <= offset)
        cursor->entry_index++;
    const struct log_index_entry *entry =
        cursor->entry_index < segment->entry_count ? &segment->entries[cursor->entry_index] : nullptr;
    if (entry && !entry->is_estimate) {
        cursor->min_time_ms = cursor->time_ms = entry->time_ms;
        cursor->timestamp[0] = '\0';
        return true;
    }
    if (cursor->entry_index > 0)
        cursor->min_time_ms = segment->entries[cursor->entry_index - 1].time_ms;
    cursor->time_ms = MAX(entry ? entry->time_ms : get_mtime_ms(&segment->status), cursor->min_time_ms);
    parse_timestamp(cursor);
    if (cursor->timestamp[0])
        cursor->min_time_ms = cursor->time_ms = cursor->timestamp_ms;
    return false;
}

/* Returns false if the segment has no further line in the range. */
static bool find_line_in_segment(struct log_cursor *cursor)
{
    for (int64_t offset = cursor->offset; cursor->stream && read_line(cursor); offset = cursor->offset) {
        bool is_indexed = assign_time(cursor, offset);
        if (is_indexed && cursor->time_ms > cursor->until_ms)
            return false;
        if (cursor->time_ms < cursor->since_ms || cursor->min_time_ms > cursor->until_ms)
            continue;
        /* The last lines of the current file may be ahead of its index. */
        bool is_being_indexed = !cursor->segment->next && cursor->entry_index > 0 &&
                                cursor->entry_index == cursor->segment->entry_count;
        cursor->has_undated_lines |= !is_indexed && !cursor->timestamp[0] && !is_being_indexed;
        return true;
    }
    return false;
}

void log_cursor_advance(struct log_cursor *cursor)
{
    while (!find_line_in_segment(cursor)) {
        close_stream(cursor);
        cursor->line = nullptr;
        if (!cursor->segment->next)
            return;
        cursor->min_time_ms = get_mtime_ms(&cursor->segment->status);
        enter_segment(cursor, cursor->segment->next);
    }
}

int log_cursor_open(struct log_cursor *cursor, const char *path, int64_t since_ms, int64_t until_ms,
                    bool will_follow, struct error *err)
{
    *cursor = (struct log_cursor){ .since_ms = since_ms, .until_ms = until_ms, .will_follow = will_follow };
    if (log_segments_open(path, since_ms, &cursor->segments, err) < 0)
        return -err->code;
    if (cursor->segments) {
        enter_segment(cursor, cursor->segments);
        log_cursor_advance(cursor);
    }
    return 0;
}

int log_cursor_take_file(struct log_cursor *cursor, off_t *offset)
{
    *offset = cursor->offset;
    return cursor->segment && !cursor->segment->is_compressed ? take_fd(&cursor->segment->fd) : -1;
}

void log_cursor_close(struct log_cursor *cursor)
{
    close_stream(cursor);
    log_segments_free(&cursor->segments);
    cursor->segment = nullptr;
}
