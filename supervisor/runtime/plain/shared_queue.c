#include "supervisor/runtime/plain/shared_queue.h"

#include <fcntl.h>
#include <stdio.h>

#include "supervisor/core/primary.h"
#include "supervisor/dispatch/listen_socket.h"
#include "supervisor/runtime/plain/worker_socket.h"

/* Returns a listening socket to which nothing can connect, or -1. */
static int open_unreachable_socket(void)
{
    /* The directory's path may be too long for a socket address. */
    AUTO_CLOSE int directory_fd = open(primary.paths.runtime_directory, O_PATH | O_CLOEXEC);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/unreachable", directory_fd);
    bool is_bound = bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
    unlink(address.sun_path);
    return is_bound && listen(fd, 0) == 0 ? take_fd(&fd) : -1;
}

/* The call continues on the replacement socket, where it blocks or fails with EAGAIN as on an empty queue. */
int shared_queue_handle_accept(struct socket_tracker *tracker, const struct trapped_call *call)
{
    if (!worker_model_is_stopping(&tracker->worker->model))
        return CALL_CONTINUES;
    struct tracked_socket *tracked =
        socket_tracker_find(tracker, procfs_get_socket_inode(call->thread_id, call->fd));
    const struct worker_listener *worker_listener =
        tracked && tracked->is_replaced ? worker_listener_find(tracker->worker, tracked->listener_key)
                                        : nullptr;
    struct worker_socket worker_socket;
    if (!worker_listener || !worker_listener->socket || !worker_listener->socket->is_shared ||
        worker_listener->listener->is_shutting_down ||
        !worker_socket_open(call, worker_listener_get_address(worker_listener)->any.sa_family,
                            &worker_socket))
        return CALL_CONTINUES;
    AUTO_CLOSE int fd = open_unreachable_socket();
    /* The worker listener must outlast the descriptor, since the drain looks for its connections. */
    if (fd >= 0 && worker_socket_replace(&worker_socket, fd) == 0)
        tracked->owner_pid = 0;
    worker_socket_close(&worker_socket);
    return CALL_CONTINUES;
}
