/* Runs commands that change an app, and keeps the output and result of the latest ones. An operation does not
 * depend on the connection that started it. Every function is thread-safe.
 *
 * An operation is {"id", "app", "action", "state": running|succeeded|failed, "output", "started", "ended"}.
 */
#pragma once

#include "supervisor/base/json.h"
#include "supervisor/base/string_list.h"

/* Starts `drover ARGUMENTS`. Returns the operation's id, or -EBUSY if too many are running. */
[[nodiscard]] int operation_start(const char *app_name, const char *action,
                                  const struct string_list *arguments, struct error *err);
/* Returns nullptr if `id` is unknown. If `should_wait` is true, first waits until the operation has ended. */
json_t *operation_get_json(int id, bool should_wait);
/* Newest first. */
json_t *operations_get_json(void);
