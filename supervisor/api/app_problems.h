/* The conditions under which a running app is not reported as online. */
#pragma once

#include "supervisor/base/json.h"
#include "supervisor/dispatch/listener.h"

/* Returns a new array of the names of the conditions that hold: "stalled", "crash_loop", "failed_slot" and
 * "unserved_port". Returns nullptr if out of memory. */
json_t *app_list_problems(const struct app *app);
/* Whether the primary holds the address of `listener` for an active app, and no worker accepts from it. */
bool listener_is_unserved(const struct listener *listener);
