#include "supervisor/tracer/drain.h"

#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>

#include "supervisor/tracer/close_injection.h"
#include "supervisor/tracer/idle_rule.h"
#include "supervisor/tracer/read_probe.h"

constexpr size_t MAX_SEARCHED_HEAD_SIZE = 4096;
constexpr msec_t READ_PROBE_DELAY_MS = 100;

static bool is_draining, is_successor_delayed, has_busy_connection, has_progress;
static msec_t drain_started_at, drain_timeout;
static unsigned shed_count;

void drain_begin(msec_t timeout, bool delays_successor)
{
    is_successor_delayed = delays_successor;
    is_draining = true;
    drain_started_at = tracer_get_time_ms();
    drain_timeout = timeout;
}

bool drain_has_begun(void)
{
    return is_draining;
}

void drain_shed_connections(unsigned count)
{
    shed_count = count;
}

static bool write_token(const struct traced_thread *thread, size_t offset, const char *token)
{
    return system_call_overwrite_data(thread->thread_id, &thread->call, thread->use->layout, offset, token,
                                      strlen(KEEP_ALIVE_TOKEN));
}

static int copy_call_socket(const struct traced_thread *thread)
{
    return connection_copy_socket(thread->connection, thread->pid,
                                  (int)thread->call.arguments[thread->use->fd_index]);
}

static bool inject_bytes(struct traced_connection *connection, int fd, const char *bytes, size_t size)
{
    if (!connection_verify_output(connection, fd) || !close_injection_send(fd, bytes, size))
        return false;
    connection->output_size += size;
    return true;
}

/* Whether the unread input of `fd` may include a pipelined request. */
static bool has_unread_request(const struct traced_connection *connection, int fd)
{
    int unread_size, peek_offset = -1;
    if (ioctl(fd, FIONREAD, &unread_size) < 0)
        return true;
    if (unread_size == 0)
        return false;
    /* MSG_PEEK would advance an offset that the program has set. */
    getsockopt(fd, SOL_SOCKET, SO_PEEK_OFF, &peek_offset, &(socklen_t){ sizeof peek_offset });
    AUTO_FREE char *bytes = peek_offset < 0 ? malloc((size_t)unread_size) : nullptr;
    return !bytes || recv(fd, bytes, (size_t)unread_size, MSG_PEEK | MSG_DONTWAIT) != unread_size ||
           http_observer_has_next_request(&connection->http, bytes, (size_t)unread_size);
}

static void inject_close_header(const struct traced_thread *thread)
{
    struct traced_connection *connection = thread->connection;
    if ((!is_draining && shed_count == 0) || connection->is_prefix_sent ||
        !http_observer_is_at_last_response(&connection->http))
        return;
    char output[MAX_SEARCHED_HEAD_SIZE];
    size_t size = system_call_copy_data(thread->thread_id, &thread->call, thread->use->layout, 0, output,
                                        sizeof output);
    struct close_prefix prefix = close_injection_build_prefix(output, size);
    if (prefix.size == 0)
        return;
    AUTO_CLOSE int fd = copy_call_socket(thread);
    connection->is_prefix_sent = fd >= 0 && !has_unread_request(connection, fd) &&
                                 inject_bytes(connection, fd, prefix.bytes, prefix.size);
    shed_count -= shed_count > 0 && connection->is_prefix_sent;
    size_t offset = connection->is_prefix_sent ? close_injection_find_keep_alive(output, size) : 0;
    if (offset > 0 && close_injection_is_head_fresh(output, size, time(nullptr)) &&
        write_token(thread, offset, PADDED_CLOSE_TOKEN)) {
        connection->token = (struct overwritten_token){ thread->thread_id, offset };
        memcpy(connection->token.original, output + offset, strlen(KEEP_ALIVE_TOKEN));
    }
}

static void inject_goaway(const struct traced_thread *thread)
{
    struct traced_connection *connection = thread->connection;
    if (!is_draining || connection->is_goaway_sent || !http2_observer_is_at_boundary(&connection->http2))
        return;
    AUTO_CLOSE int fd = copy_call_socket(thread);
    connection->is_goaway_sent =
        fd >= 0 && inject_bytes(connection, fd, HTTP2_GOAWAY_FRAME, sizeof HTTP2_GOAWAY_FRAME);
}

void drain_handle_write_entry(const struct traced_thread *thread)
{
    if (thread->connection->write_count > 1)
        return; /* The other write may be anywhere in a message. */
    inject_close_header(thread);
    inject_goaway(thread);
}

void drain_handle_write_exit(const struct traced_thread *thread, int64_t result)
{
    struct traced_connection *connection = thread->connection;
    /* A write that failed with EAGAIN or EINTR is repeated, and must not get a second prefix. */
    if (result > 0)
        connection->is_prefix_sent = false;
    if (connection->token.thread_id != thread->thread_id)
        return;
    if (result != -ESRCH)
        write_token(thread, connection->token.offset, connection->token.original);
    connection->token.thread_id = 0;
}

