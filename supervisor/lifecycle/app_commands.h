/* Commands on whole apps. Each adds its work, or its failure, to `operation`. */
#pragma once

#include "supervisor/core/operation.h"

/* The effect on an app that is already running. A new or stopped app is started in every mode. */
enum update_mode {
    UPDATE_NONE,
    UPDATE_RELOAD,
    UPDATE_RESTART,
};

/* Applies a resolved config (see app_definition.h). An app that cannot become ready fails `operation`, and is
 * left errored unless `retries_start`. Returns false if an error prevented all changes. Optional keys:
 *
 *   "stopped": true                 adds the new apps without starting them
 *   "is_rollback": true             runs neither pre_deploy nor post_deploy, and opens no rollback_window
 *   "needs_client": true            cancels an update if its client disconnects during pre_deploy
 *   "counts": {NAME: N}             overrides an app's worker count
 *   "stopped_slots": {NAME: [SLOT]} leaves these slots empty
 *   "settings"                      replaces the primary's settings if it is not empty, or with "whole": true
 */
bool apps_apply_config(const json_t *resolved_config, enum update_mode mode, bool retries_start,
                       struct operation *operation);
/* Resolves the config sources of `apps` again and applies the result (config_resolver.c). `env`, unless
 * nullptr, replaces the stored environment. If `app_count` is 0, as on SIGHUP, it updates every running app,
 * and starts or deletes the apps that were added to or removed from the file given to `drover run`. */
void apps_resolve_and_apply(struct app *const *apps, size_t app_count, enum update_mode mode, json_t *env,
                            struct operation *operation);

void app_stop(struct app *app, struct operation *operation);
/* The app is freed once its workers have exited, and never before this returns. */
void app_delete(struct app *app, struct operation *operation);
void app_scale(struct app *app, int worker_count, struct operation *operation);
/* Starts one run of a scheduled app. Returns false if it is stopped, or its last run has not ended. */
bool app_run_job(struct app *app);
/* Kills all workers of a stopped app without draining them. */
void app_kill_workers(struct app *app);
