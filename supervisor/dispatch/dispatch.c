#include "supervisor/dispatch/dispatch.h"

#include "supervisor/base/sockdiag.h"
#include "supervisor/core/primary.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/dispatch/balance.h"
#include "supervisor/dispatch/connection_queue.h"
#include "supervisor/dispatch/group_order.h"
#include "supervisor/dispatch/reuseport_group.h"
#include "supervisor/dispatch/socket_assignment.h"
#include "supervisor/dispatch/socket_file.h"
#include "supervisor/dispatch/stall_detector.h"
#include "supervisor/dispatch/steering.h"
#include "supervisor/systemd/fd_store.h"

/* How long a stop waits for half-open connections. A SYN flood's would never complete. */
constexpr msec_t HANDSHAKE_TIMEOUT_MS = 3000;
/* The minimum wait, since the kernel does not list a handshake that uses a SYN cookie. On loopback,
 * handshakes are delayed only by scheduling. */
constexpr msec_t HANDSHAKE_GRACE_MS = 200;
constexpr msec_t LOOPBACK_GRACE_MS = 20;

/* If no socket can be opened for the worker, it still receives connections by handoff. */
static void update_attachment(struct worker_listener *worker_listener)
{
    const struct worker_model *worker_model = &worker_listener->worker->model;
    struct error err;
    if (worker_listener_accepts_directly(worker_listener) ||
        worker_listener_get_mode(worker_listener) == DISPATCH_ROUND_ROBIN)
        return;
    if (!worker_listener->is_attached && worker_listener_is_target(worker_listener) &&
        listen_socket_acquire(worker_listener, &err) == 0) {
        worker_listener->is_attached = true;
        worker_enqueue_record(worker_listener->worker);
        worker_listener->worker->runtime->attach_listener(worker_listener, worker_listener->socket->fd);
    } else if (worker_listener->is_attached && worker_listener->socket->is_shared &&
               worker_model->phase == PHASE_READY && !worker_model->is_eligible &&
               !worker_model->is_unresponsive) {
        worker_listener->worker->runtime->detach_listener(worker_listener);
        listen_socket_release(worker_listener);
    }
}

static bool is_slot_served(const struct app_model *model, int slot)
{
    FOR_EACH (worker_model, model->workers)
        if (worker_model->is_eligible && worker_model->served_slot == slot)
            return true;
    return false;
}

/* A relay hides the client's address, so a plain program's connections stay queued if a starting worker
 * will take over their socket. */
static bool will_starting_worker_take_socket(const struct listener *listener)
{
    const struct app_model *model = &listener->app->model;
    FOR_EACH (worker_model, model->workers) {
        const struct worker *worker = worker_from_model(worker_model);
        bool has_socket = false;
        FOR_EACH (worker_listener, worker->listeners)
            has_socket |= worker_listener->listener == listener && worker_listener->socket;
        if (!has_socket && !worker->runtime->supports_dispatch && worker_model->phase == PHASE_STARTING &&
            !worker_needs_empty_socket(worker) && model->slots[worker_model->slot].failure_count < 2 &&
            !is_slot_served(model, worker_model->slot))
            return true;
    }
    return false;
}

/* The primary never accepts from a socket that a plain program holds, which may have made it blocking. */
static void assign_roles(struct listener *listener)
{
    bool should_accept = listener_has_targets(listener) &&
                         (listener->is_shutting_down || !will_starting_worker_take_socket(listener));
    FOR_EACH (socket, listener->sockets) {
        socket->next_role =
            should_accept && socket->group_index >= 0 ? SOCKET_ROLE_ACCEPTED : SOCKET_ROLE_IDLE;
        socket->sampled_holder = nullptr;
    }
    FOR_EACH_WORKER_LISTENER (worker_listener, listener) {
        struct listen_socket *socket = worker_listener->socket;
        if (!socket)
            continue;
        const struct worker_model *worker_model = &worker_listener->worker->model;
        bool should_sample =
            socket->group_index >= 0 &&
            (worker_listener_is_target(worker_listener) ||
             (worker_listener_accepts_directly(worker_listener) && worker_model->is_unresponsive));
        /* During a shutdown the primary empties the accept queues itself, so that it knows when every
         * connection is handed off. */
        if (should_sample &&
            (!listener->is_shutting_down || worker_listener_accepts_directly(worker_listener))) {
            socket->next_role = SOCKET_ROLE_SAMPLED;
            socket->sampled_holder = socket->is_shared ? nullptr : worker_listener;
        } else if (worker_listener_accepts_directly(worker_listener) &&
                   socket->next_role == SOCKET_ROLE_ACCEPTED) {
            socket->next_role = SOCKET_ROLE_IDLE;
        }
    }
    FOR_EACH (socket, listener->sockets) {
        if (socket->role == socket->next_role)
            continue;
        ev_io_stop(EV_DEFAULT, &socket->watcher);
        ev_timer_stop(EV_DEFAULT, &socket->sample_timer);
        socket->role = socket->next_role;
        if (socket->role == SOCKET_ROLE_ACCEPTED)
            connection_queue_watch_socket(socket);
        if (socket->role == SOCKET_ROLE_SAMPLED)
            stall_detector_watch_socket(socket);
    }
}

