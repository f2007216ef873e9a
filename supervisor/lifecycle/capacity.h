/* Estimates how many workers fit in the CPU and memory limits of the machine and the cgroup. */
#pragma once

#include "supervisor/core/worker.h"

/* How many more of the app's workers fit in the memory that is available. */
int capacity_get_headroom(const struct app *app);
/* Returns a Node worker's heap limit in bytes, from its share of the cgroup's memory, or 0 if Node's
 * default applies. */
int64_t capacity_get_heap_limit(const struct worker *worker);
/* Whether one more worker would have both CPU and memory. */
bool capacity_allows_growth(const struct app *app);
