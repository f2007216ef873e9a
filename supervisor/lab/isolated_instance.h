/* Runs an isolated instance of an app: a separate primary with its own DROVER_HOME, and every port
 * remapped. */
#pragma once

#include "supervisor/config/invocation.h"
#include "supervisor/lab/target_app.h"

/* Resolves the configuration as `drover run` does, and reduces it to the one app to test. */
[[nodiscard]] int isolated_instance_select_app(const struct invocation *invocation, json_t **resolved_config,
                                               struct error *err);
/* Returns the status of the running app with the same name or script in the user's primary, or nullptr. */
json_t *isolated_instance_find_live_app(const json_t *resolved_config);
/* Fails if the isolated instance could remove a socket file of `live_app`. */
[[nodiscard]] int isolated_instance_check_live_app(const json_t *resolved_config, const json_t *live_app,
                                                   struct error *err);

/* Copies `resolved_config` without the settings that write the original's files or trigger actions. Set
 * `requested_address` first. Rejects an app whose ports cannot be remapped. */
[[nodiscard]] int isolated_instance_init(struct target_app *target, const json_t *resolved_config,
                                         struct error *err);
/* Starts the instance and waits until it has converged. Requires cleanup_process_start. */
[[nodiscard]] int isolated_instance_start(struct target_app *target, struct error *err);
/* Stops the instance, and returns its primary's wait status. */
int isolated_instance_stop(struct target_app *target);
/* Returns the instance's resolved config with a program that fails at startup. */
json_t *isolated_instance_make_failing_config(const struct target_app *target);
