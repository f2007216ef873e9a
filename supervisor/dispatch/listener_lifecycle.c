/* Opens, reopens and closes listeners. listener.h declares these functions. */
#include "supervisor/dispatch/listener.h"

#include <fcntl.h>

#include "supervisor/base/checkpoint.h"
#include "supervisor/base/log.h"
#include "supervisor/core/primary.h"
#include "supervisor/dispatch/bind_policy.h"
#include "supervisor/dispatch/connection_queue.h"
#include "supervisor/dispatch/listen_socket.h"
#include "supervisor/dispatch/reuseport_group.h"
#include "supervisor/dispatch/socket_assignment.h"
#include "supervisor/dispatch/socket_bind.h"
#include "supervisor/dispatch/socket_file.h"
#include "supervisor/dispatch/systemd_sockets.h"
#include "supervisor/dispatch/worker_connect.h"
#include "supervisor/systemd/fd_store.h"

struct listener *listener_new(struct app *app, const struct endpoint *endpoint)
{
    struct listener *listener = malloc(sizeof *listener);
    if (!listener)
        return nullptr;
    *listener = (struct listener){ .app = app,
                                   .endpoint = *endpoint,
                                   .bound_address = endpoint->address,
                                   .slot = -1,
                                   .file.published_index = -1,
                                   .directory_fd = -1,
                                   .opened_at = clock_get_ms() };
    reuseport_group_init(listener);
    if (connection_queue_init(listener) < 0) {
        free(listener);
        return nullptr;
    }
    LIST_ADD_LAST(app->listeners, listener);
    return listener;
}

/* Leaves a group that is shared, and transfers the queued connections to a peer. */
static void leave_group(struct listener *listener)
{
    struct listener *peer = listener_find_group_peer(listener);
    for (int fd; peer && (fd = connection_queue_pop(listener)) >= 0;)
        connection_queue_push(peer, (struct queued_connection){ .fd = fd });
    reuseport_group_leave(listener);
}

void listener_close_sockets(struct listener *listener)
{
    FOR_EACH_WORKER_LISTENER (worker_listener, listener)
        listen_socket_release(worker_listener);
    leave_group(listener);
    while (listener->sockets)
        reuseport_group_close_socket(listener->sockets);
}

void listener_free(struct listener *listener)
{
    leave_group(listener);
    if (listener->sockets && !listener->is_shutting_down && !fd_store_is_retaining())
        socket_file_remove(listener);
    ev_stat_stop(EV_DEFAULT, &listener->file.watcher);
    ev_timer_stop(EV_DEFAULT, &listener->file.rotation_timer);
    ev_timer_stop(EV_DEFAULT, &listener->order_check.retry_timer);
    while (listener->sockets) {
        /* systemd closes its duplicate asynchronously, and the port must be free immediately. */
        if (!listener->is_socket_activated && !fd_store_is_retaining())
            shutdown(listener->sockets->fd, SHUT_RDWR);
        reuseport_group_close_socket(listener->sockets);
    }
    close_if_open(&listener->directory_fd);
    connection_queue_deinit(listener);
    listener_free_routes(listener);
    reuseport_group_invalidate_program(listener);
    buffer_free(&listener->targets.entries);
    LIST_UNLINK(listener->app->listeners, listener);
    checkpoint_remove_record(&listener->record);
    listener->app->needs_full_scan = true; /* Worker records refer to listeners by index. */
    free(listener);
}

struct backlog listener_get_backlog(const struct listener *listener)
{
    struct backlog total = { .queued_count = connection_queue_get_length(listener) };
    if (listener->endpoint.is_datagram)
        return total;
    FOR_EACH (socket, listener->sockets) {
        struct backlog backlog = socket_get_backlog(socket->fd);
        total.queued_count += backlog.queued_count;
        total.limit += backlog.limit;
        total.overflow_count += socket_get_drop_count(socket->fd) - socket->probe_drop_count;
    }
    return total;
}

/* [::] also accepts IPv4, unless an IPv4 `listen` address has the same port. */
static struct endpoint make_configured_endpoint(const struct app_config *config,
                                                const struct address *address)
{
    struct endpoint endpoint = { .address = *address };
    for (size_t i = 0; i < config->listen.count; i++)
        endpoint.is_ipv6_only |= config->listen.items[i].any.sa_family == AF_INET &&
                                 address_get_port(&config->listen.items[i]) == address_get_port(address);
    return endpoint;
}

/* A program may listen on one address once for each interface. */
static bool has_other_interface(const struct listener *listener, const struct endpoint *endpoint)
{
    return listener->endpoint.interface_index && endpoint->interface_index &&
           listener->endpoint.interface_index != endpoint->interface_index;
}

static struct listener *find_listener(const struct app *app, const struct endpoint *endpoint)
{
    FOR_EACH (listener, app->listeners)
        if (address_is_equal(&listener->endpoint.address, &endpoint->address) && !listener->superseded_at &&
            listener->endpoint.is_datagram == endpoint->is_datagram &&
            !has_other_interface(listener, endpoint) && listener->endpoint.ordinal == endpoint->ordinal)
            return listener;
    return nullptr;
}

