/* Passes drover's own options to Node without overriding any of the app's. */
#pragma once

#include <stdint.h>

#include "supervisor/base/spawn.h"

/* Returns whether the file name in `path` is that of Node. */
bool node_is_interpreter(const char *path);
/* Whether node_options_apply may read the app's files, and so must run in a private step. */
bool node_options_need_files(const struct spawn_options *spawn);
/* Call it after the runtime's prepare_spawn and its steps. It sets NODE_OPTIONS or replaces spawn->argv.
 * `heap_limit` is in bytes, or 0 for Node's default. */
[[nodiscard]] int node_options_apply(struct spawn_options *spawn, int64_t heap_limit, struct error *err);
