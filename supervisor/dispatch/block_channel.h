/* The channel to a worker's block watcher (worker/common/block_watcher.h): a thread that returns idle
 * connections while the worker's event loop is blocked. It carries three messages of common/wire.h. */
#pragma once

#include "supervisor/core/worker.h"

/* Takes ownership of `fd`, and closes any previous channel of `worker`. */
void block_channel_open(struct worker *worker, int fd);
/* Whether the watcher of `worker` may be returning connections now. */
bool block_channel_is_migrating(const struct worker *worker);

extern const struct channel_options block_channel_options;
