/* Supplies each app's model with the state of the apps that it depends on, or that depend on it, and executes
 * the decisions of model/dependency_policy.h. */
#pragma once

#include "common/buffer.h"
#include "supervisor/core/worker.h"

/* Returns the worst status among config->depends_on, and appends its cause to `description`. */
enum dependency_status dependencies_get_status(const struct app_config *config, struct buffer *description);
/* Whether an app that has workers depends on `app`. */
bool dependencies_has_dependents(const struct app *app);
/* Call before a failure of one of the workers of `app` is applied. */
void dependencies_sample_peers(struct app *app);
/* Reports an ACTION_FAIL_START or ACTION_ABORT_START that precedes the first spawn. */
void dependencies_report_failed_start(struct app *app, const struct action *action, const char *description);
/* Call after each reconciliation pass. Releases the starts and stops that no longer have to wait. */
void dependencies_update(void);
