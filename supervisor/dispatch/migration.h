/* Receives the idle connections that workers return, and limits them to the descriptors that the primary
 * can hold. A connection that the primary has no room for stays with its worker. */
#pragma once

#include "supervisor/dispatch/worker_listener.h"

enum migration_cause { MIGRATION_REQUESTED, MIGRATION_LOOP_BLOCKED };

/* Returns how many connections `worker` may return now without waiting for a confirmation of each. */
unsigned migration_get_quota(struct worker *worker);
/* For a worker that keeps its connection until the primary confirms it: whether to refuse the next one. */
bool migration_should_refuse(struct worker *worker);
/* Queues a connection of the listener `listener_key` for another worker. Takes ownership of `fd`. */
void migration_receive(struct worker *worker, int listener_key, int fd, enum migration_cause cause);
/* Whether a sibling serves while `worker` drains. Otherwise clients wait for the end of the drain. */
bool migration_has_successor(const struct worker *worker);
