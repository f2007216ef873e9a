#include "supervisor/logger/log_source.h"

#include <ev.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>

#include "supervisor/logger/sink.h"

constexpr int READ_SIZE = 128 << 10;
constexpr int LOW_MEMORY_READ_SIZE = 4 << 10;
constexpr int BUSY_PIPE_SIZE = 256 << 10;
constexpr int MAX_LINES_PER_SLICE = 2048; /* bounds the bytes that prefixes of short lines add to a queue */
constexpr int TAIL_SIZE = 4096;

struct stream {
    struct stream *next; /* in sources.paused_streams */
    struct log_source *source;
    ev_io reader;
    ev_timer close_timer;
    struct route {
        struct sink *sink;
        struct line_style style;
    } routes[MAX_ROUTES];
    size_t route_count;
    struct buffer pending_input; /* read, but not yet sent to the sinks */
    size_t read_limit;           /* the bytes that may still be read; SIZE_MAX for no limit */
    bool has_backlog;            /* pending_input may contain complete lines */
    bool is_verbatim, is_pipe_enlarged, is_at_eof;
};

struct log_source {
    struct log_source *next;
    int64_t id;
    char *app, *date_format;
    struct stream streams[STREAM_COUNT];
    struct buffer tail;
    bool is_closed;
};

static struct {
    struct log_source *first;
    struct stream *paused_streams; /* waiting for a full sink, oldest first */
    const struct log_source_observer *observer;
    bool is_stopping_for_upgrade;
    char scratch[READ_SIZE];
} sources;

static struct log_source *find_source(int64_t id)
{
    FOR_EACH (source, sources.first)
        if (source->id == id)
            return source;
    return nullptr;
}

static bool matches_any_sink(const struct stream *stream, bool (*predicate)(const struct sink *sink))
{
    for (size_t i = 0; i < stream->route_count; i++)
        if (predicate(stream->routes[i].sink))
            return true;
    return false;
}

static void send_lines(struct stream *stream, const char *lines, size_t size)
{
    int64_t epoch_ms = clock_get_usec(CLOCK_REALTIME) / 1000;
    for (size_t i = 0; i < stream->route_count; i++)
        sink_append_lines(stream->routes[i].sink, &stream->routes[i].style, epoch_ms, lines, size);
}

static void flush_sinks(struct stream *stream)
{
    for (size_t i = 0; i < stream->route_count; i++)
        sink_flush(stream->routes[i].sink);
}

/* Sends the first complete lines of `bytes` to the sinks, and returns their size in bytes. */
static size_t send_slice(struct stream *stream, const char *bytes, size_t size)
{
    const char *last = memrchr(bytes, '\n', size), *end = bytes;
    if (last && stream->is_verbatim)
        end = last + 1;
    for (int lines = 0; last && end <= last && lines < MAX_LINES_PER_SLICE; lines++)
        end = (char *)rawmemchr(end, '\n') + 1;
    if (last)
        send_lines(stream, bytes, (size_t)(end - bytes));
    stream->has_backlog = last && end <= last;
    return (size_t)(end - bytes);
}

static void send_pending_line(struct stream *stream)
{
    buffer_puts(&stream->pending_input, "\n");
    if (stream->pending_input.data)
        /* terminates the line even if the append failed */
        stream->pending_input.data[stream->pending_input.length - 1] = '\n';
    send_lines(stream, buffer_get_text(&stream->pending_input), stream->pending_input.length);
    buffer_free(&stream->pending_input);
}

static void send_backlog(struct stream *stream)
{
    buffer_consume(&stream->pending_input,
                   send_slice(stream, buffer_get_text(&stream->pending_input), stream->pending_input.length));
    if (stream->pending_input.length == 0)
        buffer_free(&stream->pending_input);
}

static void process_input(struct stream *stream, const char *bytes, size_t size)
{
    if (stream->pending_input.length > 0) {
        size_t capacity = MAX_LOG_LINE_BYTES - MIN(stream->pending_input.length, MAX_LOG_LINE_BYTES);
        const char *newline = memchr(bytes, '\n', MIN(size, capacity + 1));
        size_t part_size = newline ? (size_t)(newline - bytes) : MIN(size, capacity);
        buffer_append(&stream->pending_input, bytes, part_size);
        if (part_size == size)
            return;
        send_pending_line(stream);
        bytes += part_size + (newline != nullptr);
        size -= part_size + (newline != nullptr);
    }
    size_t sent_size = send_slice(stream, bytes, size);
    buffer_append(&stream->pending_input, bytes + sent_size, size - sent_size);
}

static void append_to_tail(struct buffer *tail, const char *bytes, size_t size)
{
    size_t kept_size = MIN(size, TAIL_SIZE);
    buffer_consume(tail, MAX(tail->length + kept_size, TAIL_SIZE) - TAIL_SIZE);
    buffer_append(tail, bytes + size - kept_size, kept_size);
    for (char *nul; tail->data && (nul = memchr(tail->data, '\0', tail->length));)
        *nul = ' ';
}

