#include "supervisor/dispatch/listen_socket.h"

#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "supervisor/base/unix_backlog.h"
#include "supervisor/core/runtime_ops.h"

struct backlog socket_get_backlog(int fd)
{
    /* On a listening socket these two fields are the queue's length and its limit. */
    struct tcp_info info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info }) == 0)
        return (struct backlog){ .queued_count = info.tcpi_unacked, .limit = info.tcpi_sacked };
    /* A Unix socket that was shut down is always readable. */
    struct pollfd readable = { .fd = fd, .events = POLLIN | POLLRDHUP };
    if (poll(&readable, 1, 0) != 1 || readable.revents != POLLIN)
        return (struct backlog){};
    int length = unix_backlog_get_length(fd);
    return (struct backlog){ .queued_count = length < 0 ? 1 : (unsigned)length };
}

uint32_t socket_get_drop_count(int fd)
{
    uint32_t memory_info[SK_MEMINFO_VARS] = {};
    getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory_info, &(socklen_t){ sizeof memory_info });
    return memory_info[SK_MEMINFO_DROPS];
}

void listen_socket_enqueue_record(struct listen_socket *socket)
{
    checkpoint_enqueue(&socket->listener->app->queued_sockets, &socket->record);
}

bool listen_socket_is_free(const struct listen_socket *socket)
{
    return socket->holder_count == 0 && socket->group_index >= 0;
}

bool listen_socket_is_unused(const struct listen_socket *socket)
{
    return listen_socket_is_free(socket) && socket != socket->listener->fallback_socket &&
           socket_get_backlog(socket->fd).queued_count == 0;
}

struct listen_socket *listen_socket_find_free(const struct listener *listener, int slot)
{
    struct listen_socket *best = nullptr;
    unsigned max_queued_count = 0;
    FOR_EACH (socket, listener->sockets) {
        if (!listen_socket_is_free(socket))
            continue;
        if (slot >= 0 ? socket->last_slot == slot : socket->role == SOCKET_ROLE_ACCEPTED)
            return socket;
        unsigned queued_count = socket_get_backlog(socket->fd).queued_count;
        if (!best || queued_count > max_queued_count) {
            best = socket;
            max_queued_count = queued_count;
        }
    }
    return best;
}

bool worker_needs_empty_socket(const struct worker *worker)
{
    const struct worker_model *worker_model = &worker->model;
    bool is_gated = worker_model->phase == PHASE_STARTING &&
                    (worker_model->config->wait_ready || worker_model->config->health_url);
    return !worker->runtime->supports_dispatch && (is_gated || worker_model->is_spare);
}
