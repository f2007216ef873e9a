/* Selects the release that `drover resurrect` starts. The history may be newer than the saved apps. */
#pragma once

#include "supervisor/base/instance_paths.h"
#include "supervisor/base/json.h"

/* Updates the "source" of the saved `app` for its last good release. If a later release failed, it also sets
 * "definition", which must be started without resolving the source. Fails if only rejected code is on disk.
 */
[[nodiscard]] int saved_app_select_release(json_t *app, const struct instance_paths *paths,
                                           struct error *err);
