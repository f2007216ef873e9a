#include "worker/src/net/server.h"

#include <string.h>
#include <sys/epoll.h>

#include "worker/src/core/loop_monitor.h"
#include "worker/src/net/connection.h"
#include "worker/src/net/drain_observer.h"

constexpr int MAX_ACCEPTS_PER_ITERATION = 32;
constexpr msec_t RETRY_DELAY_MS = 50;
constexpr msec_t LOG_INTERVAL_MS = 60000;

static const uint64_t default_limits[LIMIT_COUNT] = {
    [DROVER_MAX_HEAD_BYTES] = 32 << 10, [DROVER_MAX_BODY_BYTES] = 1 << 20, [DROVER_HEAD_TIMEOUT_MS] = 10000,
    [DROVER_STALL_TIMEOUT_MS] = 60000,  [DROVER_IDLE_TIMEOUT_MS] = 75000,
};

/* uv_listen would set its own backlog on the primary's socket, and drop connections at EMFILE. */
struct acceptor {
    uv_poll_t poll;
    int fd;
    struct worker_listener *listener;
    bool is_shared; /* sibling workers accept from the same socket */
};

static struct drover_server *servers;
static struct worker_listener *listeners;

struct drover_server *server_new(const struct protocol *protocol, void *context)
{
    drover_loop();
    struct drover_server *server = malloc(sizeof *server);
    if (!server)
        return nullptr;
    *server = (struct drover_server){
        .next = servers, .id = servers ? servers->id + 1 : 1, .protocol = protocol, .context = context
    };
    memcpy(server->limits, default_limits, sizeof default_limits);
    return servers = server;
}

void drover_limit(struct drover_server *server, enum drover_limit limit, uint64_t value)
{
    /* The cap prevents an overflow when a timeout is added to the current time. */
    if ((unsigned)limit < LIMIT_COUNT)
        server->limits[limit] = MIN(value, INT64_MAX / 2);
}

void server_report_listen_failure(const char *reason)
{
    runtime_log("%s", reason);
    runtime.status = EXIT_FAILURE;
    drain_observer->on_listen_failed();
}

/* ---- Accepting */

static void on_acceptable(uv_poll_t *poll, int status, int events);

static void on_retry_timer(uv_timer_t *)
{
    FOR_EACH (listener, listeners) {
        if (listener->acceptor)
            uv_poll_start(&listener->acceptor->poll, UV_READABLE, on_acceptable);
        else if (listener->is_socket_dropped)
            ipc_send_header(WIRE_ATTACH_RETRY, listener->key);
        listener->is_socket_dropped = false;
    }
}

static void schedule_retry(int code)
{
    static uv_timer_t timer;
    static msec_t next_log_at;
    if (get_time_ms() >= next_log_at) {
        runtime_log("cannot accept a connection, with %llu open: %s",
                    (unsigned long long)runtime.stats->connections, strerror(code));
        next_log_at = get_time_ms() + LOG_INTERVAL_MS;
    }
    if (!uv_is_active((uv_handle_t *)&timer))
        loop_start_timer(&timer, on_retry_timer, RETRY_DELAY_MS, 0);
}

static void accept_connections(struct worker_listener *listener, int limit)
{
    for (int i = 0; i < limit && listener->acceptor; i++) {
        int fd = accept4(listener->acceptor->fd, nullptr, nullptr, SOCK_CLOEXEC);
        if (fd >= 0) {
            connection_open(listener, fd);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            schedule_retry(errno);
            uv_poll_stop(&listener->acceptor->poll);
            return;
        }
    }
}

/* Makes a connection wake only one idle worker, and moves this one to the end of the wait queue. libuv has no
 * EPOLLEXCLUSIVE, so this replaces its registration, which it next touches only to delete it. */
static void register_exclusively(const struct acceptor *acceptor)
{
    int epoll_fd = uv_backend_fd(runtime.loop);
    struct epoll_event event = { .events = EPOLLIN | EPOLLEXCLUSIVE, .data.fd = acceptor->fd };
    epoll_ctl(epoll_fd, EPOLL_CTL_DEL, acceptor->fd, nullptr);
    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, acceptor->fd, &event) < 0)
        schedule_retry(errno);
}

static void on_acceptable(uv_poll_t *poll, int status, int)
{
    const struct acceptor *acceptor = CONTAINER_OF(poll, struct acceptor, poll);
    loop_monitor_record_wakeup();
    if (status < 0) {
        schedule_retry(-status);
        return;
    }
    if (acceptor->is_shared)
        register_exclusively(acceptor);
    accept_connections(acceptor->listener, MAX_ACCEPTS_PER_ITERATION);
}

