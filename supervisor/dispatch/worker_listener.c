#include "supervisor/dispatch/worker_listener.h"

#include "supervisor/core/primary.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/dispatch/socket_file.h"
#include "supervisor/dispatch/systemd_sockets.h"
#include "supervisor/model/eligibility.h"

bool endpoint_is_configured(const struct worker *worker, const struct endpoint *endpoint)
{
    return endpoint_find_configured_address(&worker->definition->config, endpoint) != nullptr;
}

bool endpoint_is_held_by_primary(const struct worker *worker, const struct endpoint *endpoint)
{
    FOR_EACH (listener, worker->app->listeners)
        if (listener->endpoint.is_datagram == endpoint->is_datagram &&
            address_get_port(&listener->endpoint.address) == address_get_port(&endpoint->address))
            return true;
    FOR_EACH (app, apps_get_first())
        FOR_EACH (listener, app->listeners)
            if (!listener->endpoint.is_datagram &&
                address_is_equal(&listener->endpoint.address, &endpoint->address))
                return true;
    return app_has_passed_socket(worker->app, &endpoint->address);
}

void worker_listener_mark_listening(struct worker_listener *worker_listener)
{
    if (listener_has_fixed_address(worker_listener->listener))
        worker_report_listening(worker_listener->worker);
    worker_listener->is_listening = true;
    worker_mark_dirty(worker_listener->worker);
}

struct worker_listener *worker_listener_find(const struct worker *worker, int key)
{
    FOR_EACH (worker_listener, worker->listeners)
        if (worker_listener->key == key)
            return worker_listener;
    return nullptr;
}

bool worker_listener_accepts_directly(const struct worker_listener *worker_listener)
{
    return !worker_listener->worker->runtime->supports_dispatch || worker_listener->is_delegated ||
           worker_listener->listener->endpoint.is_datagram;
}

static bool can_receive_connections(const struct worker_listener *worker_listener)
{
    return worker_listener->is_listening && worker_listener->worker->model.is_eligible &&
           (!worker_listener->socket || worker_listener->socket->group_index >= 0);
}

/* Whether another app in the group of `listener` has a responsive worker for its connections. */
static bool has_responsive_peer(const struct listener *listener)
{
    FOR_EACH_GROUP_LISTENER (peer, listener) {
        if (peer == listener || peer->is_shutting_down)
            continue;
        FOR_EACH_WORKER_LISTENER (worker_listener, peer)
            if (worker_model_is_responsive(&worker_listener->worker->model) &&
                can_receive_connections(worker_listener))
                return true;
    }
    return false;
}

bool worker_listener_is_target(const struct worker_listener *worker_listener)
{
    return can_receive_connections(worker_listener) &&
           (worker_model_is_responsive(&worker_listener->worker->model) ||
            !has_responsive_peer(worker_listener->listener));
}

enum dispatch_mode worker_listener_get_mode(const struct worker_listener *worker_listener)
{
    const struct listener *listener = worker_listener->listener;
    enum dispatch_mode configured_mode = worker_listener->is_handoff_only
                                             ? DISPATCH_ROUND_ROBIN
                                             : worker_listener->worker->model.config->dispatch;
    if (configured_mode == DISPATCH_SHARED || listener->endpoint.is_datagram)
        return DISPATCH_SHARED;
    if (socket_file_is_pooled(listener, worker_listener->worker->model.config))
        return DISPATCH_REUSEPORT;
    if (listener_has_single_socket(listener))
        return worker_listener_accepts_directly(worker_listener) ? DISPATCH_SHARED : DISPATCH_ROUND_ROBIN;
    return worker_listener_accepts_directly(worker_listener) ? DISPATCH_REUSEPORT : configured_mode;
}

const struct address *worker_listener_get_address(const struct worker_listener *worker_listener)
{
    return &worker_listener->listener->bound_address;
}

unsigned worker_listener_count_queued(const struct worker_listener *worker_listener)
{
    /* Siblings or replacements empty a shared queue, unless the listener is shutting down. */
    if (!worker_listener->socket || worker_listener->listener->endpoint.is_datagram ||
        (worker_listener->socket->is_shared && !worker_listener->listener->is_shutting_down))
        return 0;
    return socket_get_backlog(worker_listener->socket->fd).queued_count;
}
