/* Keeps each app's release history current, and tells the model whether the stable generation is restorable.
 * Both need the disk, so a `drover record-releases` child process does the work. Its stdin is
 *
 *   {"state_directory", "log_directory", "requests": [{"app", "stable": GENERATION, "candidate": GENERATION,
 *                                                      "rejected": KEY, "good": bool, "check": bool}]}
 *
 * where a GENERATION is {"key", "started_us", "definition", "source", "may_be_overwritten"}. Its stdout is
 * {APP: TEXT}, for each app whose history could not be updated or whose check found that it is not
 * restorable. */
#pragma once

#include "supervisor/core/app.h"

/* Call after each reconciliation pass of `app`. Returns when it must be called again. */
msec_t release_monitor_update(struct app *app, msec_t now);
/* Records that `generation` was rejected, and checks the stable generation again. */
void release_monitor_record_rejection(struct app *app, int generation);
/* Whether a change of `app` is not yet recorded. The app is marked dirty when that ends. */
bool release_monitor_is_pending(const struct app *app);
