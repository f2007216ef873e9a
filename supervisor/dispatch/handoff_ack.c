/* Handles the responses to handoffs, which put connections back in a connection queue. */
#include <string.h>

#include "supervisor/core/primary.h"
#include "supervisor/dispatch/address_match.h"
#include "supervisor/dispatch/connection_queue.h"
#include "supervisor/dispatch/handoff.h"

static void schedule_dispatch(const struct worker *worker)
{
    FOR_EACH (worker_listener, worker->listeners)
        connection_queue_schedule_dispatch(worker_listener->listener);
}

void handoff_resume(struct worker *worker)
{
    worker->handoffs.refusing_until = 0;
    schedule_dispatch(worker);
}

void handoff_record_pong(struct worker *worker)
{
    worker->handoffs.migrated_count = 0;
    schedule_dispatch(worker);
}

/* Since the handoff, the worker may have closed its server, or a reload may have moved the app to a more
 * specific host. */
static struct listener *find_listener_for_connection(const struct worker *worker,
                                                     const struct worker_listener *worker_listener, int fd)
{
    struct address local;
    bool is_only_listener = worker_listener && !worker->app->listeners->next;
    struct listener *found = is_only_listener || address_from_socket(fd, &local) < 0
                                 ? nullptr
                                 : listener_find_by_address(worker->app, &local);
    return found || !worker_listener ? found : worker_listener->listener;
}

void handoff_acknowledge(struct worker *worker, bool is_accepted)
{
    struct handoff_state *handoffs = &worker->handoffs;
    if (handoff_count_unacknowledged(worker) == 0)
        return;
    struct handoff handoff;
    memcpy(&handoff, handoffs->unacknowledged.data, sizeof handoff);
    buffer_consume(&handoffs->unacknowledged, sizeof handoff);

    struct listener *listener =
        is_accepted || handoff.listener_key == 0
            ? nullptr
            : find_listener_for_connection(worker, worker_listener_find(worker, handoff.listener_key),
                                           handoff.fd);
    if (listener)
        connection_queue_push(
            listener, (struct queued_connection){ .fd = handoff.fd, .is_migrated = handoff.is_migrated });
    else
        close(handoff.fd);
    if (!is_accepted)
        handoffs->refusing_until = clock_get_ms() + HANDOFF_REFUSAL_BACKOFF_MS;
    if (handoff_count_unacknowledged(worker) == 0)
        schedule_dispatch(worker);
}

bool handoff_requeue_migrated(const struct worker *worker, int listener_key, int fd)
{
    /* A recovery replays the message, but the crashed primary may already have passed the connection on. */
    if (fd_get_flags(fd) & FD_SENT) {
        close(fd);
        return true;
    }
    struct listener *listener =
        find_listener_for_connection(worker, worker_listener_find(worker, listener_key), fd);
    if (listener)
        connection_queue_push(listener, (struct queued_connection){ .fd = fd, .is_migrated = true });
    else
        close(fd);
    return listener != nullptr;
}

void handoff_reclaim_all(struct worker *worker)
{
    channel_read_remaining(&worker->handoffs.block_channel);
    channel_close(&worker->handoffs.block_channel);
    while (handoff_count_unacknowledged(worker) > 0)
        handoff_acknowledge(worker, false);
    buffer_free(&worker->handoffs.unacknowledged);
}
