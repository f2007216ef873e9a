/* A bind does not reveal its purpose: a server, a client's source port, or a probe for a free port. So the
 * socket is replaced at bind() only on an address where the app is known to serve, and otherwise at
 * listen(). A Unix socket is always replaced at bind(), which creates its file. */
#include "supervisor/runtime/plain/socket_tracker.h"

#include <sys/stat.h>

#include "supervisor/base/log.h"
#include "supervisor/base/socket_options.h"
#include "supervisor/core/primary.h"
#include "supervisor/dispatch/address_match.h"
#include "supervisor/dispatch/bind_policy.h"
#include "supervisor/dispatch/listener_options.h"
#include "supervisor/dispatch/socket_assignment.h"
#include "supervisor/dispatch/socket_bind.h"
#include "supervisor/dispatch/socket_file.h"
#include "supervisor/runtime/plain/socket_path.h"
#include "supervisor/runtime/plain/worker_socket.h"

/* Go and Java probe a port with listen() and close(). A socket that is still open after this delay belongs
 * to a server. */
constexpr ev_tstamp CONFIRM_DELAY_SECONDS = 0.01;
constexpr int MAX_UNREPLACED_SOCKETS = 2 * MAX_WORKER_LISTENERS;

struct tracked_socket *socket_tracker_find(const struct socket_tracker *tracker, ino_t inode)
{
    FOR_EACH (tracked, tracker->sockets)
        if (tracked->inode == inode)
            return tracked;
    return nullptr;
}

bool socket_tracker_is_listen_socket(const struct socket_tracker *tracker, ino_t inode)
{
    const struct tracked_socket *tracked = socket_tracker_find(tracker, inode);
    return tracked && tracked->is_replaced;
}

static void remove_socket(struct socket_tracker *tracker, struct tracked_socket *tracked)
{
    LIST_UNLINK(tracker->sockets, tracked);
    free(tracked);
}

/* close() is not trapped, so the number of unreplaced sockets is bounded by evicting the oldest. */
static void evict_oldest_socket(struct socket_tracker *tracker)
{
    int unreplaced_count = 0;
    FOR_EACH (tracked, tracker->sockets)
        if (!tracked->is_replaced && ++unreplaced_count == MAX_UNREPLACED_SOCKETS) {
            remove_socket(tracker, tracked);
            return;
        }
}

static struct tracked_socket *find_or_add_socket(struct socket_tracker *tracker, ino_t inode)
{
    struct tracked_socket *tracked = socket_tracker_find(tracker, inode);
    if (tracked)
        return tracked;
    evict_oldest_socket(tracker);
    tracked = malloc(sizeof *tracked);
    if (tracked) {
        *tracked = (struct tracked_socket){ .next = tracker->sockets, .inode = inode };
        tracker->sockets = tracked;
    }
    return tracked;
}

static struct tracked_socket *track_listen_socket(struct socket_tracker *tracker,
                                                  const struct worker_listener *worker_listener, int socket)
{
    struct stat status;
    struct tracked_socket *tracked =
        fstat(socket, &status) == 0 ? find_or_add_socket(tracker, status.st_ino) : nullptr;
    if (tracked) {
        tracked->is_replaced = true;
        tracked->listener_key = worker_listener->key;
    }
    return tracked;
}

int socket_tracker_add_inherited(struct socket_tracker *tracker,
                                 const struct worker_listener *worker_listener, int socket)
{
    return track_listen_socket(tracker, worker_listener, socket) ? 0 : -ENOMEM;
}

void socket_iterator_init_for_worker(struct socket_iterator *iterator, const struct worker *worker)
{
    socket_iterator_init(iterator, worker->is_reaped ? 0 : worker->leader_pid,
                         worker->pid == worker->leader_pid ? 0 : worker->pid);
}

static bool is_open_in_owner(const struct tracked_socket *tracked)
{
    return tracked->owner_pid > 0 &&
           procfs_get_socket_inode(tracked->owner_pid, tracked->fd) == tracked->inode;
}

static bool is_open_in_worker(const struct worker *worker, const struct tracked_socket *tracked)
{
    if (is_open_in_owner(tracked))
        return true;
    struct socket_iterator iterator;
    socket_iterator_init_for_worker(&iterator, worker);
    ino_t inode = 0;
    while (inode != tracked->inode && socket_iterator_next(&iterator, &inode))
        continue;
    socket_iterator_deinit(&iterator);
    return inode == tracked->inode || procfs_is_access_denied(tracked->owner_pid);
}