bool dispatch_update(struct app *app)
{
    bool is_steered = true;
    FOR_EACH (listener, app->listeners) {
        if (listener->endpoint.is_datagram)
            continue;
        FOR_EACH_GROUP_LISTENER (peer, listener)
            FOR_EACH_WORKER_LISTENER (worker_listener, peer)
                update_attachment(worker_listener);
        FOR_EACH_GROUP_LISTENER (peer, listener)
            connection_queue_update(peer);
        steering_update(listener);
        group_order_verify(listener);
        FOR_EACH_GROUP_LISTENER (peer, listener)
            assign_roles(peer);
        is_steered &= !listener->group->is_steering_stale;
    }
    return is_steered;
}

/* A relay is a new connection to the listener, which the kernel would refuse once binding is disabled. */
static bool needs_relay(const struct listener *listener)
{
    bool has_unserved_connections = connection_queue_get_length(listener) > 0;
    FOR_EACH (socket, listener->sockets)
        has_unserved_connections |=
            listen_socket_is_free(socket) && socket_get_backlog(socket->fd).queued_count > 0;
    FOR_EACH_WORKER_LISTENER (worker_listener, listener)
        if (has_unserved_connections && worker_listener_accepts_directly(worker_listener) &&
            worker_listener_is_target(worker_listener))
            return true;
    return false;
}

static void shut_down_listener(struct listener *listener)
{
    bool is_unix = listener->bound_address.any.sa_family == AF_UNIX;
    if (is_unix && !listener->is_shutting_down && needs_relay(listener))
        return;
    const struct runtime_ops *runtime = listener->workers ? listener->workers->worker->runtime : nullptr;
    if (!listener->is_shutting_down && runtime && runtime->on_listener_shutdown)
        runtime->on_listener_shutdown(listener->workers);
    if (is_unix && !listener->is_shutting_down)
        socket_file_remove(listener);
    listener->is_shutting_down = true;
    if (!is_unix && !needs_relay(listener))
        reuseport_group_disable_if_shut_down(listener);
}

static msec_t get_handshake_grace(const struct listener *listener)
{
    const struct app *app = listener->app;
    if (listener->bound_address.any.sa_family == AF_UNIX)
        return 0;
    if (!address_is_loopback(&listener->bound_address))
        return HANDSHAKE_GRACE_MS;
    return app->model.stopped_at < app->watchdog.active_until ? LOOPBACK_GRACE_MS : 0;
}

static bool awaits_handshake(const struct listener *listener)
{
    msec_t elapsed = clock_get_ms() - listener->app->model.stopped_at, grace = get_handshake_grace(listener);
    return elapsed < grace ||
           (grace == HANDSHAKE_GRACE_MS && elapsed < HANDSHAKE_TIMEOUT_MS && listener->is_bind_disabled &&
            sockdiag_has_handshake(&listener->bound_address));
}

bool dispatch_begin_shutdown(struct app *app)
{
    bool is_pending = balance_cancel_migration(app);
    FOR_EACH (listener, app->listeners) {
        /* A socket that systemd holds keeps queueing connections for the next primary. */
        bool is_retained = listener->is_socket_activated || fd_store_is_retaining();
        if (listener->endpoint.is_datagram || !listener->sockets)
            continue;
        if (is_retained) {
            is_pending |= connection_queue_stop_accepting(listener);
            continue;
        }
        shut_down_listener(listener);
        /* In this order, a handshake that completes between the two checks is not missed. */
        is_pending |= awaits_handshake(listener) || listener_get_backlog(listener).queued_count > 0;
    }
    return is_pending;
}

void dispatch_close_unused_sockets(struct app *app)
{
    FOR_EACH (listener, app->listeners) {
        bool is_needed = !listener->is_shutting_down;
        FOR_EACH (worker_model, app->model.workers)
            is_needed |= !worker_model_is_stopping(worker_model);
        FOR_EACH_WORKER_LISTENER (worker_listener, listener)
            is_needed |= worker_listener_accepts_directly(worker_listener);
        if (!is_needed)
            listener_close_sockets(listener);
    }
}

void dispatch_cancel_shutdown(struct app *app)
{
    FOR_EACH (listener, app->listeners) {
        /* The file of a Unix socket has been removed, so the socket must be bound again. */
        if (listener->is_shutting_down && address_get_path(&listener->bound_address))
            listener_close_sockets(listener);
        if (listener->is_bind_disabled && !listener->superseded_at)
            listener_reopen(listener);
        listener->is_shutting_down &= listener->is_bind_disabled;
        connection_queue_resume_accepting(listener);
    }
}
