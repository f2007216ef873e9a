#include "supervisor/dispatch/prune.h"

#include "supervisor/core/primary.h"
#include "supervisor/dispatch/address_match.h"
#include "supervisor/dispatch/connection_queue.h"
#include "supervisor/dispatch/reuseport_group.h"

constexpr msec_t LINGER_MS = 10000;
constexpr msec_t HANDSHAKE_TIMEOUT_MS = 900;

static bool is_configured_in(const struct listener *listener, const struct app_config *config)
{
    struct address address = listener->endpoint.address;
    if (listener->slot > 0)
        address_set_port(&address, address_get_port(&address) - (unsigned)listener->slot);
    for (size_t i = 0; i < config->listen.count; i++)
        if (address_is_equal(&config->listen.items[i], &address))
            return !listener->endpoint.is_datagram && (listener->slot <= 0 || config->port_per_worker);
    return false;
}

/* Whether a worker uses a listener that was opened since the last start, restart or reload. */
static bool is_new_listener_in_use(const struct app *app)
{
    FOR_EACH (listener, app->listeners)
        if (listener_has_fixed_address(listener) && listener->opened_at >= app->supervision.changed_at &&
            listener->workers)
            return true;
    return false;
}

/* A worker becomes ready at its first address, and may be about to request another that the app had. A
 * worker that has closed its server may be about to exit, and its replacement will need the listener. */
static bool may_be_requested(const struct listener *listener)
{
    const struct app *app = listener->app;
    if (listener->closed_at && clock_get_ms() - listener->closed_at < LINGER_MS)
        return true;
    if (listener->is_configured ||
        (!listener->is_orphaned &&
         (listener->opened_at >= app->supervision.changed_at || is_new_listener_in_use(app))))
        return false;
    for (int slot = 0; slot < app->model.worker_count; slot++)
        if (listener->is_orphaned && model_is_slot_in_backoff(&app->model, slot))
            return true;
    FOR_EACH (worker_model, app->model.workers)
        if (clock_get_ms() - worker_model->phase_started_at < LINGER_MS)
            return true;
    return false;
}

static bool has_only_stopping_workers(const struct listener *listener)
{
    FOR_EACH_WORKER_LISTENER (worker_listener, listener)
        if (!worker_model_is_stopping(&worker_listener->worker->model))
            return false;
    return true;
}

/* If a wildcard listener covers the address, lets it take over before `listener` closes. */
static void supersede_listener(struct listener *listener)
{
    if (listener->superseded_at || listener->is_socket_activated || listener_is_shared(listener) ||
        !listener_has_targets(listener) || !has_only_stopping_workers(listener))
        return;
    listener->superseded_at = clock_get_ms();
    listener_disable_binding(listener);
}

static void transfer_connection(const struct listener *listener, int fd)
{
    struct address local;
    struct listener *target_listener =
        address_from_socket(fd, &local) < 0 ? nullptr : listener_find_by_address(listener->app, &local);
    if (target_listener)
        connection_queue_push(target_listener, (struct queued_connection){ .fd = fd });
    else
        close_if_open(&fd);
}

/* Transfers each queued connection to another listener that covers its address, or else closes it. */
static void transfer_connections(struct listener *listener)
{
    listener->superseded_at = clock_get_ms();
    for (int fd; (fd = connection_queue_pop(listener)) >= 0;)
        transfer_connection(listener, fd);
    FOR_EACH (socket,
              listener->endpoint.is_datagram || listener->is_socket_activated ? nullptr : listener->sockets)
        for (unsigned queued_count = socket_get_backlog(socket->fd).queued_count; queued_count > 0;
             queued_count--)
            transfer_connection(listener,
                                accept4(socket->fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

/* Whether a slot that uses `listener` has a worker or will get one. */
static bool has_active_slot(const struct listener *listener)
{
    const struct app_model *model = &listener->app->model;
    return model_is_active(model) && listener->slot < model->worker_count &&
           (listener->slot < 0 || !model->slots[listener->slot].is_respawn_disabled ||
            model->stable.config->schedule);
}

bool listeners_prune(struct app *app, bool should_close_discovered)
{
    const struct app_model *model = &app->model;
    bool is_postponed = false, is_converged = model_is_converged(model);
    for (struct listener *listener = app->listeners, *next; listener; listener = next) {
        next = listener->next;
        bool is_configured =
            is_configured_in(listener, model->stable.config) ||
            (model->rollout != ROLLOUT_NONE && is_configured_in(listener, model->candidate.config));
        bool is_slot_active = has_active_slot(listener);
        if (is_slot_active && !is_configured && is_converged)
            supersede_listener(listener);
        bool is_kept =
            is_slot_active && !listener->superseded_at && (is_configured || !should_close_discovered);
        if (is_kept || listener->workers || (!model->is_running && model->workers))
            continue;
        if (is_slot_active &&
            (listener->superseded_at ? clock_get_ms() - listener->superseded_at < HANDSHAKE_TIMEOUT_MS
                                     : may_be_requested(listener))) {
            is_postponed = true;
            continue;
        }
        if (is_slot_active && !listener_is_shared(listener))
            transfer_connections(listener);
        listener_free(listener);
    }
    return is_postponed;
}
