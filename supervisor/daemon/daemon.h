/* Initializes the primary process, and runs its event loop: libev's default loop, on which all of it runs. */
#pragma once

#include "common/error.h"

/* Sets up the loop, the limits and each module's `init`. Signals stay blocked until daemon_run. */
[[nodiscard]] int daemon_init(struct error *err);
/* Runs the loop until shutdown, stops all modules, and returns the exit status. */
int daemon_run(void);