/* While a successor waits, a connection that no injection can close is ended between two of its requests. */
static bool is_due_to_end(const struct traced_connection *connection)
{
    return is_successor_delayed && tracer_get_time_ms() - drain_started_at >= IDLE_CONNECTION_TIMEOUT_MS &&
           connection->listener->lacks_http2;
}

static bool is_reply_complete(const struct traced_connection *connection)
{
    return http_observer_get_phase(&connection->http) == CONNECTION_OPAQUE_OUTPUT &&
           !http2_observer_has_frames(&connection->http2) &&
           exchange_pattern_is_reply_complete(&connection->pattern, connection->listener->has_text_protocol);
}

static enum connection_verdict evaluate_connection(const struct traced_connection *connection, int fd,
                                                   bool is_after_write)
{
    struct pollfd state = { fd, POLLRDHUP };
    int unread_size = 0;
    poll(&state, 1, 0);
    if (state.revents & POLLHUP)
        return VERDICT_IDLE; /* It was reset, or is closed in both directions. */
    ioctl(fd, FIONREAD, &unread_size);
    msec_t now = tracer_get_time_ms();
    struct connection_evidence evidence = {
        .phase = http_observer_get_phase(&connection->http),
        .silent_ms = now - connection->transferred_at,
        .has_queued_bytes = unread_size > 0 || connection->write_count > 0,
        .is_closed_by_peer = state.revents & POLLRDHUP,
        .is_request_incomplete = http_observer_is_request_incomplete(&connection->http),
        .has_blocked_reader = connection->read_count > 0,
        .has_waiting_goroutine = connection->is_reader_woken && connection->is_last_read_buffered,
        .has_read_since_output = connection->has_read_since_output,
        .is_reply_complete = is_reply_complete(connection),
        .is_listener_http = connection->listener->has_http,
        .is_listener_text = connection->listener->has_text_protocol,
        .delays_successor = is_successor_delayed,
    };
    struct tcp_connection tcp;
    if (sockdiag_inspect_socket(fd, &tcp))
        idle_rule_add_tcp_evidence(&evidence, &tcp, now - drain_started_at, drain_timeout);
    if (is_due_to_end(connection) && idle_rule_can_end_connection(&evidence, is_after_write)) {
        shutdown(fd, SHUT_RDWR); /* The kernel resets a later request, so the program never executes it. */
        return VERDICT_IDLE;
    }
    connection->listener->needs_probe |= idle_rule_depends_on_protocol(evidence);
    enum connection_verdict verdict = idle_rule_evaluate(&evidence);
    has_progress |= verdict == VERDICT_BUSY && !idle_rule_is_stalled(&evidence);
    return verdict;
}

void drain_handle_output(const struct traced_thread *thread)
{
    struct traced_connection *connection = thread->connection;
    if (!is_successor_delayed || !is_reply_complete(connection))
        return;
    connection->listener->needs_probe = true;
    AUTO_CLOSE int fd = is_due_to_end(connection) ? copy_call_socket(thread) : -1;
    if (fd >= 0)
        evaluate_connection(connection, fd, true);
}

static void check_connection(struct traced_connection *connection, pid_t pid, int fd)
{
    /* By then a scan has found the other connections, so that one probe covers them all. */
    if (!connection->is_read_probed && http_observer_get_phase(&connection->http) == CONNECTION_UNOBSERVED &&
        tracer_get_time_ms() - connection->transferred_at >= READ_PROBE_DELAY_MS) {
        connection->is_read_probed = true;
        read_probe_wake_readers(pid);
    }
    if (has_progress && !is_due_to_end(connection))
        return;
    AUTO_CLOSE int copy = connection_copy_socket(connection, pid, fd);
    has_progress |= copy < 0;
    has_busy_connection |= copy < 0 || evaluate_connection(connection, copy, false) == VERDICT_BUSY;
}

static void close_connection_if_idle(struct traced_connection *connection, pid_t pid, int fd)
{
    AUTO_CLOSE int copy = connection_copy_socket(connection, pid, fd);
    enum connection_verdict verdict = copy < 0 ? VERDICT_BUSY : evaluate_connection(connection, copy, false);
    has_busy_connection |= verdict == VERDICT_BUSY;
    if (verdict == VERDICT_IDLE_HTTP)
        shutdown(copy, SHUT_WR);
}

static int scan_connections(void (*visit)(struct traced_connection *, pid_t, int), struct error *err)
{
    has_busy_connection = has_progress = false;
    return connections_scan(visit, err) < 0 ? -err->code : !has_busy_connection;
}

int drain_check_idle(struct error *err)
{
    return scan_connections(check_connection, err);
}

bool drain_is_stalled(void)
{
    return is_draining && !has_progress;
}

int drain_close_idle_connections(struct error *err)
{
    return scan_connections(close_connection_if_idle, err);
}
