/* The worker listeners that may receive a listener's connections, and the slot of each sticky bucket. */
#pragma once

#include "common/buffer.h"
#include "supervisor/dispatch/sticky.h"
#include "supervisor/dispatch/worker_listener.h"

struct target_set {
    struct buffer entries; /* an array of struct worker_listener * */
    int sticky_slot_count; /* the slots in `bucket_owners`; 0 unless the listener is sticky */
    uint8_t bucket_owners[STICKY_BUCKET_COUNT];
};

/* Recomputes listener->targets from the model. */
void targets_update(struct listener *listener);
/* Empties the targets of every listener in the group of `listener`. The caller must mark their apps dirty, so
 * that targets_update runs before the loop sleeps. */
void targets_invalidate(const struct listener *listener);

bool listener_has_targets(const struct listener *listener);
/* Returns the array of targets, and stores its length in `count`. */
struct worker_listener *const *targets_get_entries(const struct listener *listener, size_t *count);
/* Returns the target that gets the canary's share of the connections, or nullptr if all get equal shares. */
struct worker_listener *targets_find_canary(const struct listener *listener);
/* Returns the target that serves the sticky clients of `slot`, or nullptr while they must wait. */
struct worker_listener *targets_find_by_slot(const struct listener *listener, int slot);
