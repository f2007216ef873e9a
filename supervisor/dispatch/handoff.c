#include "supervisor/dispatch/handoff.h"

#include "common/socket_idle.h"
#include "supervisor/core/primary.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/dispatch/dispatch_observer.h"

constexpr size_t WINDOW_SIZE = 2 * HANDOFF_BATCH_SIZE;

size_t handoff_count_unacknowledged(const struct worker *worker)
{
    return worker->handoffs.unacknowledged.length / sizeof(struct handoff);
}

static bool is_refusing(const struct worker *worker)
{
    return worker->handoffs.refusing_until && clock_get_ms() < worker->handoffs.refusing_until;
}

static bool is_pong_overdue(const struct worker *worker)
{
    return worker->liveness.ping_sent_at &&
           clock_get_ms() - worker->liveness.ping_sent_at >= HANDOFF_RESPONSE_TIMEOUT_MS;
}

bool handoff_is_idle(const struct worker *worker)
{
    return handoff_count_unacknowledged(worker) == 0 && !is_refusing(worker) && !is_pong_overdue(worker);
}

bool handoff_check_recent_pong(struct worker *worker)
{
    if (!worker->runtime->supports_ping ||
        clock_get_ms() - worker->liveness.pong_received_at < HANDOFF_RESPONSE_TIMEOUT_MS)
        return true;
    dispatch_observer->on_ping_needed(worker);
    return false;
}

bool handoff_has_no_overdue_ack(const struct worker *worker)
{
    return !is_refusing(worker) && !is_pong_overdue(worker) &&
           (handoff_count_unacknowledged(worker) == 0 ||
            clock_get_ms() - worker->handoffs.sent_at < HANDOFF_RESPONSE_TIMEOUT_MS);
}

bool handoff_has_capacity(const struct worker *worker)
{
    return handoff_count_unacknowledged(worker) < WINDOW_SIZE && !is_refusing(worker);
}

uint64_t handoff_get_load(const struct worker *worker)
{
    return MIN(worker->stats->connections, INT32_MAX) + worker->handoffs.migrated_count;
}

static size_t send_handoffs(struct worker_listener *worker_listener, const int *fds, size_t count,
                            struct handoff handoff)
{
    struct worker *worker = worker_listener->worker;
    struct handoff_state *handoffs = &worker->handoffs;
    struct socket_idle_state idle_state =
        handoff.is_migrated ? socket_get_idle_state(fds[0]) : (struct socket_idle_state){};
    size_t sent_count = 0;
    if (buffer_reserve(&handoffs->unacknowledged, count * sizeof handoff))
        sent_count = worker->runtime->hand_off_connections(
            worker_listener, fds, count, idle_state.has_sent_data ? idle_state.idle_time : -1);
    handoffs->unacknowledged.has_failed = false;
    if (handoff_count_unacknowledged(worker) == 0)
        handoffs->sent_at = clock_get_ms();
    handoffs->refusing_until = sent_count == 0 ? clock_get_ms() + HANDOFF_REFUSAL_BACKOFF_MS : 0;
    handoffs->migrated_count += handoff.is_migrated ? sent_count : 0;
    for (size_t i = 0; i < sent_count; i++) {
        handoff.fd = fds[i];
        buffer_append(&handoffs->unacknowledged, &handoff, sizeof handoff);
    }
    return sent_count;
}

size_t handoff_send(struct worker_listener *worker_listener, const int *fds, size_t count, bool is_migrated)
{
    return send_handoffs(
        worker_listener, fds, count,
        (struct handoff){ .listener_key = worker_listener->key, .is_migrated = is_migrated });
}

bool handoff_send_probe(struct worker_listener *worker_listener, int fd)
{
    return handoff_has_capacity(worker_listener->worker) &&
           send_handoffs(worker_listener, &fd, 1, (struct handoff){}) == 1;
}
