#include "supervisor/dispatch/socket_assignment.h"

#include <fcntl.h>

#include "supervisor/dispatch/socket_file.h"
#include "supervisor/dispatch/systemd_sockets.h"
#include "supervisor/model/eligibility.h"

static struct listen_socket *select_socket(const struct worker_listener *worker_listener)
{
    const struct listener *listener = worker_listener->listener;
    bool is_shared = worker_listener_get_mode(worker_listener) == DISPATCH_SHARED;
    if (is_shared && listener_has_single_socket(listener))
        return listener->sockets;
    FOR_EACH (socket, is_shared ? listener->sockets : nullptr)
        if (socket->is_shared && socket->holder_count > 0)
            return socket;
    if (is_shared || !worker_needs_empty_socket(worker_listener->worker))
        return listen_socket_find_free(listener, model_has_slot_affinity(&listener->app->model)
                                                     ? worker_listener->worker->model.slot
                                                     : -1);
    FOR_EACH (socket, listener->sockets)
        if (listen_socket_is_unused(socket))
            return socket;
    return nullptr;
}

static void renew_unix_socket_if_shut_down(struct listen_socket *socket)
{
    int fd = socket_file_open_replacement(socket);
    if (fd < 0)
        return;
    ev_io_stop(EV_DEFAULT, &socket->watcher);
    ev_timer_stop(EV_DEFAULT, &socket->sample_timer);
    socket->role = SOCKET_ROLE_IDLE;
    listen_socket_remove_from_store(socket);
    close(socket->fd);
    socket->fd = fd;
    socket->listener->app->needs_full_scan = true;
    listen_socket_add_to_store(socket);
}

void listen_socket_assign(struct listen_socket *socket, struct worker_listener *worker_listener)
{
    worker_listener->socket = socket;
    socket->holder_count++;
    worker_enqueue_record(worker_listener->worker);
    listen_socket_enqueue_record(socket);
    socket->is_shared = worker_listener_get_mode(worker_listener) == DISPATCH_SHARED;
    socket->last_slot = worker_listener->worker->model.slot;
    if (socket->listener->fallback_socket == socket)
        socket->listener->fallback_socket = nullptr;
}

int listen_socket_acquire(struct worker_listener *worker_listener, struct error *err)
{
    reuseport_group_process_hangups();
    if (worker_listener->socket) {
        /* The program is binding or listening again, possibly after a shutdown(). */
        if (worker_listener->socket->group_index < 0)
            reuseport_group_restore_socket(worker_listener->socket);
        renew_unix_socket_if_shut_down(worker_listener->socket);
        return 0;
    }
    struct listen_socket *socket = select_socket(worker_listener);
    if (!socket && worker_listener->listener->is_shutting_down)
        return error_set(err, ESHUTDOWN, "the app is stopping");
    if (!socket && !(socket = reuseport_group_open_socket(worker_listener->listener,
                                                          worker_listener->worker->definition, err)))
        return -err->code;
    listen_socket_assign(socket, worker_listener);
    if (socket_file_is_pooled(socket->listener, worker_listener->worker->model.config))
        socket_file_restore_private_address(socket);
    /* The worker may make the socket blocking at any moment from now on. */
    ev_io_stop(EV_DEFAULT, &socket->watcher);
    socket->role = SOCKET_ROLE_IDLE;
    worker_mark_dirty(worker_listener->worker);
    return 0;
}

void listen_socket_release(struct worker_listener *worker_listener)
{
    struct listen_socket *socket = worker_listener->socket;
    if (!socket)
        return;
    worker_listener->socket = nullptr;
    worker_listener->is_attached = false;
    worker_enqueue_record(worker_listener->worker);
    if (socket->sampled_holder == worker_listener)
        socket->sampled_holder = nullptr;
    if (--socket->holder_count > 0)
        return;
    fcntl(socket->fd, F_SETFL, O_NONBLOCK);
    if (socket->group_index < 0)
        reuseport_group_restore_socket(socket);
    renew_unix_socket_if_shut_down(socket);
}