void socket_tracker_remove_closed(struct socket_tracker *tracker)
{
    for (struct tracked_socket *tracked = tracker->sockets, *next; tracked; tracked = next) {
        next = tracked->next;
        if (!tracked->is_replaced || tracked->owner_pid == 0 || is_open_in_worker(tracker->worker, tracked))
            continue;
        struct worker_listener *worker_listener =
            worker_listener_find(tracker->worker, tracked->listener_key);
        if (worker_listener)
            worker_listener_close(worker_listener);
        remove_socket(tracker, tracked);
    }
}

static void confirm_listening(struct socket_tracker *tracker, struct tracked_socket *tracked)
{
    struct worker *worker = tracker->worker;
    struct worker_listener *worker_listener = worker_listener_find(worker, tracked->listener_key);
    tracked->is_confirming = false;
    if (worker_listener)
        listener_adopt_options(worker_listener);
    if (!worker_listener || worker_listener->is_listening)
        return;
    if (!worker->is_server_known && procfs_is_in_session(tracked->owner_pid, worker->leader_pid))
        worker_report_server_pid(worker, tracked->owner_pid);
    address_probe_record_listening(&tracker->probe, worker_listener);
    worker_listener_mark_listening(worker_listener);
}

/* Confirms the oldest socket first, so that the server pid is that of the process that listened first. */
static void on_confirm_timer(struct ev_loop *, ev_timer *timer, int)
{
    struct socket_tracker *tracker = CONTAINER_OF(timer, struct socket_tracker, confirm_timer);
    socket_tracker_remove_closed(tracker);
    for (;;) {
        struct tracked_socket *oldest = nullptr;
        FOR_EACH (tracked, tracker->sockets)
            if (tracked->is_confirming)
                oldest = tracked;
        if (!oldest)
            return;
        confirm_listening(tracker, oldest);
    }
}

static void start_confirmation(struct socket_tracker *tracker, struct tracked_socket *tracked)
{
    tracked->is_confirming = true;
    ev_now_update(EV_DEFAULT);
    ev_timer_stop(EV_DEFAULT, &tracker->confirm_timer);
    ev_timer_set(&tracker->confirm_timer, CONFIRM_DELAY_SECONDS, 0);
    ev_timer_start(EV_DEFAULT, &tracker->confirm_timer);
}

static struct endpoint make_endpoint(const struct worker_socket *worker_socket, const struct address *address)
{
    return (struct endpoint){
        .address = *address,
        .is_ipv6_only = address->any.sa_family == AF_INET6 &&
                        worker_socket_get_option(worker_socket, IPPROTO_IPV6, IPV6_V6ONLY),
        .allows_nonlocal_address = worker_socket_get_option(worker_socket, IPPROTO_IP, IP_FREEBIND) ||
                                   worker_socket_get_option(worker_socket, IPPROTO_IP, IP_TRANSPARENT),
        .interface_index = worker_socket_get_option(worker_socket, SOL_SOCKET, SO_BINDTOIFINDEX),
    };
}

/* A program that searches for a second free port must get EADDRINUSE for its first one. */
static bool is_second_bind(const struct tracked_socket *tracked,
                           const struct worker_listener *worker_listener,
                           const struct worker_socket *worker_socket)
{
    return !worker_listener->listener->is_configured && tracked->owner_pid == worker_socket->pid &&
           tracked->fd != worker_socket->call->fd && worker_socket->duplicate_fd >= 0 &&
           !worker_socket_get_option(worker_socket, SOL_SOCKET, SO_REUSEPORT) && is_open_in_owner(tracked);
}

/* Replaces `worker_socket` with the primary's socket for `endpoint`. Returns the result of the trapped call.
 */
static int replace_with_listener(struct socket_tracker *tracker, const struct worker_socket *worker_socket,
                                 const struct endpoint *endpoint, struct tracked_socket **replacement)
{
    struct worker *worker = tracker->worker;
    struct error err;
    struct worker_listener *worker_listener;
    if (socket_has_unreadable_options(worker_socket->duplicate_fd) &&
        bind_policy_allows_requested_addresses()) {
        log_printf(LOG_WARNING,
                   "%s[%d]: %s cannot be shared, because its socket has a TCP-MD5 key, a TCP-AO key or an "
                   "eBPF filter, which drover cannot copy",
                   worker->app->name, worker->model.slot, address_format(&endpoint->address).text);
        return CALL_CONTINUES;
    }
    int socket = worker_listener_open(worker, endpoint, &worker_listener, &err);
    if (socket == 0)
        socket = worker_listener_acquire_fd(worker_listener, &err);
    if (socket < 0) {
        if (socket != -EADDRINUSE)
            log_printf(LOG_WARNING, "%s[%d]: %s", worker->app->name, worker->model.slot, err.text);
        return socket;
    }
    struct tracked_socket *tracked = *replacement = track_listen_socket(tracker, worker_listener, socket);
    if (!tracked)
        return -ENOMEM;
    if (worker_socket->call->type == CALL_BIND && is_second_bind(tracked, worker_listener, worker_socket))
        return -EADDRINUSE;
    tracked->owner_pid = worker_socket->pid;
    tracked->fd = worker_socket->call->fd;
    int result = tracked->inode == worker_socket->inode ? 0 : worker_socket_replace(worker_socket, socket);
    if (worker_socket->call->type == CALL_LISTEN)
        listener_adopt_options(worker_listener);
    return result;
}

