#include "supervisor/dispatch/held_address.h"

#include "supervisor/systemd/socket_activation.h"

static bool is_used_by(const struct listener *listener, const struct worker *worker)
{
    FOR_EACH (worker_listener, worker->listeners)
        if (worker_listener->listener == listener)
            return true;
    return false;
}

bool listener_is_held_for(const struct listener *listener, const struct worker *worker)
{
    if (listener->endpoint.is_datagram || !listener_has_fixed_address(listener) ||
        is_used_by(listener, worker) || (listener->slot >= 0 && listener->slot != worker->model.slot))
        return false;
    if (!listener->workers)
        return true;
    if (worker->model.phase != PHASE_STARTING)
        return false;
    FOR_EACH_WORKER_LISTENER (worker_listener, listener)
        if (worker_listener->worker->model.slot == worker->model.slot)
            return true;
    FOR_EACH (sibling, worker->app->model.workers)
        if (sibling->phase == PHASE_READY && !is_used_by(listener, worker_from_model(sibling)))
            return false;
    return true;
}

void held_addresses_visit(const struct worker *worker,
                          void (*visit)(void *context, const struct address *address), void *context)
{
    FOR_EACH (listener, worker->app->listeners)
        if (listener_is_held_for(listener, worker))
            visit(context, &listener->bound_address);
    FOR_EACH (passed, passed_sockets_get_first())
        if (passed_socket_is_stored(passed))
            visit(context, &passed->address);
}