/* Reads into sources.scratch, and returns the byte count. */
static size_t read_pipe(struct stream *stream)
{
    size_t requested_size =
        matches_any_sink(stream, sink_is_over_memory_limit) ? LOW_MEMORY_READ_SIZE : READ_SIZE;
    ssize_t size = read(stream->reader.fd, sources.scratch, MIN(requested_size, stream->read_limit));
    if (size <= 0) {
        if (size == 0 || (errno != EAGAIN && errno != EINTR) || stream->read_limit != SIZE_MAX)
            stream->read_limit = 0;
        return 0;
    }
    if (stream->read_limit != SIZE_MAX)
        stream->read_limit -= (size_t)size;
    /* All pipes of a user share one memory quota, so only a busy pipe is enlarged. */
    if (size >= READ_SIZE / 4 && !stream->is_pipe_enlarged) {
        fcntl(stream->reader.fd, F_SETPIPE_SZ, BUSY_PIPE_SIZE);
        stream->is_pipe_enlarged = true;
    }
    if (stream == &stream->source->streams[STREAM_ERROR])
        append_to_tail(&stream->source->tail, sources.scratch, (size_t)size);
    return (size_t)size;
}

static size_t get_unread_size(const struct stream *stream)
{
    int size = 0;
    if (!stream->is_at_eof)
        ioctl(stream->reader.fd, FIONREAD, &size);
    return (size_t)size;
}

static void free_if_finished(struct log_source *source)
{
    if (!source->is_closed || !source->streams[STREAM_OUT].is_at_eof ||
        !source->streams[STREAM_ERROR].is_at_eof || sources.is_stopping_for_upgrade)
        return;
    for (int i = 0; i < STREAM_COUNT; i++)
        for (size_t j = 0; j < source->streams[i].route_count; j++)
            sink_release(source->streams[i].routes[j].sink);
    sources.observer->on_eof(source->id);
    LIST_UNLINK(sources.first, source);
    buffer_free(&source->tail);
    free(source->app);
    free(source->date_format);
    free(source);
}

static void on_close_timer(struct ev_loop *, ev_timer *close_timer, int)
{
    struct stream *stream = CONTAINER_OF(close_timer, struct stream, close_timer);
    close(stream->reader.fd);
    stream->is_at_eof = true;
    free_if_finished(stream->source);
}

static void end_stream(struct stream *stream)
{
    if (stream->pending_input.length > 0 && sources.is_stopping_for_upgrade)
        sources.observer->on_partial_line(stream->source->id, (int)(stream - stream->source->streams),
                                          &stream->pending_input);
    else if (stream->pending_input.length > 0)
        send_pending_line(stream);
    buffer_free(&stream->pending_input);
    flush_sinks(stream);
    ev_io_stop(EV_DEFAULT, &stream->reader);
    /* The primary's duplicate keeps the pipe in the epoll set. libev removes it in the next iteration if
     * the descriptor is still open, and otherwise rebuilds the whole set, so the close is deferred. */
    ev_timer_init(&stream->close_timer, on_close_timer, 0, 0);
    ev_timer_start(EV_DEFAULT, &stream->close_timer);
}

static void pause_stream(struct stream *stream)
{
    if (!ev_is_active(&stream->reader))
        return;
    ev_io_stop(EV_DEFAULT, &stream->reader);
    stream->next = nullptr;
    LIST_ADD_LAST(sources.paused_streams, stream);
}

/* Processes one slice or one read of a stream that is not paused. */
static void advance_stream(struct stream *stream)
{
    if (matches_any_sink(stream, sink_is_queue_full)) {
        pause_stream(stream);
        return;
    }
    if (stream->has_backlog)
        send_backlog(stream);
    else if (stream->read_limit > 0)
        process_input(stream, sources.scratch, read_pipe(stream));
    if (!stream->has_backlog && stream->read_limit == 0) {
        end_stream(stream);
        return;
    }
    flush_sinks(stream);
    if (stream->has_backlog)
        ev_feed_event(EV_DEFAULT, &stream->reader, EV_READ);
}

static void on_readable(struct ev_loop *, ev_io *reader, int)
{
    advance_stream(CONTAINER_OF(reader, struct stream, reader));
}

/* Schedules work for which the pipe will not become readable. A paused stream advances when it is resumed. */
static void schedule_advance(struct stream *stream)
{
    if (ev_is_active(&stream->reader))
        ev_feed_event(EV_DEFAULT, &stream->reader, EV_READ);
}

void log_sources_resume_reading(void)
{
    struct stream *stream = sources.paused_streams;
    sources.paused_streams = nullptr;
    for (struct stream *next; stream; stream = next) {
        next = stream->next;
        ev_io_start(EV_DEFAULT, &stream->reader);
        advance_stream(stream);
    }
}

void log_sources_init(const struct log_source_observer *observer)
{
    sources.observer = observer;
}