/* After a restart, systemd's fd store may hold this address, or one that conflicts with it. */
static int restore_or_bind(struct listener *listener, const struct app_definition *definition,
                           struct error *err)
{
    /* A worker of another user gets only a socket that it could have bound itself. */
    bool is_permitted =
        listener->is_configured || !definition->should_switch_user ||
        address_get_port(&listener->bound_address) >= MAX(socket_get_first_unprivileged_port(), 1);
    if ((is_permitted && listener_restore_stored_sockets(listener)) ||
        reuseport_group_open_socket(listener, definition, err))
        return 0;
    bool is_conflict_closed = err->code == EADDRINUSE && fd_store_close_unclaimed(&listener->bound_address);
    return is_conflict_closed && reuseport_group_open_socket(listener, definition, err) ? 0 : -err->code;
}

static int open_in_peer_group(struct listener *listener, struct listener *peer,
                              const struct app_definition *definition, struct error *err)
{
    reuseport_group_join(listener, peer);
    if (reuseport_group_open_socket(listener, definition, err))
        return 0;
    leave_group(listener);
    return -err->code;
}

static int open_first_sockets(struct listener *listener, const struct app_definition *definition,
                              struct error *err)
{
    struct listener *peer = reuseport_group_find_joinable(listener, definition);
    if (peer)
        return open_in_peer_group(listener, peer, definition, err);
    if (bind_policy_map_address(&listener->endpoint, &listener->bound_address, err) < 0)
        return -err->code;
    int fd = listener_find_activated_socket(listener);
    listener->is_socket_activated = fd >= 0;
    if (fd < 0)
        return restore_or_bind(listener, definition, err);
    address_from_socket(fd, &listener->bound_address);
    return reuseport_group_add_socket(listener, fd) ? 0 : error_no_memory(err);
}

/* A failure is not logged here: the workers that request the address get the error. */
void listener_reopen(struct listener *disabled)
{
    disabled->superseded_at = clock_get_ms();
    struct listener *listener = listener_new(disabled->app, &disabled->endpoint);
    if (!listener)
        return;
    listener->is_configured = disabled->is_configured;
    listener->slot = disabled->slot;
    listener->opened_at = disabled->opened_at;
    if (open_first_sockets(listener, app_get_definition(disabled->app), &(struct error){}) < 0)
        listener_free(listener);
}

int listener_find_or_open(struct app *app, const struct app_definition *definition,
                          const struct endpoint *requested, int slot, struct listener **result,
                          struct error *err)
{
    const struct app_config *config = &definition->config;
    const struct address *configured = endpoint_find_configured_address(config, requested);
    struct endpoint endpoint = configured ? make_configured_endpoint(config, configured) : *requested;
    unsigned port = address_get_port(&endpoint.address);
    bool is_per_worker = config->port_per_worker && port != 0 && !endpoint.is_datagram &&
                         (configured || !config->listen.count);
    if (is_per_worker && port + (unsigned)slot > UINT16_MAX)
        return error_set(err, ERANGE, "port_per_worker: port %u plus slot %d exceeds 65535", port, slot);
    if (is_per_worker)
        address_set_port(&endpoint.address, port + (unsigned)slot);

    struct listener *listener = find_listener(app, &endpoint);
    bool is_new = !listener;
    if (is_new && !(listener = listener_new(app, &endpoint)))
        return error_no_memory(err);
    if (is_new)
        listener->is_configured = configured != nullptr;
    if (listener_is_shared(listener) && (config->sticky || is_per_worker))
        return error_set(err, EADDRINUSE, "listen on %s with %s: the app %s shares that port",
                         address_format(&listener->bound_address).text,
                         is_per_worker ? "port_per_worker" : "sticky",
                         listener_find_group_peer(listener)->app->name);
    listener->slot = is_per_worker ? slot : -1;
    if (listener->is_shutting_down && !app->model.is_running && !listener->sockets)
        return error_set(err, ESHUTDOWN, "the app is stopping");
    int status = listener->sockets ? 0 : open_first_sockets(listener, definition, err);
    if (status < 0 && is_new)
        listener_free(listener);
    if (status < 0)
        return status;
    socket_file_watch(listener);
    *result = listener;
    return 0;
}

void listener_adopt_socket(struct app *app, const struct app_definition *definition,
                           const struct endpoint *endpoint, int fd)
{
    AUTO_CLOSE int owned_fd = fd;
    struct address bound_address;
    if (find_listener(app, endpoint) || !bind_policy_allows_requested_addresses() ||
        address_from_socket(fd, &bound_address) < 0 ||
        !address_is_equal(&bound_address, &endpoint->address) || fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ||
        (!endpoint->is_datagram && listen(fd, definition->config.backlog) < 0))
        return;
    struct listener *listener = listener_new(app, endpoint);
    if (!listener)
        return;
    listener->is_bound_by_worker = true;
    if (!reuseport_group_add_socket(listener, take_fd(&owned_fd)))
        listener_free(listener);
}

int listeners_bind_configured(struct app *app, const struct app_definition *definition, int count,
                              struct error *err)
{
    const struct app_config *config = &definition->config;
    struct listener *listener;
    /* Such a program binds its own socket, and `listen` only sets its PORT. */
    if (config->runtime == RUNTIME_PLAIN && !config->adopt && !config->socket_activation)
        return 0;
    for (int slot = 0; slot < (config->port_per_worker ? count : 1); slot++)
        for (size_t i = 0; i < config->listen.count; i++)
            if (listener_find_or_open(app, definition,
                                      &(struct endpoint){ .address = config->listen.items[i] }, slot,
                                      &listener, err) < 0)
                return -err->code;
    return 0;
}
