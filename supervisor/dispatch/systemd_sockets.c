#include "supervisor/dispatch/systemd_sockets.h"

#include "supervisor/dispatch/reuseport_group.h"
#include "supervisor/dispatch/socket_file.h"
#include "supervisor/systemd/fd_store.h"
#include "supervisor/systemd/socket_activation.h"

static bool is_storable(const struct listen_socket *socket)
{
    const struct listener *listener = socket->listener;
    return !listener->is_socket_activated && !listener->endpoint.is_datagram &&
           listener_has_fixed_address(listener) && socket->group_index >= 0;
}

void listen_socket_add_to_store(const struct listen_socket *socket)
{
    if (is_storable(socket) && !socket->listener->is_bind_disabled)
        fd_store_add_socket(socket->fd, socket->group_index);
}

void listen_socket_remove_from_store(const struct listen_socket *socket)
{
    if (is_storable(socket))
        fd_store_remove_socket(socket->fd, socket->group_index);
}

/* A socket that was shut down while stored left a gap, which the kernel filled with the group's last socket.
 */
static void compact_group_indexes(struct listener *listener)
{
    for (int index = 0;; index++) {
        struct listen_socket *last = nullptr;
        bool is_used = false;
        FOR_EACH (socket, listener->sockets) {
            is_used |= socket->group_index == index;
            last = !last || socket->group_index > last->group_index ? socket : last;
        }
        if (!last || last->group_index < index)
            return;
        if (is_used)
            continue;
        listen_socket_remove_from_store(last);
        last->group_index = index;
        listener->order_check.is_due = true; /* The order in which several sockets left is unknown. */
        listen_socket_enqueue_record(last);
        listen_socket_add_to_store(last);
    }
}

/* The sockets of a Unix listener's pool are bound to private addresses. */
static int take_stored_socket(const struct listener *listener, int *group_index)
{
    int fd = fd_store_take_socket(&listener->bound_address, group_index);
    if (fd >= 0 || !address_get_path(&listener->bound_address))
        return fd;
    int socket_count = 0;
    FOR_EACH (socket, listener->sockets)
        socket_count++;
    struct address address = socket_file_get_private_address(listener, socket_count);
    return fd_store_take_socket(&address, group_index);
}

bool listener_restore_stored_sockets(struct listener *listener)
{
    int fd, group_index;
    while (!listener->endpoint.is_datagram && (fd = take_stored_socket(listener, &group_index)) >= 0) {
        struct listen_socket *socket = reuseport_group_add_socket(listener, fd);
        if (socket)
            socket->group_index = group_index;
    }
    compact_group_indexes(listener);
    return listener->sockets != nullptr;
}

static bool is_fd_in_use(int fd)
{
    FOR_EACH (app, apps_get_first())
        FOR_EACH (listener, app->listeners)
            if (listener->sockets && listener->sockets->fd == fd)
                return true;
    return false;
}

int listener_find_activated_socket(const struct listener *listener)
{
    if (listener->endpoint.is_datagram)
        return -1;
    return socket_activation_find_socket(listener->app->name, &listener->endpoint.address, is_fd_in_use);
}

bool app_has_passed_socket(const struct app *app, const struct address *address)
{
    return fd_store_has_port(address) || socket_activation_find_socket(app->name, address, is_fd_in_use) >= 0;
}
