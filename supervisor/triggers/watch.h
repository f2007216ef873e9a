/* The `watch` setting: reports when an app's files have changed and then stayed unchanged for watch_delay.
 * All file system access happens in a watcher process (watcher.h), so a slow disk cannot block the primary.
 */
#pragma once

#include "supervisor/config/app_definition.h"

struct watch;

typedef void watch_callback(void *context, const char *path);

/* Returns `old` if its settings match `definition`. Otherwise frees it and returns a new watch, or nullptr if
 * there is nothing to watch or after a failure, which is logged. */
struct watch *watch_update(struct watch *old, const struct app_definition *definition,
                           watch_callback *on_change, void *context);
void watch_free(struct watch *watch);
/* Sends the log and pid files of all apps to the watchers, which ignore them. Call it when a definition
 * changes. */
void watches_update_output_files(void);

/* Whether a change has been detected and watch_delay has not yet elapsed. */
bool watch_is_pending(const struct watch *watch);
/* Reports the last change again, after watch_delay. */
void watch_restart_delay(struct watch *watch);

/* The previous program's watcher keeps reporting until the new one has scanned the tree, so that an upgrade
 * misses no change. `watch` may be nullptr. */
json_t *watch_serialize_watcher(const struct watch *watch);
[[nodiscard]] int watch_deserialize_watcher(struct watch *watch, const json_t *state, struct error *err);
