/* Creates a worker and spawns its process, with the environment, limits and user of its generation. */
#pragma once

#include "supervisor/core/worker.h"

[[nodiscard]] int launch_worker(struct app *app, int slot, const struct generation *generation,
                                struct error *err);