static void add_route(struct stream *stream, const char *path, const json_t *request)
{
    struct log_source *source = stream->source;
    struct route route = { .style = {
                               .layout = json_get_bool(request, "json") ? LOG_LAYOUT_JSON : LOG_LAYOUT_TEXT,
                               .app = source->app,
                               .slot = (int)json_get_integer(request, "slot"),
                               .process_id = (int)json_get_integer(request, "process_id"),
                               .is_error = stream == &source->streams[STREAM_ERROR],
                               .date_format = source->date_format,
                           } };
    struct output_options options = {
        .max_size = json_get_integer(request, "max_size"),
        .keep_count = (int)json_get_integer(request, "keep"),
        .rotates_daily = json_get_bool(request, "daily"),
        .should_compress = json_get_bool(request, "compress"),
    };
    route.sink = sink_acquire(path, options, &route.style);
    for (size_t i = 0; route.sink && i < stream->route_count; i++) {
        if (stream->routes[i].sink == route.sink) {
            sink_release(route.sink);
            return;
        }
    }
    if (route.sink) {
        stream->routes[stream->route_count++] = route;
        stream->is_verbatim &= line_style_is_verbatim(&route.style);
    }
}

bool log_source_open(const json_t *request, const int pipes[STREAM_COUNT])
{
    const char *app = json_get_string(request, "app"), *date_format = json_get_string(request, "date");
    struct log_source *source = malloc(sizeof *source);
    if (!source)
        return false;
    *source = (struct log_source){
        .next = sources.first,
        .id = json_get_integer(request, "id"),
        .app = app ? strdup(app) : nullptr,
        .date_format = date_format ? strdup(date_format) : nullptr,
    };
    sources.first = source;
    if (app && !source->app)
        return false;
    for (int i = 0; i < STREAM_COUNT; i++) {
        struct stream *stream = &source->streams[i];
        *stream = (struct stream){ .source = source, .read_limit = SIZE_MAX, .is_verbatim = true };
        const json_t *paths = json_array_get(json_object_get(request, "paths"), (size_t)i);
        for (size_t j = 0; j < MIN(json_array_size(paths), MAX_ROUTES); j++) {
            AUTO_BUFFER struct buffer path = {};
            if (json_to_bytes(json_array_get(paths, j), &path))
                add_route(stream, buffer_get_text(&path), request);
        }
        ev_io_init(&stream->reader, on_readable, pipes[i], EV_READ);
        /* A worker's final output must precede the primary's message about its exit. */
        ev_set_priority(&stream->reader, source->id == PRIMARY_LOG_SOURCE_ID ? EV_MINPRI : 0);
        ev_io_start(EV_DEFAULT, &stream->reader);
    }
    return true;
}

void log_source_restore_partial_line(int64_t id, int stream, int fd)
{
    struct log_source *source = find_source(id);
    struct error err;
    if (source && stream >= 0 && stream < STREAM_COUNT)
        buffer_read_fd(&source->streams[stream].pending_input, fd, 2 * MAX_LOG_LINE_BYTES, &err);
}

const char *log_source_get_tail(int64_t id)
{
    struct log_source *source = find_source(id);
    if (!source)
        return "";
    /* The response cannot wait for a full sink, so the pipe's contents are added to the backlog. */
    struct stream *stream = &source->streams[STREAM_ERROR];
    for (size_t unread = get_unread_size(stream), size; unread > 0 && (size = read_pipe(stream));) {
        buffer_append(&stream->pending_input, sources.scratch, size);
        stream->has_backlog = true;
        unread -= MIN(size, unread);
    }
    schedule_advance(stream);
    const char *tail = buffer_get_text(&source->tail), *newline = strchr(tail, '\n');
    return source->tail.length == TAIL_SIZE && newline && newline[1] ? newline + 1 : tail;
}

void log_source_close(int64_t id)
{
    struct log_source *source = find_source(id);
    if (source) {
        source->is_closed = true;
        free_if_finished(source);
    }
}

void log_sources_write_primary_line(const char *line)
{
    struct log_source *source = find_source(PRIMARY_LOG_SOURCE_ID);
    if (source) {
        send_lines(&source->streams[STREAM_ERROR], line, strlen(line));
        flush_sinks(&source->streams[STREAM_ERROR]);
    }
}

void log_sources_drain_all(void)
{
    FOR_EACH (source, sources.first) {
        for (struct stream *stream = source->streams; stream < source->streams + STREAM_COUNT; stream++) {
            stream->read_limit = sources.is_stopping_for_upgrade ? 0 : get_unread_size(stream);
            schedule_advance(stream);
        }
    }
}

void log_sources_stop_for_upgrade(void)
{
    sources.is_stopping_for_upgrade = true;
    log_sources_drain_all();
}

bool log_sources_are_at_eof(void)
{
    FOR_EACH (source, sources.first)
        if (!source->streams[STREAM_OUT].is_at_eof || !source->streams[STREAM_ERROR].is_at_eof)
            return false;
    return true;
}
