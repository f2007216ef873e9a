/* Derives the next step of a start, respawn, reload, scale, recycle or stop from the desired state, the
 * actual state and the time. The caller executes the action and calls again, until it gets ACTION_WAIT. */
#pragma once

#include "supervisor/model/action.h"

[[nodiscard]] struct action reconcile(const struct app_model *model, msec_t now);
/* The same, but first looks beside `previous`, the action that was just executed, so that an action on each
 * of many workers does not search from the start. `previous` is zeroed at the start of a pass. */
[[nodiscard]] struct action reconcile_near(const struct app_model *model, const struct action *previous,
                                           msec_t now);

/* How many of `worker_count` slots a rollout replaces at once. */
int rollout_get_batch_size(const struct app_config *config, int worker_count);
