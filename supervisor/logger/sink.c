#include "supervisor/logger/sink.h"

#include <ev.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/base/systemd_protocol.h"
#include "supervisor/logger/compression_queue.h"
#include "supervisor/logger/protocol.h"
#include "supervisor/logger/writer_pool.h"

/* Time is counted in timer ticks, not by the clock, so that a suspended machine is not mistaken for a
 * stalled disk. */
constexpr msec_t TICK_MS = 250;
constexpr int STALL_TICKS = 4;
constexpr int RECOVERY_TICKS = 4;
/* Each batch costs two wakeups, and a sink under sustained load holds two batches. These limits trade
 * throughput against the logger's memory use. */
constexpr size_t MAX_QUEUE_BYTES = 248 << 10;
constexpr size_t MAX_TOTAL_QUEUED_BYTES = 256 << 10;
constexpr size_t MAX_INDEX_ENTRY_BYTES = 32 << 10;
constexpr size_t LARGE_INPUT_BYTES = 16 << 10;
constexpr size_t LARGE_QUEUE_CAPACITY = 416 << 10;

struct sink {
    struct sink *next;
    int reference_count;
    struct output_options options;
    struct buffer queue;
    struct buffer index_entries; /* of `queue`; see struct batch */
    bool needs_write;            /* a batch must be written, even an empty one */
    bool should_reopen;
    size_t accounted_bytes; /* its part of sinks.queued_bytes */

    /* A writer thread owns `job`, `output` and `batch` while is_writing is set. */
    bool is_writing;
    struct write_job job;
    struct output output;
    struct batch batch;

    unsigned last_progress_counter;
    int stalled_ticks;

    uint64_t dropped_count, reported_dropped_count; /* since the loss began */
    bool is_failing;
    int recovery_ticks;
};

static struct {
    struct sink *first;
    const struct sink_observer *observer;
    size_t queued_bytes; /* excludes stalled sinks */
    ev_timer tick_timer;
} sinks;

static bool is_stalled(const struct sink *sink)
{
    return sink->stalled_ticks >= STALL_TICKS;
}

static void update_queued_bytes(struct sink *sink)
{
    sinks.queued_bytes -= sink->accounted_bytes;
    sink->accounted_bytes = is_stalled(sink) ? 0 : sink->queue.length + sink->batch.bytes.length;
    sinks.queued_bytes += sink->accounted_bytes;
}

PRINTF_LIKE(2) static void report_loss(struct sink *sink, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    sinks.observer->on_lines_dropped(sink->dropped_count - sink->reported_dropped_count, text);
    sink->reported_dropped_count = sink->dropped_count;
}

static void report_dropped_count(struct sink *sink)
{
    if (sink->dropped_count > sink->reported_dropped_count)
        sinks.observer->on_lines_dropped(sink->dropped_count - sink->reported_dropped_count, nullptr);
    sink->reported_dropped_count = sink->dropped_count;
}

/* Returns the number of input lines that format_lines converted into `bytes`. */
static size_t count_formatted_lines(const struct sink *sink, const char *bytes, size_t size)
{
    if (sink->output.type != OUTPUT_JOURNAL)
        return count_lines(bytes, size);
    size_t count = 0;
    for (size_t offset = 0; offset < size; offset += get_journal_entry_size(bytes + offset))
        count++;
    return count;
}

static void record_dropped_lines(struct sink *sink, size_t line_count, const char *reason)
{
    bool is_first_loss = sink->dropped_count == 0 && line_count > 0;
    sink->dropped_count += line_count;
    sink->is_failing = true;
    sink->recovery_ticks = 0;
    if (is_first_loss)
        report_loss(sink, "dropping log lines for %s: %s", sink->output.path, reason);
    if (!ev_is_active(&sinks.tick_timer))
        ev_timer_again(EV_DEFAULT, &sinks.tick_timer);
}

static void start_batch(struct sink *sink, bool should_close)
{
    sink->batch =
        (struct batch){ sink->queue, sink->options, sink->should_reopen, should_close, sink->index_entries };
    sink->queue = sink->index_entries = (struct buffer){};
    sink->needs_write = sink->should_reopen = false;
    sink->is_writing = true;
    sink->job.expects_next_job = sink->batch.bytes.length >= LARGE_INPUT_BYTES;
    if (!ev_is_active(&sinks.tick_timer))
        ev_timer_again(EV_DEFAULT, &sinks.tick_timer);
    writer_pool_submit(&sink->job);
}

/* Frees the sink once it has no references and no pending work. */
void sink_flush(struct sink *sink)
{
    if (sink->is_writing)
        return;
    if (sink->needs_write) {
        start_batch(sink, false);
    } else if (sink->reference_count == 0 && sink->output.type == OUTPUT_FILE && sink->output.fd >= 0) {
        start_batch(sink, true);
    } else if (sink->reference_count == 0) {
        report_dropped_count(sink);
        LIST_UNLINK(sinks.first, sink);
        free(sink->output.path);
        free(sink);
    }
}

