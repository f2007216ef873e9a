/* Starts work without a command: the schedule, cron_restart and watch settings. */
#pragma once

#include "supervisor/core/app.h"

/* Registers the app_observer that keeps each app's triggers current. */
void triggers_start(void);
/* Returns a job's last result, next run and counters, for status reports; nullptr for an app with no
 * schedule. */
json_t *triggers_describe_job(const struct app *app);

json_t *triggers_serialize(const struct app *app);
[[nodiscard]] int triggers_deserialize(struct app *app, const json_t *state, struct error *err);
