/* Opens and closes worker listeners. worker_listener.h declares these functions. */
#include <string.h>

#include "supervisor/core/primary.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/dispatch/listener.h"
#include "supervisor/dispatch/socket_assignment.h"

struct worker_listener *worker_listener_new(struct worker *worker, struct listener *listener, int key)
{
    struct worker_listener *worker_listener = malloc(sizeof *worker_listener);
    if (!worker_listener)
        return nullptr;
    *worker_listener = (struct worker_listener){
        .worker = worker, .listener = listener, .key = key, .next_in_listener = listener->workers
    };
    if (listener->workers)
        listener->workers->previous_in_listener = worker_listener;
    listener->workers = worker_listener;
    worker->last_listener_key = MAX(worker->last_listener_key, key);
    LIST_ADD_LAST(worker->listeners, worker_listener);
    worker_mark_dirty(worker);
    return worker_listener;
}

int worker_listener_open(struct worker *worker, const struct endpoint *endpoint,
                         struct worker_listener **result, struct error *err)
{
    size_t count = 0;
    FOR_EACH (worker_listener, worker->listeners)
        count++;
    if (count >= MAX_WORKER_LISTENERS)
        return error_set(err, EMFILE, "a worker may listen on at most %d addresses", MAX_WORKER_LISTENERS);
    struct listener *listener;
    int status =
        listener_find_or_open(worker->app, worker->definition, endpoint, worker->model.slot, &listener, err);
    free(worker->listen_error);
    bool is_bind_error = status == -EADDRINUSE || status == -EACCES || status == -EADDRNOTAVAIL;
    worker->listen_error = is_bind_error ? strdup(err->text) : nullptr;
    if (status < 0)
        return status;
    FOR_EACH (worker_listener, worker->listeners) {
        if (worker_listener->listener == listener) {
            *result = worker_listener;
            return 0;
        }
    }
    listener->closed_at = 0;
    listener->is_orphaned = false;
    *result = worker_listener_new(worker, listener, worker->last_listener_key + 1);
    if (!*result)
        return error_no_memory(err);
    (*result)->is_on_demand = !listener->is_configured &&
                              clock_get_ms() - worker->model.started_at > worker->model.config->ready_timeout;
    return 0;
}

int worker_listener_acquire_fd(struct worker_listener *worker_listener, struct error *err)
{
    return listen_socket_acquire(worker_listener, err) < 0 ? -err->code : worker_listener->socket->fd;
}

void worker_listener_require_handoff(struct worker_listener *worker_listener)
{
    if (worker_listener_accepts_directly(worker_listener))
        return;
    if (worker_listener->is_attached)
        worker_listener->worker->runtime->detach_listener(worker_listener);
    listen_socket_release(worker_listener);
    worker_listener->is_handoff_only = true;
    worker_mark_dirty(worker_listener->worker);
}

void worker_listener_delegate(struct worker_listener *worker_listener)
{
    worker_listener->is_delegated = true;
    /* Under round-robin dispatch it has no socket yet. Without one, it must keep taking handoffs. */
    if (listen_socket_acquire(worker_listener, &(struct error){}) < 0)
        worker_listener->is_delegated = false;
    worker_mark_dirty(worker_listener->worker);
}

static void worker_listener_free(struct worker_listener *worker_listener)
{
    listen_socket_release(worker_listener);
    FOR_EACH (listener, worker_listener->worker->app->listeners)
        targets_invalidate(listener);
    struct worker_listener *previous = worker_listener->previous_in_listener,
                           *next = worker_listener->next_in_listener;
    *(previous ? &previous->next_in_listener : &worker_listener->listener->workers) = next;
    if (next)
        next->previous_in_listener = previous;
    LIST_UNLINK(worker_listener->worker->listeners, worker_listener);
    worker_mark_dirty(worker_listener->worker);
    free(worker_listener);
}

void worker_listener_close(struct worker_listener *worker_listener)
{
    /* Some programs listen briefly to test whether a port is free, and then expect to be able to bind it. */
    struct listener *listener = worker_listener->listener;
    bool was_port_test =
        clock_get_ms() - listener->opened_at < worker_listener->worker->model.config->min_uptime &&
        !worker_model_is_stopping(&worker_listener->worker->model) &&
        worker_listener->worker->handoffs.unacknowledged.length == 0 &&
        worker_listener->worker->stats->totals.accepted == 0 &&
        listener_get_backlog(listener).queued_count == 0;
    if (!worker_model_is_stopping(&worker_listener->worker->model)) {
        listener->closed_at = clock_get_ms();
        listener->app->supervision.should_prune_listeners = true;
    }
    worker_listener_free(worker_listener);
    if (!listener->is_configured && (was_port_test || !listener_has_fixed_address(listener)) &&
        !listener->workers)
        listener_free(listener);
}

void worker_listeners_free(struct worker *worker)
{
    /* No replacement will request the addresses that only a worker of a removed slot used. */
    if (worker->listeners && worker->model.slot >= model_get_slot_count(&worker->app->model))
        worker->app->supervision.should_prune_listeners = true;
    /* A respawned or recycled worker may choose other addresses. */
    bool is_same_generation_next =
        !worker->is_drain_requested || worker->model.replace_reason != STOP_REASON_NONE;
    FOR_EACH (worker_listener, is_same_generation_next ? worker->listeners : nullptr) {
        worker_listener->listener->is_orphaned = true;
        worker->app->supervision.should_prune_listeners = true;
    }
    while (worker->listeners)
        worker_listener_free(worker->listeners);
}
