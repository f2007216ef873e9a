/* Shares one `drover status --json` among concurrent requests, so that the primary's load does not depend on
 * the number of clients. */
#pragma once

#include "supervisor/base/json.h"

/* Returns a report that was requested at most `max_age` before this call, or nullptr. Other threads share it,
 * so the caller must not modify it. If no primary is running, its "primary" is null. */
json_t *status_cache_get(msec_t max_age, struct error *err);