static void detach_socket(struct worker_listener *listener)
{
    listener->is_socket_dropped = false;
    /* A connection that woke only this worker would wait until the next one wakes a sibling. */
    if (listener->acceptor && listener->acceptor->is_shared)
        accept_connections(listener, 1);
    if (!listener->acceptor)
        return;
    uv_close((uv_handle_t *)&listener->acceptor->poll, loop_free_handle);
    close(listener->acceptor->fd);
    listener->acceptor = nullptr;
}

bool worker_listener_attach_socket(struct worker_listener *listener, int fd)
{
    struct acceptor *acceptor = malloc(sizeof *acceptor);
    if (!acceptor || uv_poll_init(runtime.loop, &acceptor->poll, fd) < 0) {
        free(acceptor);
        return false;
    }
    loop_mark_internal_handle(&acceptor->poll);
    acceptor->fd = fd;
    acceptor->listener = listener;
    acceptor->is_shared = false;
    listener->acceptor = acceptor;
    uv_poll_start(&acceptor->poll, UV_READABLE, on_acceptable);
    return true;
}

void servers_stop_accepting(void)
{
    FOR_EACH (listener, listeners) {
        if (listener->socket_file)
            unlink(listener->socket_file);
        /* Without a primary, closing the socket would reset the queued connections. */
        if (!ipc_is_connected())
            accept_connections(listener, LISTEN_BACKLOG);
        detach_socket(listener);
    }
}

struct worker_listener *server_add_listener(struct drover_server *server, uint32_t key)
{
    struct worker_listener *listener = malloc(sizeof *listener);
    if (!listener)
        return nullptr;
    *listener = (struct worker_listener){ .next = listeners, .server = server, .key = key };
    return listeners = listener;
}

/* ---- Messages from the primary */

/* Returns the listener that `message` names; nullptr once the worker is draining. */
static struct worker_listener *find_open_listener(const struct wire_message *message)
{
    FOR_EACH (listener, listeners)
        if (listener->key == message->header.object_id && runtime.stage == STAGE_SERVING)
            return listener;
    return nullptr;
}

void server_on_listener(const struct wire_message *message, struct passed_fds *)
{
    FOR_EACH (server, servers)
        if (server->id == message->header.value && !server_add_listener(server, message->header.object_id))
            server_report_listen_failure("cannot listen: out of memory");
}

void server_on_listen_failed(const struct wire_message *message, struct passed_fds *)
{
    struct error err;
    error_set(&err, EIO, "cannot listen: %.*s", (int)message->header.payload_size, message->payload);
    server_report_listen_failure(err.text);
}

void server_on_attach(const struct wire_message *message, struct passed_fds *passed)
{
    struct worker_listener *listener = find_open_listener(message);
    if (!listener)
        return;
    detach_socket(listener);
    if (passed->count > 0 && worker_listener_attach_socket(listener, passed->fds[0])) {
        take_fd(&passed->fds[0]);
        listener->acceptor->is_shared = message->header.value;
        return;
    }
    listener->is_socket_dropped = true;
    schedule_retry(passed->is_truncated ? EMFILE : ENOMEM);
}

void server_on_detach(const struct wire_message *message, struct passed_fds *)
{
    struct worker_listener *listener = find_open_listener(message);
    if (listener)
        detach_socket(listener);
}

void server_on_handoff(const struct wire_message *message, struct passed_fds *passed)
{
    struct worker_listener *listener = find_open_listener(message);
    uint32_t offered_count = message->header.fd_count,
             accepted_count = listener ? MIN(passed->count, offered_count) : 0;
    if (passed->is_truncated)
        schedule_retry(EMFILE);
    /* If this worker dies, the primary reassigns every unacknowledged connection. So a connection is read
     * only after its acknowledgement is in the socket, and is refused if the acknowledgement would be
     * buffered. */
    if (!ipc_try_send(&(struct wire_header){ .type = WIRE_HANDOFF_ACK,
                                             .object_id = accepted_count,
                                             .value = offered_count - accepted_count },
                      -1)) {
        ipc_send((struct wire_header){ .type = WIRE_HANDOFF_ACK, .value = offered_count }, nullptr);
        return;
    }
    for (size_t i = 0; i < accepted_count; i++)
        connection_resume(listener, take_fd(&passed->fds[i]), (msec_t)message->header.value - 1);
}
