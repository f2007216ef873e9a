#include "supervisor/dispatch/listener_options.h"

#include "supervisor/base/log.h"
#include "supervisor/base/socket_options.h"
#include "supervisor/dispatch/listen_socket.h"

void listener_adopt_options(const struct worker_listener *worker_listener)
{
    struct listener *listener = worker_listener->listener;
    if (!worker_listener->socket || listener->is_bind_disabled)
        return;
    int source_fd = worker_listener->socket->fd;
    listener->endpoint.interface_index =
        socket_get_option(source_fd, SOL_SOCKET, SO_BINDTOIFINDEX) ?: listener->endpoint.interface_index;
    FOR_EACH (socket, listener->sockets) {
        if (socket->holder_count == 0)
            socket_copy_options(source_fd, socket->fd);
        if (socket_restrict_to_interface(socket->fd, listener->endpoint.interface_index) < 0)
            log_printf(LOG_ERR, "%s: cannot restrict %s to interface %d: %m", listener->app->name,
                       address_format(&listener->bound_address).text, listener->endpoint.interface_index);
    }
}

int listener_apply_options(const struct listener *listener, int fd)
{
    if (listener->endpoint.allows_nonlocal_address)
        setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &(int){ 1 }, sizeof(int));
    if (listener->sockets && app_get_definition(listener->app)->config.runtime == RUNTIME_PLAIN)
        socket_copy_options(listener->sockets->fd, fd);
    return socket_restrict_to_interface(fd, listener->endpoint.interface_index);
}