static void run_batch(struct write_job *job)
{
    struct sink *sink = CONTAINER_OF(job, struct sink, job);
    output_write_batch(&sink->output, &sink->batch);
}

static void on_batch_done(struct write_job *job)
{
    struct sink *sink = CONTAINER_OF(job, struct sink, job);
    struct batch *batch = &sink->batch;
    const char *unwritten = buffer_get_text(&batch->bytes) + batch->written_size;
    if (batch->error_number && sink->output.type == OUTPUT_STORE)
        report_loss(sink, "cannot write %s: %s", sink->output.path, strerror(batch->error_number));
    else if (batch->error_number)
        record_dropped_lines(
            sink, count_formatted_lines(sink, unwritten, batch->bytes.length - batch->written_size),
            strerror(batch->error_number));
    else if (batch->written_size > 0)
        sink->is_failing = false;
    if (batch->needs_compression)
        compression_queue_add(sink->output.path);
    buffer_free(&batch->bytes);
    buffer_free(&batch->index_entries);
    sink->is_writing = false;
    sink->stalled_ticks = 0;
    update_queued_bytes(sink);
    sink_flush(sink);
    sinks.observer->on_writable();
}

/* Returns whether the sink needs another tick. */
static bool advance_tick(struct sink *sink)
{
    unsigned progress_counter = sink->output.progress_counter;
    bool has_no_progress = sink->is_writing && progress_counter == sink->last_progress_counter;
    sink->stalled_ticks = has_no_progress ? MIN(sink->stalled_ticks + 1, STALL_TICKS) : 0;
    sink->last_progress_counter = progress_counter;
    update_queued_bytes(sink);

    report_dropped_count(sink);
    bool is_recovering = sink->dropped_count > 0 && !sink->is_failing;
    if (is_recovering && ++sink->recovery_ticks >= RECOVERY_TICKS) {
        report_loss(sink, "logging to %s again; %" PRIu64 " lines were dropped", sink->output.path,
                    sink->dropped_count);
        sink->dropped_count = sink->reported_dropped_count = 0;
    }
    return sink->is_writing || is_recovering;
}

static void on_tick(struct ev_loop *loop, ev_timer *timer, int)
{
    bool needs_tick = false;
    FOR_EACH (sink, sinks.first)
        needs_tick |= advance_tick(sink);
    if (needs_tick)
        ev_timer_again(loop, timer);
    else
        ev_timer_stop(loop, timer);
    if (sinks.queued_bytes == 0)
        malloc_trim(0);
    sinks.observer->on_writable();
}

static void on_compression_failed(const char *text)
{
    sinks.observer->on_lines_dropped(0, text);
}

void sinks_init(const struct sink_observer *observer)
{
    sinks.observer = observer;
    ev_timer_init(&sinks.tick_timer, on_tick, 0, TICK_MS / 1000.0);
    writer_pool_init();
    compression_queue_init(on_compression_failed);
}

static struct sink *get_or_create_sink(enum output_type type, const char *path, int fd)
{
    FOR_EACH (sink, sinks.first)
        if (sink->output.type == type && strcmp(sink->output.path, path) == 0)
            return sink;
    struct sink *sink = malloc(sizeof *sink);
    char *path_copy = strdup(path);
    if (!sink || !path_copy) {
        free(sink);
        free(path_copy);
        return nullptr;
    }
    *sink = (struct sink){
        .next = sinks.first,
        .job = { .run = run_batch, .on_done = on_batch_done },
        .output = { type, path_copy, fd },
    };
    sinks.first = sink;
    return sink;
}

static struct sink *get_console_sink(int fd, struct line_style *style)
{
    struct stat fd_status = {}, stdout_status = {};
    fstat(fd, &fd_status);
    fstat(STDOUT_FILENO, &stdout_status);
    char identity[64];
    snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)fd_status.st_dev, (uintmax_t)fd_status.st_ino);
    const char *journal = getenv("JOURNAL_STREAM");
    if (journal && strcmp(journal, identity) == 0) {
        style->layout = LOG_LAYOUT_JOURNAL;
        return get_or_create_sink(OUTPUT_JOURNAL, SYSTEMD_JOURNAL_SOCKET, -1);
    }
    style->has_prefix = true;
    style->is_terminal = isatty(fd);
    /* If `fd` is the same file as stdout, it shares that sink: two writer threads would interleave their
     * lines. */
    if (fd_status.st_dev == stdout_status.st_dev && fd_status.st_ino == stdout_status.st_ino)
        return get_or_create_sink(OUTPUT_CONSOLE, "stdout", STDOUT_FILENO);
    return get_or_create_sink(OUTPUT_CONSOLE, "stderr", STDERR_FILENO);
}

