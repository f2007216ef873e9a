#include "supervisor/dispatch/reuseport_group.h"

#include <linux/filter.h>
#include <string.h>
#include <sys/epoll.h>

#include "supervisor/base/checkpoint.h"
#include "supervisor/base/log.h"
#include "supervisor/dispatch/listen_socket.h"
#include "supervisor/dispatch/socket_bind.h"
#include "supervisor/dispatch/systemd_sockets.h"
#include "supervisor/model/eligibility.h"

constexpr int NONEXISTENT_INTERFACE = INT32_MAX;

/* ---- Sockets */

/* libev cannot watch for a hangup alone, so a separate epoll set does. */
static ev_io hangup_watcher = { .fd = -1 };

static int count_listening_sockets(const struct listener *listener)
{
    int count = 0;
    FOR_EACH_GROUP_SOCKET (socket, listener)
        count += socket->group_index >= 0;
    return count;
}

static void watch_for_hangup(struct listen_socket *socket, int operation)
{
    epoll_ctl(hangup_watcher.fd, operation, socket->fd,
              &(struct epoll_event){ .events = EPOLLONESHOT, .data.ptr = socket });
}

void reuseport_group_set_index(struct listen_socket *socket, int group_index)
{
    listen_socket_remove_from_store(socket);
    socket->group_index = group_index;
    listen_socket_enqueue_record(socket);
    listen_socket_add_to_store(socket);
    app_mark_dirty(socket->listener->app);
}

/* The kernel fills the gap with the group's last socket. */
static void remove_from_kernel_group(struct listen_socket *socket)
{
    int last_index = count_listening_sockets(socket->listener) - 1, gap_index = socket->group_index;
    reuseport_group_set_index(socket, -1);
    FOR_EACH_GROUP_SOCKET (other, socket->listener)
        if (other->group_index == last_index)
            reuseport_group_set_index(other, gap_index);
}

void reuseport_group_process_hangups(void)
{
    for (struct epoll_event event; epoll_wait(hangup_watcher.fd, &event, 1, 0) == 1;) {
        struct listen_socket *socket = event.data.ptr;
        if (socket->group_index >= 0)
            remove_from_kernel_group(socket);
        /* The last program may have been attached through this socket, after it had left. */
        reuseport_group_invalidate_program(socket->listener);
        /* Under share_port, any of the listeners may leave the group before its measurement. */
        FOR_EACH_GROUP_LISTENER (peer, socket->listener) {
            peer->order_check.is_due = true;
            app_mark_dirty(peer->app);
        }
        ev_feed_event(EV_DEFAULT, &hangup_watcher, EV_READ);
    }
}

void reuseport_group_restore_socket(struct listen_socket *socket)
{
    struct listener *listener = socket->listener;
    int backlog = app_get_definition(listener->app)->config.backlog;
    reuseport_group_process_hangups();
    if (listen(socket->fd, backlog) < 0) {
        log_printf(LOG_ERR, "%s: cannot listen on %s again: %m", listener->app->name,
                   address_format(&listener->bound_address).text);
        return;
    }
    reuseport_group_set_index(socket, count_listening_sockets(listener));
    reuseport_group_invalidate_program(listener);
    watch_for_hangup(socket, EPOLL_CTL_MOD);
}

/* A worker called shutdown(), which stops the socket for all its holders. A sole holder intends to stop
 * accepting, so its socket listens again only after it is released. */
static void on_hangup(struct ev_loop *, ev_io *, int)
{
    reuseport_group_process_hangups();
    FOR_EACH (app, apps_get_first())
        FOR_EACH (listener, app->listeners)
            FOR_EACH (socket, listener->sockets)
                if (socket->group_index < 0 && (socket->is_shared || socket->holder_count == 0))
                    reuseport_group_restore_socket(socket);
}

