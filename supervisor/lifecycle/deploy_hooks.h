/* Runs pre_deploy and post_deploy, one hook at a time for each app, and holds back the update of a running
 * app until its dependencies are ready and its pre_deploy has succeeded. */
#pragma once

#include "supervisor/core/operation.h"

struct deferred_update {
    json_t *resolved_config; /* with one app */
    int mode;                /* an enum update_mode */
    void (*apply)(const struct deferred_update *update, struct operation *operation);
};

/* Queues `update`, and takes ownership of its resolved_config. */
void deploy_hooks_defer_update(const struct app_definition *definition, struct deferred_update update,
                               struct operation *operation);
/* Whether an update of `app` is queued, which a later one must not overtake. */
bool deploy_hooks_has_deferred_update(const struct app *app);
/* Returns the operation to which the rollout of `definition` is added, and which the caller must release. If
 * it succeeds, post_deploy runs before `operation` completes. */
struct operation *deploy_hooks_wrap_operation(const struct app_definition *definition,
                                              struct operation *operation);
/* Cancels the queued updates and the running hook of `app`. `operation` waits for that hook to exit. */
void deploy_hooks_cancel(const struct app *app, struct operation *operation);
/* Call after each reconciliation pass. Starts the hooks and applies the updates that are due. */
void deploy_hooks_update(void);
bool deploy_hooks_are_pending(void);
