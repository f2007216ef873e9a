/* Ranks measured topologies, and builds the comparison's report that docs/drills.md describes. */
#pragma once

#include "supervisor/lab/topology.h"

/* Adds "setups", "recommendation" and "verdicts" to `report`, and appends to its "notes". `topologies` is
 * sorted by worker count and then type, and starts with the single process. */
void rank_topologies(const struct topology *topologies, size_t count, int cores, json_t *report);
