/* Passes connections to a worker over its IPC channel. The primary keeps its own descriptor until the
 * worker acknowledges. An unacknowledged connection is still in the channel, so it is sent again only
 * after a refusal or the worker's exit. handoff_ack.c implements the functions that handle responses. */
#pragma once

#include "supervisor/dispatch/worker_listener.h"

/* How long a worker gets no handoff after it refuses one, which it does when it is out of descriptors. */
constexpr msec_t HANDOFF_REFUSAL_BACKOFF_MS = 100;
constexpr msec_t HANDOFF_RESPONSE_TIMEOUT_MS = 15;

struct handoff {
    int fd;
    int listener_key; /* 0 for a health probe, which must not be sent to another worker */
    bool is_migrated;
};

/* Returns how many of `fds` were sent, from the first on, and takes ownership of those. */
size_t handoff_send(struct worker_listener *worker_listener, const int *fds, size_t count, bool is_migrated);
bool handoff_send_probe(struct worker_listener *worker_listener, int fd);
/* Records that `worker` accepted or refused its oldest unacknowledged connection. */
void handoff_acknowledge(struct worker *worker, bool is_accepted);
/* Ends the backoff after a refusal, because `worker` has capacity again. */
void handoff_resume(struct worker *worker);
/* Queues an idle connection that `worker` has returned, and takes ownership of `fd`. Returns false if the app
 * no longer listens on its address. */
bool handoff_requeue_migrated(const struct worker *worker, int listener_key, int fd);
/* Requeues the unacknowledged connections of `worker`, which has exited and whose channel is read to EOF. */
void handoff_reclaim_all(struct worker *worker);

/* Retries the connections that waited for a pong from `worker`, whose statistics are now current. */
void handoff_record_pong(struct worker *worker);
/* Returns whether `worker` sent a pong within HANDOFF_RESPONSE_TIMEOUT_MS, or cannot be pinged. If not, pings
 * it. */
bool handoff_check_recent_pong(struct worker *worker);

size_t handoff_count_unacknowledged(const struct worker *worker);
/* Whether `worker` has no unacknowledged handoff, overdue pong or recent refusal. */
bool handoff_is_idle(const struct worker *worker);
/* Like handoff_is_idle, but allows handoffs that are less than HANDOFF_RESPONSE_TIMEOUT_MS old. */
bool handoff_has_no_overdue_ack(const struct worker *worker);
bool handoff_has_capacity(const struct worker *worker);
/* Returns the open connections of `worker`, plus those migrated to it since its last pong. */
uint64_t handoff_get_load(const struct worker *worker);