/* The primary binds with its own privileges and to the real port, so the worker must be allowed both. */
static bool can_primary_bind(const struct worker *worker, const struct worker_socket *worker_socket,
                             const struct address *address)
{
    return worker_socket->duplicate_fd >= 0 && bind_policy_allows_requested_addresses() &&
           (!worker->definition->should_switch_user ||
            address_get_port(address) >= socket_get_first_unprivileged_port());
}

/* The primary performs this bind: if the call continued in the kernel, it could run after a sibling's
 * listen() and fail. SO_REUSEADDR lets the siblings and the primary bind the same address. */
static int bind_in_primary(struct socket_tracker *tracker, const struct worker_socket *worker_socket,
                           const struct address *address)
{
    if (setsockopt(worker_socket->duplicate_fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(worker_socket->duplicate_fd, &address->any, address->length) < 0)
        return -errno;
    struct tracked_socket *tracked = find_or_add_socket(tracker, worker_socket->inode);
    if (!tracked)
        return -ENOMEM;
    tracked->owner_pid = worker_socket->pid;
    return 0;
}

/* Without CAP_NET_RAW, SO_BINDTODEVICE fails on a socket that already has an interface. A program that may
 * set it after bind() therefore keeps its own socket until listen(). */
static bool may_set_interface_later(const struct worker *worker, const struct endpoint *endpoint)
{
    const struct listener *listener = listener_find_by_address(worker->app, &endpoint->address);
    return listener && listener->endpoint.interface_index && !endpoint->interface_index &&
           !worker->definition->should_switch_user;
}

/* SO_REUSEPORT lets the socket bind next to the listening sockets of the primary. */
static int bind_beside_listener(struct socket_tracker *tracker, const struct worker_socket *worker_socket,
                                const struct address *address)
{
    setsockopt(worker_socket->duplicate_fd, SOL_SOCKET, SO_REUSEPORT, &(int){ 1 }, sizeof(int));
    return bind_in_primary(tracker, worker_socket, address);
}

static void warn_access_denied(struct socket_tracker *tracker)
{
    const struct worker *worker = tracker->worker;
    if (!tracker->has_warned && !worker->definition->config.socket_activation)
        log_printf(LOG_WARNING,
                   "%s[%d]: its ports cannot be shared, because drover may not inspect the process: "
                   "give drover CAP_SYS_PTRACE, or set socket_activation = true",
                   worker->app->name, worker->model.slot);
    tracker->has_warned = true;
}

static int handle_unix_bind(struct socket_tracker *tracker, const struct trapped_call *call,
                            struct address *address)
{
    struct worker *worker = tracker->worker;
    struct worker_socket worker_socket;
    if (!worker_socket_open(call, AF_UNIX, &worker_socket))
        return CALL_CONTINUES;
    struct tracked_socket *tracked = socket_tracker_find(tracker, worker_socket.inode);
    int result = tracked ? 0
                 : socket_path_resolve_server_address(worker, call, address)
                     ? replace_with_listener(tracker, &worker_socket,
                                             &(struct endpoint){ .address = *address }, &tracked)
                     : CALL_CONTINUES;
    struct worker_listener *worker_listener =
        result == 0 ? worker_listener_find(worker, tracked->listener_key) : nullptr;
    int mask = procfs_get_umask(call->thread_id);
    if (worker_listener && mask >= 0)
        socket_file_request_mode(worker_listener->listener, worker->definition, ~mask & ACCESSPERMS);
    worker_socket_close(&worker_socket);
    return result;
}

int socket_tracker_handle_bind(struct socket_tracker *tracker, const struct trapped_call *call)
{
    struct worker *worker = tracker->worker;
    struct address address;
    int result = worker_socket_read_address(call, &address);
    if (result == -EPERM)
        warn_access_denied(tracker);
    if (result == -EPERM && !bind_policy_allows_requested_addresses())
        return -EACCES;
    if (result == 0 && address.any.sa_family == AF_UNIX)
        return handle_unix_bind(tracker, call, &address);
    struct worker_socket worker_socket;
    if (result < 0 || address_get_port(&address) == 0 ||
        !worker_socket_open(call, address.any.sa_family, &worker_socket))
        return CALL_CONTINUES;

    struct endpoint endpoint = make_endpoint(&worker_socket, &address);
    bool is_configured = endpoint_is_configured(worker, &endpoint);
    struct tracked_socket *tracked = socket_tracker_find(tracker, worker_socket.inode);
    if (tracked)
        result = 0; /* A signal interrupted the call before the response, and it was restarted. */
    else if (!is_configured && worker->definition->config.listen.count > 0 &&
             bind_policy_allows_requested_addresses())
        result = CALL_CONTINUES;
    else if (may_set_interface_later(worker, &endpoint) && can_primary_bind(worker, &worker_socket, &address))
        result = bind_beside_listener(tracker, &worker_socket, &address);
    else if (is_configured || endpoint_is_held_by_primary(worker, &endpoint) ||
             !can_primary_bind(worker, &worker_socket, &address))
        result = replace_with_listener(tracker, &worker_socket, &endpoint, &tracked);
    else
        result = bind_in_primary(tracker, &worker_socket, &address);
    worker_socket_close(&worker_socket);
    return result;
}

/* The original socket stays tracked: each process forked since the bind may call listen() on it. */
static int replace_at_listen(struct socket_tracker *tracker, const struct trapped_call *call,
                             struct tracked_socket **tracked)
{
    pid_t binder_pid = (*tracked)->owner_pid;
    struct worker_socket worker_socket;
    if (!worker_socket_open(call, AF_INET, &worker_socket))
        return CALL_CONTINUES;
    struct address address;
    int result = address_from_socket(worker_socket.duplicate_fd, &address);
    if (result == 0) {
        struct endpoint endpoint = make_endpoint(&worker_socket, &address);
        result = replace_with_listener(tracker, &worker_socket, &endpoint, tracked);
    }
    if (result == 0 && procfs_is_in_session(binder_pid, tracker->worker->leader_pid))
        (*tracked)->owner_pid = binder_pid;
    worker_socket_close(&worker_socket);
    return result;
}

/* HAProxy, for one, pauses a listener with shutdown() and resumes it with listen(). */
static int resume_after_shutdown(const struct socket_tracker *tracker, const struct tracked_socket *tracked)
{
    struct worker_listener *worker_listener = worker_listener_find(tracker->worker, tracked->listener_key);
    return worker_listener && worker_listener->socket
               ? listen_socket_acquire(worker_listener, &(struct error){})
               : 0;
}

/* The call is not executed: the primary's socket already listens with drover's backlog, and Python would
 * lower it to 5. */
int socket_tracker_handle_listen(struct socket_tracker *tracker, const struct trapped_call *call)
{
    struct tracked_socket *tracked =
        socket_tracker_find(tracker, procfs_get_socket_inode(call->thread_id, call->fd));
    tracker->has_called_listen = true;
    if (!tracked) {
        address_probe_record_private_listen(&tracker->probe, tracker->worker, call);
        return CALL_CONTINUES;
    }
    int result = tracked->is_replaced ? resume_after_shutdown(tracker, tracked)
                                      : replace_at_listen(tracker, call, &tracked);
    if (result != 0)
        return result;
    if (!procfs_is_in_session(tracked->owner_pid, tracker->worker->leader_pid)) {
        tracked->owner_pid = procfs_get_thread_pid(call->thread_id);
        tracked->fd = call->fd;
    }
    start_confirmation(tracker, tracked);
    return 0;
}

void socket_tracker_init(struct socket_tracker *tracker, struct worker *worker)
{
    *tracker = (struct socket_tracker){ .worker = worker };
    ev_init(&tracker->confirm_timer, on_confirm_timer);
}

void socket_tracker_deinit(struct socket_tracker *tracker)
{
    ev_timer_stop(EV_DEFAULT, &tracker->confirm_timer);
    address_probe_deinit(&tracker->probe);
    while (tracker->sockets)
        remove_socket(tracker, tracker->sockets);
}

const struct snapshot_schema tracked_socket_schema = {
    SCHEMA_FIELDS(FIELD(struct tracked_socket, inode, "inode"),
                  FIELD(struct tracked_socket, is_replaced, "seated"),
                  FIELD(struct tracked_socket, listener_key, "seat_key"),
                  FIELD(struct tracked_socket, owner_pid, "process"), FIELD(struct tracked_socket, fd, "fd"),
                  FIELD(struct tracked_socket, is_confirming, "settling")),
};

void socket_tracker_on_restored(struct socket_tracker *tracker)
{
    FOR_EACH (tracked, tracker->sockets)
        if (tracked->is_confirming)
            start_confirmation(tracker, tracked);
}
