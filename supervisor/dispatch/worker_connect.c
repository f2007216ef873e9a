#include "supervisor/dispatch/worker_connect.h"

#include "supervisor/dispatch/address_match.h"
#include "supervisor/dispatch/handoff.h"
#include "supervisor/dispatch/listen_socket.h"
#include "supervisor/dispatch/reuseport_group.h"
#include "supervisor/dispatch/socket_file.h"
#include "supervisor/dispatch/steering.h"
#include "supervisor/dispatch/steering_program.h"

static int create_socket(const struct address *address)
{
    return socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* Binds `fd` to a free port on `address`, and stores that port in `address`. */
static bool bind_to_free_port(int fd, struct address *address)
{
    address_set_port(address, 0);
    return fd >= 0 && bind(fd, &address->any, address->length) == 0 && address_from_socket(fd, address) == 0;
}

static bool start_connecting(int fd, const struct address *address)
{
    return fd >= 0 && (connect(fd, &address->any, address->length) == 0 || errno == EINPROGRESS);
}

/* Creates a connected pair in the family of `address`, so that the worker sees an ordinary client. */
static bool create_connected_pair(struct address address, int fds[2])
{
    if (address.any.sa_family == AF_UNIX)
        return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) == 0;
    AUTO_CLOSE int listen_fd = create_socket(&address);
    fds[0] = create_socket(&address);
    return bind_to_free_port(listen_fd, &address) && listen(listen_fd, 1) == 0 &&
           start_connecting(fds[0], &address) &&
           (fds[1] = accept4(listen_fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;
}

static int connect_by_handoff(struct worker_listener *worker_listener, struct address target,
                              struct error *err)
{
    int fds[2] = { -1, -1 };
    int result = !create_connected_pair(target, fds) ? error_sys(err, "connect to the worker")
                 : !handoff_send_probe(worker_listener, fds[1])
                     ? error_set(err, EAGAIN, "the worker is not accepting connections")
                     : fds[0];
    if (result < 0) {
        close_if_open(&fds[0]);
        close_if_open(&fds[1]);
    }
    return result;
}

static int connect_to_private_address(const struct listen_socket *socket, struct error *err)
{
    struct address target = socket_file_get_private_address(socket->listener, socket->group_index);
    AUTO_CLOSE int fd = create_socket(&target);
    return start_connecting(fd, &target) ? take_fd(&fd)
                                         : error_sys(err, "connect to %s", address_format(&target).text);
}

static bool add_route(struct worker_listener *worker_listener, int fd, struct address source)
{
    struct route *route = bind_to_free_port(fd, &source) ? malloc(sizeof *route) : nullptr;
    if (!route)
        return false;
    *route = (struct route){ worker_listener->listener->routes, fd, address_get_port(&source),
                             worker_listener->socket->group_index };
    worker_listener->listener->routes = route;
    steering_update(worker_listener->listener);
    return true;
}

int worker_connect_to_address(struct worker_listener *worker_listener, struct address target,
                              struct error *err)
{
    if (!worker_listener_accepts_directly(worker_listener))
        return connect_by_handoff(worker_listener, target, err);
    if (!worker_listener->socket || worker_listener->socket->group_index < 0 ||
        worker_listener->listener->endpoint.is_datagram)
        return error_set(err, ECONNREFUSED, "the worker does not listen");
    if (socket_file_is_pooled(worker_listener->listener, worker_listener->worker->model.config))
        return connect_to_private_address(worker_listener->socket, err);
    struct address source = target;
    if (!select_probe_address(worker_listener->listener, &source, &target))
        return error_set(err, EHOSTUNREACH, "a listener of another release shadows the address");
    AUTO_CLOSE int fd = create_socket(&target);
    bool needs_route = !worker_listener->socket->is_shared || listener_is_shared(worker_listener->listener);
    bool is_bound = needs_route ? add_route(worker_listener, fd, source)
                                : target.any.sa_family == AF_UNIX || bind_to_free_port(fd, &source);
    if (is_bound && start_connecting(fd, &target))
        return take_fd(&fd);
    int result = error_sys(err, "connect to %s", address_format(&target).text);
    worker_connect_finish(worker_listener->worker->app, fd);
    return result;
}

int worker_connect_start(struct worker_listener *worker_listener, struct error *err)
{
    return worker_connect_to_address(
        worker_listener, address_get_connect_target(worker_listener_get_address(worker_listener)), err);
}

void worker_connect_finish(struct app *app, int fd)
{
    FOR_EACH (listener, app->listeners) {
        FOR_EACH (route, listener->routes) {
            if (route->fd == fd) {
                LIST_UNLINK(listener->routes, route);
                free(route);
                steering_update(listener);
                return;
            }
        }
    }
}

void listener_free_routes(struct listener *listener)
{
    for (struct route *route; (route = listener->routes); free(route))
        listener->routes = route->next;
}