struct listen_socket *reuseport_group_add_socket(struct listener *listener, int fd)
{
    if (hangup_watcher.fd < 0) {
        ev_io_init(&hangup_watcher, on_hangup, epoll_create1(EPOLL_CLOEXEC), EV_READ);
        if (hangup_watcher.fd >= 0)
            ev_io_start(EV_DEFAULT, &hangup_watcher);
    }
    struct listen_socket *socket = malloc(sizeof *socket);
    if (!socket) {
        if (!listener->is_socket_activated)
            close(fd);
        return nullptr;
    }
    *socket = (struct listen_socket){
        .listener = listener, .fd = fd, .group_index = count_listening_sockets(listener), .last_slot = -1
    };
    LIST_ADD_LAST(listener->sockets, socket);
    listen_socket_enqueue_record(socket);
    fd_set_flags(fd, fd_get_flags(fd) | FD_LISTENING);
    if (!listener->endpoint.is_datagram && listener->bound_address.any.sa_family != AF_UNIX)
        watch_for_hangup(socket, EPOLL_CTL_ADD);
    return socket;
}

static void unlink_socket(struct listen_socket *socket)
{
    struct listener *listener = socket->listener;
    if (listener->fallback_socket == socket)
        listener->fallback_socket = nullptr;
    checkpoint_remove_record(&socket->record);
    LIST_UNLINK(listener->sockets, socket);
    ev_io_stop(EV_DEFAULT, &socket->watcher);
    ev_timer_stop(EV_DEFAULT, &socket->sample_timer);
}

static void reassign_socket(struct listen_socket *socket, struct listener *peer)
{
    unlink_socket(socket);
    *socket = (struct listen_socket){ .listener = peer,
                                      .fd = socket->fd,
                                      .group_index = socket->group_index,
                                      .last_slot = -1,
                                      .probe_drop_count = socket->probe_drop_count };
    LIST_ADD_LAST(peer->sockets, socket);
    listen_socket_enqueue_record(socket);
    app_mark_dirty(peer->app);
}

/* A peer keeps at least one socket, since a listener without any counts as unbound. */
static struct listen_socket *borrow_socket(struct listener *listener)
{
    FOR_EACH_GROUP_LISTENER (peer, listener) {
        FOR_EACH (socket, peer != listener && peer->sockets->next ? peer->sockets : nullptr) {
            if (listen_socket_is_unused(socket)) {
                reassign_socket(socket, listener);
                return socket;
            }
        }
    }
    return nullptr;
}

struct listen_socket *reuseport_group_open_socket(struct listener *listener,
                                                  const struct app_definition *definition, struct error *err)
{
    reuseport_group_process_hangups();
    struct listen_socket *socket = borrow_socket(listener);
    if (socket)
        return socket;
    int fd = socket_open(listener, definition, err);
    if (fd < 0)
        return nullptr;
    /* With no socket left in the old group, this one starts a new group, which has no program. */
    if (count_listening_sockets(listener) == 0)
        reuseport_group_invalidate_program(listener);
    socket = reuseport_group_add_socket(listener, fd);
    if (socket)
        listen_socket_add_to_store(socket);
    else
        error_no_memory(err);
    return socket;
}

void reuseport_group_close_socket(struct listen_socket *socket)
{
    listen_socket_remove_from_store(socket);
    unlink_socket(socket);
    watch_for_hangup(socket, EPOLL_CTL_DEL);
    if (!socket->listener->is_socket_activated)
        close(socket->fd);
    free(socket);
}

/* A socket filter would need CAP_NET_ADMIN. A socket's first binding to an interface needs no privilege. */
void listener_disable_binding(struct listener *listener)
{
    listener->is_bind_disabled = true;
    FOR_EACH (socket, listener->sockets) {
        listen_socket_remove_from_store(socket);
        if (setsockopt(socket->fd, SOL_SOCKET, SO_BINDTOIFINDEX, &(int){ NONEXISTENT_INTERFACE },
                       sizeof(int)) < 0)
            log_printf(LOG_WARNING, "%s: cannot disable new connections on %s: %m", listener->app->name,
                       address_format(&listener->bound_address).text);
    }
}

/* ---- The steering program */

static const struct listen_socket *find_listening_socket(const struct listener *listener)
{
    FOR_EACH_GROUP_SOCKET (socket, listener)
        if (socket->group_index >= 0)
            return socket;
    return nullptr;
}

