#include "worker/src/net/connection.h"

#include <stdio.h>
#include <string.h>

#include "common/address.h"
#include "worker/common/block_watcher.h"
#include "worker/src/core/loop_monitor.h"
#include "worker/src/net/drain_observer.h"
#include "worker/src/net/timeouts.h"

constexpr msec_t LINGER_MS = 2000;
/* The least time that a migrated connection stays open, so that a request in transit is read. */
constexpr msec_t MIN_KEEP_ALIVE_MS = 500;
constexpr size_t MAX_SPARE_CAPACITY = 4 * HIGH_WATER_MARK;

static LIST_HEAD(, drover_connection) connections;
static TAILQ_HEAD(, drover_connection) scheduled_connections = TAILQ_HEAD_INITIALIZER(scheduled_connections);
static size_t scheduled_count, allocated_count;
static char read_buffer[HIGH_WATER_MARK];
static struct buffer spare_output;
static bool should_start_block_watcher;

static void process_connection(struct drover_connection *connection, const char *bytes, size_t size);

static const struct protocol *get_protocol(const struct drover_connection *connection)
{
    return connection->listener->server->protocol;
}

static uv_stream_t *get_stream(struct drover_connection *connection)
{
    return (uv_stream_t *)&connection->tcp;
}

/* ---- Scheduling */

void connection_schedule(struct drover_connection *connection)
{
    if (connection->is_scheduled || connection->is_destroyed)
        return;
    connection->is_scheduled = true;
    scheduled_count++;
    TAILQ_INSERT_TAIL(&scheduled_connections, connection, scheduled_entry);
}

static void unschedule_connection(struct drover_connection *connection)
{
    if (!connection->is_scheduled)
        return;
    connection->is_scheduled = false;
    scheduled_count--;
    TAILQ_REMOVE(&scheduled_connections, connection, scheduled_entry);
}

static void stop_idle(uv_idle_t *idle)
{
    uv_idle_stop(idle);
}

/* A connection that is scheduled again waits for the next iteration, so a fast stream cannot starve the
 * others. */
void connections_process_scheduled(void)
{
    static uv_idle_t idle;
    for (size_t count = scheduled_count; count > 0 && scheduled_count > 0; count--)
        process_connection(TAILQ_FIRST(&scheduled_connections), nullptr, 0);
    if (scheduled_count > 0)
        loop_start_idle(&idle, stop_idle);
}

/* ---- Output */

bool connection_is_writable(const struct drover_connection *connection)
{
    return !connection->is_closing && !connection->pending_write && !connection->is_write_quota_used &&
           connection->output.length < HIGH_WATER_MARK;
}

/* Sends the buffered output and then `bytes`, without copying. Returns how many of `bytes` were sent. */
static size_t send_without_copy(struct drover_connection *connection, const void *bytes, size_t size)
{
    struct buffer *output = &connection->output;
    struct iovec parts[] = { { output->data, output->length }, { (void *)bytes, size } };
    ssize_t sent = sendmsg(connection->fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = countof(parts) },
                           MSG_DONTWAIT | MSG_NOSIGNAL);
    /* connection_flush will get the same error, and handles it. */
    size_t total = MAX(sent, 0), sent_from_output = MIN(total, output->length);
    buffer_consume(output, sent_from_output);
    connection->is_write_quota_used = true;
    return total - sent_from_output;
}

void connection_write(struct drover_connection *connection, const void *bytes, size_t size)
{
    if (connection->is_closing)
        return;
    if (!connection->output.data && !connection->output.has_failed) {
        connection->output = spare_output;
        spare_output = (struct buffer){};
    }
    bool is_large = size >= HIGH_WATER_MARK && !connection->pending_write && !connection->output.has_failed;
    size_t sent = is_large ? send_without_copy(connection, bytes, size) : 0;
    if (sent < size)
        buffer_append(&connection->output, (const char *)bytes + sent, size - sent);
    if (!connection->is_processing)
        connection_schedule(connection);
}

bool connection_begin_direct_write(struct drover_connection *connection, bool should_coalesce)
{
    struct buffer *output = &connection->output;
    if (connection->is_closing || connection->pending_write || output->has_failed)
        return false;
    connection->is_write_quota_used = true;
    int flags = MSG_DONTWAIT | MSG_NOSIGNAL | (should_coalesce ? MSG_MORE : 0);
    ssize_t sent = output->length > 0 ? send(connection->fd, output->data, output->length, flags) : 0;
    buffer_consume(output, MAX(sent, 0));
    return output->length == 0;
}

static void on_written(uv_write_t *request, int status)
{
    struct drover_connection *connection = CONTAINER_OF(request->handle, struct drover_connection, tcp);
    buffer_free(&connection->pending_write->bytes);
    free(connection->pending_write);
    connection->pending_write = nullptr;
    if (status < 0)
        connection_destroy(connection);
    connection_schedule(connection);
}

