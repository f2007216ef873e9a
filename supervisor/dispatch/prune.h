/* Decides when an app's listeners are closed. */
#pragma once

#include "supervisor/core/app.h"

/* Closes the listeners of `app` that no worker uses and no definition configures. Those that only workers
 * requested are kept for a respawn, unless `should_close_discovered`. Returns true if closing one was
 * postponed. */
bool listeners_prune(struct app *app, bool should_close_discovered);