struct sink *sink_acquire(const char *path, struct output_options options, struct line_style *style)
{
    struct sink *sink = strcmp(path, CONSOLE_OUT) == 0     ? get_console_sink(STDOUT_FILENO, style)
                        : strcmp(path, CONSOLE_ERROR) == 0 ? get_console_sink(STDERR_FILENO, style)
                                                           : get_or_create_sink(OUTPUT_FILE, path, -1);
    if (!sink)
        return nullptr;
    sink->options = options;
    /* An empty batch creates the file at once, so that `logs -f` and log shippers find it. */
    sink->needs_write |= sink->reference_count++ == 0 && sink->output.type == OUTPUT_FILE;
    sink_flush(sink);
    return sink;
}

void sink_release(struct sink *sink)
{
    sink->reference_count--;
    sink_flush(sink);
}

static bool is_only_busy_sink(const struct sink *sink)
{
    return sinks.queued_bytes - sink->accounted_bytes < LARGE_INPUT_BYTES;
}

bool sink_is_over_memory_limit(const struct sink *sink)
{
    return sinks.queued_bytes >= MAX_TOTAL_QUEUED_BYTES && !is_only_busy_sink(sink);
}

/* The shared limit does not apply to an idle sink, or slow sinks could starve it. */
bool sink_is_queue_full(const struct sink *sink)
{
    return !is_stalled(sink) &&
           (sink->queue.length >= MAX_QUEUE_BYTES || (sink->is_writing && sink_is_over_memory_limit(sink)));
}

/* Records `epoch_ms` as the time of the queued bytes that have no entry yet. */
static void add_index_entry(struct sink *sink, int64_t epoch_ms)
{
    struct buffer *entries = &sink->index_entries;
    struct log_index_entry entry = { (int64_t)sink->queue.length, epoch_ms },
                           *last = entries->length ? (void *)(entries->data + entries->length - sizeof entry)
                                                   : nullptr;
    if (last && (last->time_ms == epoch_ms || entries->length >= MAX_INDEX_ENTRY_BYTES))
        last->end_offset = entry.end_offset;
    else
        buffer_append(entries, &entry, sizeof entry);
}

void sink_append_lines(struct sink *sink, const struct line_style *style, int64_t epoch_ms, const char *lines,
                       size_t size)
{
    size_t previous_length = sink->queue.length;
    if (is_stalled(sink) && previous_length >= MAX_QUEUE_BYTES) {
        record_dropped_lines(sink, count_lines(lines, size), "writes to it have stalled");
        return;
    }
    /* Under sustained load, growing the queue incrementally would copy it repeatedly and fragment the
     * heap. */
    if (size >= LARGE_INPUT_BYTES && is_only_busy_sink(sink) && sink->queue.capacity < LARGE_QUEUE_CAPACITY)
        buffer_reserve(&sink->queue, LARGE_QUEUE_CAPACITY - previous_length);
    format_lines(style, epoch_ms, lines, size, &sink->queue);
    if (sink->queue.has_failed) {
        sink->queue.has_failed = false;
        sink->queue.length = previous_length;
        record_dropped_lines(sink, count_lines(lines, size), "out of memory");
    } else if (sink->output.type == OUTPUT_FILE) {
        add_index_entry(sink, epoch_ms);
    }
    sink->needs_write = true;
    update_queued_bytes(sink);
}

static void store_text(struct sink *sink, const char *text)
{
    buffer_puts(&sink->queue, text);
    sink->needs_write = !sink->queue.has_failed;
    if (!sink->needs_write)
        buffer_free(&sink->queue);
    update_queued_bytes(sink);
    sink_flush(sink);
}

void sinks_replace_file(const char *path, const char *text, bool is_private)
{
    struct sink *sink = get_or_create_sink(OUTPUT_STORE, path, -1);
    if (!sink)
        return;
    buffer_free(&sink->queue);
    sink->options = (struct output_options){ .is_private = is_private };
    store_text(sink, text);
}

void sinks_append_to_file(const char *path, const char *text)
{
    struct sink *sink = get_or_create_sink(OUTPUT_STORE, path, -1);
    if (!sink)
        return;
    /* A replacement that is still queued gets the text instead. */
    sink->options.should_append |= !sink->needs_write;
    store_text(sink, text);
}

void sinks_reopen(void)
{
    FOR_EACH (sink, sinks.first) {
        if (sink->reference_count > 0 && sink->output.type == OUTPUT_FILE) {
            sink->needs_write = sink->should_reopen = true;
            sink_flush(sink);
        }
    }
}

bool sinks_are_flushed(void)
{
    FOR_EACH (sink, sinks.first)
        if (sink->is_writing && !is_stalled(sink))
            return false;
    return true;
}

void sinks_report_final_losses(void)
{
    FOR_EACH (sink, sinks.first) {
        sink->dropped_count += count_formatted_lines(sink, sink->queue.data, sink->queue.length);
        report_dropped_count(sink);
    }
}
