/* Records each worker's measurements once in each sample interval. */
#pragma once

#include "supervisor/core/worker.h"

/* `on_interval` is called once in each interval. The counts of workers that already exist are not recorded
 * again. */
void sampler_start(void (*on_interval)(void));
/* Records what `worker` has counted since its last sample. */
void sampler_record_counters(struct worker *worker);