static bool start_pending_write(struct drover_connection *connection, size_t sent)
{
    struct pending_write *pending_write = malloc(sizeof *pending_write);
    uv_buf_t remainder = { .base = connection->output.data + sent, .len = connection->output.length - sent };
    if (!pending_write ||
        uv_write(&pending_write->request, get_stream(connection), &remainder, 1, on_written) < 0) {
        free(pending_write);
        return false;
    }
    pending_write->bytes = connection->output;
    connection->output = (struct buffer){};
    connection->pending_write = pending_write;
    connection_set_write_deadline(connection);
    return true;
}

static void release_output_buffer(struct buffer *output)
{
    if (spare_output.data || output->capacity > MAX_SPARE_CAPACITY)
        buffer_free(output);
    else
        spare_output = (struct buffer){ .data = output->data, .capacity = output->capacity };
    *output = (struct buffer){};
}

void connection_flush(struct drover_connection *connection)
{
    struct buffer *output = &connection->output;
    if (output->has_failed)
        connection_destroy(connection);
    if (connection->is_processing || connection->pending_write || connection->is_destroyed)
        return;
    connection->is_write_quota_used = false;
    ssize_t sent =
        output->length ? send(connection->fd, output->data, output->length, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
    if (sent == (ssize_t)output->length)
        release_output_buffer(output);
    else if ((sent < 0 && errno != EAGAIN) || !start_pending_write(connection, MAX(sent, 0)))
        connection_destroy(connection);
}

/* ---- Input */

static void on_allocate(uv_handle_t *handle, size_t, uv_buf_t *buffer)
{
    idle_table_acquire(CONTAINER_OF(handle, struct drover_connection, tcp)->fd);
    *buffer = (uv_buf_t){ .base = read_buffer, .len = sizeof read_buffer };
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *)
{
    struct drover_connection *connection = CONTAINER_OF(stream, struct drover_connection, tcp);
    loop_monitor_record_wakeup();
    connection->has_received_eof |= size == UV_EOF;
    if (size > 0 || size == UV_EOF)
        process_connection(connection, read_buffer, MAX(size, 0));
    else if (size < 0)
        connection_destroy(connection);
}

bool connection_read_now(struct drover_connection *connection)
{
    idle_table_acquire(connection->fd);
    ssize_t size = recv(connection->fd, read_buffer, sizeof read_buffer, MSG_DONTWAIT);
    if (size > 0)
        process_connection(connection, read_buffer, size);
    return size > 0;
}

static void deliver_input(struct drover_connection *connection, const char *bytes, size_t size)
{
    struct buffer *input = &connection->input;
    connection->has_received_data |= size > 0;
    connection->is_processing = true;
    if (input->length == 0) {
        size_t used = get_protocol(connection)->process_input(connection, bytes ? bytes : "", size);
        if (used < size)
            buffer_append(input, bytes + used, size - used);
    } else {
        buffer_append(input, bytes, size);
        buffer_consume(input,
                       get_protocol(connection)->process_input(connection, input->data, input->length));
    }
    connection->is_processing = false;
    if (input->has_failed)
        connection_destroy(connection);
    else if (input->data && (input->length == 0 || connection->is_closing))
        buffer_free(input);
}

static void finish_closing(struct drover_connection *connection)
{
    if (!connection->should_linger || connection->has_received_eof) {
        connection_destroy(connection);
    } else if (!connection->is_write_shut_down) {
        connection->is_write_shut_down = true;
        shutdown(connection->fd, SHUT_WR);
        connection_set_timeout(connection, LINGER_MS);
    }
}

void connections_enable_block_watcher(void)
{
    should_start_block_watcher = true;
}

static void publish_connection(struct drover_connection *connection)
{
    if (should_start_block_watcher && ipc_get_unsent_size() == 0) {
        should_start_block_watcher = false;
        AUTO_CLOSE int fd = block_watcher_start(runtime.loop);
        if (fd < 0 || !ipc_try_send(&(struct wire_header){ .type = WIRE_BLOCK_WATCHER, .fd_count = 1 }, fd))
            runtime_log("connections will not migrate while the loop is blocked: %s",
                        strerror(fd < 0 ? -fd : errno));
    }
    idle_table_publish(get_stream(connection), (int)connection->listener->key);
}

static void update_reading(struct drover_connection *connection)
{
    bool should_read = !connection->has_received_eof && connection->input.length < HIGH_WATER_MARK;
    if (should_read == connection->is_reading)
        return;
    connection->is_reading = should_read;
    if (should_read)
        uv_read_start(get_stream(connection), on_allocate, on_read);
    else
        uv_read_stop(get_stream(connection));
}

static void process_connection(struct drover_connection *connection, const char *bytes, size_t size)
{
    bool is_idle = false;
    unschedule_connection(connection);
    if (!connection->is_closing)
        deliver_input(connection, bytes, size);
    bool was_full = !connection_is_writable(connection);
    connection_flush(connection);
    if (was_full && connection_is_writable(connection))
        connection_schedule(connection);
    else if (connection->is_closing && !connection->pending_write && !connection->is_destroyed)
        finish_closing(connection);
    else
        is_idle = !connection->is_destroyed && connection_get_activity(connection) == ACTIVITY_IDLE;
    if (is_idle)
        drain_observer->on_connection_idle(connection);
    if (connection->is_destroyed)
        return;
    update_reading(connection);
    if (is_idle && connection->has_received_data && !connection->has_state)
        publish_connection(connection);
}

/* ---- Opening and closing */

void connection_resume(struct worker_listener *listener, int fd, msec_t idle_time)
{
    struct drover_connection *connection = malloc(sizeof *connection);
    if (!connection) {
        close(fd);
        return;
    }
    *connection = (struct drover_connection){
        .listener = listener, .fd = fd, .deadline = NEVER, .has_received_data = idle_time >= 0
    };
    uv_tcp_init(runtime.loop, &connection->tcp);
    loop_mark_internal_handle(&connection->tcp);
    LIST_INSERT_HEAD(&connections, connection, entry);
    allocated_count++;
    runtime.stats->connections++;
    runtime.stats->totals.accepted++;
    if (uv_tcp_open(&connection->tcp, fd) < 0) {
        close(fd);
        connection_destroy(connection);
        return;
    }
    /* The first request has usually arrived already. Serving it now saves an iteration, and if it blocks
     * the loop, later connections are still in the accept queue, from which the primary can reassign them. */
    if (connection_read_now(connection))
        return;
    process_connection(connection, nullptr, 0);
    if (idle_time > 0 && connection->deadline != NEVER)
        connection_set_timeout(connection,
                               MAX(connection->deadline - get_time_ms() - idle_time, MIN_KEEP_ALIVE_MS));
}

void connection_open(struct worker_listener *listener, int fd)
{
    connection_resume(listener, fd, -1);
}

void connection_close(struct drover_connection *connection, bool should_linger)
{
    if (connection->is_closing)
        return;
    connection->is_closing = true;
    connection->should_linger = should_linger;
    if (!connection->is_processing)
        connection_schedule(connection);
}

static void on_closed(uv_handle_t *handle)
{
    struct drover_connection *connection = CONTAINER_OF(handle, struct drover_connection, tcp);
    get_protocol(connection)->on_closed(connection);
    buffer_free(&connection->input);
    buffer_free(&connection->output);
    free(connection);
    if (--allocated_count == 0)
        drain_observer->on_connections_freed();
}

void connection_destroy(struct drover_connection *connection)
{
    if (connection->is_destroyed)
        return;
    unschedule_connection(connection);
    connection->is_destroyed = connection->is_closing = true;
    LIST_REMOVE(connection, entry);
    runtime.stats->connections--;
    idle_table_remove(connection->fd);
    uv_close((uv_handle_t *)&connection->tcp, on_closed);
    connection->fd = -1;
}

void connection_abort(struct drover_connection *connection)
{
    if (get_protocol(connection)->on_abort)
        get_protocol(connection)->on_abort(connection);
    connection_flush(connection);
    connection_destroy(connection);
}

/* ---- Queries */

enum activity connection_get_activity(const struct drover_connection *connection)
{
    if (connection->is_write_shut_down)
        return ACTIVITY_LONG_LIVED;
    enum activity activity = get_protocol(connection)->get_activity(connection);
    bool has_work = connection->is_closing || connection->pending_write || connection->output.length > 0 ||
                    connection->input.length > 0;
    return has_work && (activity == ACTIVITY_IDLE || connection->is_closing) ? ACTIVITY_BUSY : activity;
}

int drover_peer(const struct drover_connection *connection, char *text, size_t size)
{
    struct address peer = { .length = sizeof peer.local };
    if (getpeername(connection->fd, &peer.any, &peer.length) < 0)
        return -errno;
    bool is_local = peer.any.sa_family == AF_UNIX;
    return (size_t)snprintf(text, size, "%s", is_local ? "unix:" : address_format(&peer).text) < size
               ? 0
               : -ERANGE;
}

void connection_describe(const struct drover_connection *connection, struct buffer *text)
{
    struct address_text peer = { "a disconnected client" };
    drover_peer(connection, peer.text, sizeof peer.text);
    get_protocol(connection)->describe(connection, text);
    buffer_printf(text, " from %s%s", peer.text, connection->pending_write ? ", which is slow to read" : "");
}

struct drover_connection *connections_get_first(void)
{
    return LIST_FIRST(&connections);
}

bool connections_are_freed(void)
{
    return allocated_count == 0;
}