int reuseport_group_attach_program(struct listener *listener, struct buffer *program, struct error *err)
{
    struct buffer *attached = &listener->group->program;
    const struct listen_socket *socket = find_listening_socket(listener);
    if (!socket)
        return 0;
    if (program->has_failed)
        return error_no_memory(err);
    if (attached->length == program->length && memcmp(attached->data, program->data, program->length) == 0)
        return 0;
    struct sock_fprog code = { (unsigned short)(program->length / sizeof(struct sock_filter)),
                               (struct sock_filter *)(void *)program->data };
    if (setsockopt(socket->fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &code, sizeof code) < 0)
        return error_sys(err, "steer connections on %s", address_format(&listener->bound_address).text);
    buffer_free(attached);
    *attached = *program;
    *program = (struct buffer){};
    return 0;
}

void reuseport_group_invalidate_program(const struct listener *listener)
{
    buffer_free(&listener->group->program);
}

/* ---- Membership, for share_port */

void reuseport_group_init(struct listener *listener)
{
    listener->group_storage = (struct reuseport_group){ .listeners = listener };
    listener->group = &listener->group_storage;
    listener->next_in_group = nullptr;
}

/* The newest generation decides, so that one reload can both set share_port and add the app that shares. */
static bool app_allows_sharing(const struct app *app, const char *label)
{
    const struct generation *newest = app->generations;
    while (newest->next)
        newest = newest->next;
    return strcmp(newest->definition.config.share_port ?: "", label) == 0 &&
           !model_has_slot_affinity(&app->model);
}

static bool is_same_endpoint(const struct endpoint *a, const struct endpoint *b)
{
    return address_is_equal(&a->address, &b->address) && a->interface_index == b->interface_index &&
           (a->address.any.sa_family != AF_INET6 || a->is_ipv6_only == b->is_ipv6_only);
}

struct listener *reuseport_group_find_joinable(const struct listener *listener,
                                               const struct app_definition *definition)
{
    if (!definition->config.share_port || !listener_has_fixed_address(listener) ||
        !socket_is_port_permitted(listener, definition))
        return nullptr;
    FOR_EACH (app, apps_get_first())
        FOR_EACH (other, app_allows_sharing(app, definition->config.share_port) ? app->listeners : nullptr)
            if (listeners_can_form_group(listener, other) &&
                is_same_endpoint(&other->endpoint, &listener->endpoint))
                return other;
    return nullptr;
}

void reuseport_group_join(struct listener *listener, struct listener *peer)
{
    reuseport_group_invalidate_program(listener);
    listener->bound_address = peer->bound_address;
    listener->group = peer->group;
    listener->next_in_group = peer->group->listeners;
    peer->group->listeners = listener;
}

/* Discards everything that was derived from the membership, and has it recomputed before the loop sleeps. */
static void invalidate_group(const struct listener *listener)
{
    targets_invalidate(listener);
    reuseport_group_invalidate_program(listener);
    FOR_EACH_GROUP_LISTENER (peer, listener)
        app_mark_dirty(peer->app);
}

void reuseport_group_leave(struct listener *listener)
{
    struct listener *successor = listener_find_group_peer(listener);
    if (!successor)
        return;
    while (listener->sockets)
        reassign_socket(listener->sockets, successor);
    invalidate_group(listener);
    /* The group may be stored in `listener`, so the remaining members form it again in `successor`,
     * which precedes them in the list. */
    for (struct listener *peer = listener->group->listeners, *next; peer; peer = next) {
        next = peer->next_in_group;
        reuseport_group_init(peer);
        if (peer != listener && peer != successor)
            reuseport_group_join(peer, successor);
    }
    reuseport_group_disable_if_shut_down(successor);
}

struct listener *reuseport_group_find_accepting(struct listener *listener)
{
    if (!listener->is_shutting_down)
        return listener;
    FOR_EACH_GROUP_LISTENER (peer, listener)
        if (!peer->is_shutting_down)
            return peer;
    return nullptr;
}

void reuseport_group_disable_if_shut_down(struct listener *listener)
{
    if (listener->is_bind_disabled || reuseport_group_find_accepting(listener))
        return;
    invalidate_group(listener);
    for (struct listener *peer = listener->group->listeners, *next; peer; peer = next) {
        next = peer->next_in_group;
        reuseport_group_init(peer);
        listener_disable_binding(peer);
    }
}
