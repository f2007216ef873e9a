/* Validates the depends_on settings of a file's apps. */
#pragma once

#include "supervisor/config/raw_settings.h"

/* Rejects an unknown name or a cycle. Apps that --only excludes are included. */
[[nodiscard]] int dependency_graph_validate(const struct raw_config *raw_config, struct error *err);
