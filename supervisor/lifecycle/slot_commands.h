/* Commands on some of an app's workers, which users name by id. Each adds its work, or its failure, to
 * `operation`. `slots` is an array of slot numbers; numbers that the app does not have are ignored. */
#pragma once

#include "supervisor/core/operation.h"

/* The slots stay empty until they are restarted or the app is reloaded. */
void app_stop_slots(struct app *app, const json_t *slots, struct operation *operation);
/* Scales down by the number of slots. Slot numbers have no gaps, so the ids above the new count move to the
 * freed slots, whose workers are replaced. `operation` does not wait for those replacements. */
void app_delete_slots(struct app *app, const json_t *slots, struct operation *operation);
/* Replaces the workers one at a time, spawning each replacement first. `operation` does not wait. */
void app_replace_slots(struct app *app, const json_t *slots, struct operation *operation);
