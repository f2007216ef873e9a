#include "supervisor/dispatch/dispatch_recovery.h"

#include "supervisor/dispatch/address_match.h"
#include "supervisor/dispatch/connection_queue.h"
#include "supervisor/dispatch/listen_socket.h"

/* Steering may already have sent connections to the socket, and closing it would reset them. */
static bool adopt_listening_socket(int fd, const struct address *address)
{
    FOR_EACH (app, apps_get_first())
        FOR_EACH (listener, app->listeners)
            if (listener->sockets && !listener_has_single_socket(listener) &&
                !listener->endpoint.is_datagram && !listener->is_bind_disabled &&
                address_get_port(address) != 0 && address_is_equal(&listener->bound_address, address))
                return reuseport_group_add_socket(listener, fd) != nullptr;
    return false;
}

static bool adopt_connection(int fd, const struct address *address)
{
    FOR_EACH (app, apps_get_first()) {
        struct listener *listener = listener_find_by_address(app, address);
        if (listener) {
            connection_queue_push(listener, (struct queued_connection){
                                                .fd = fd, .is_migrated = fd_get_flags(fd) & FD_MIGRATED });
            return true;
        }
    }
    return false;
}

bool dispatch_adopt_fd(int fd)
{
    struct address address;
    if (address_from_socket(fd, &address) < 0)
        return false;
    if (fd_get_flags(fd) & FD_LISTENING)
        return adopt_listening_socket(fd, &address);
    return (fd_get_flags(fd) & (FD_CONNECTION | FD_SENT)) == FD_CONNECTION && adopt_connection(fd, &address);
}
