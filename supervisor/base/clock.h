/* The clock for all of the primary's deadlines. */
#pragma once

#include "common/util.h"

/* Returns monotonic time minus any long pause of the primary itself, so that pausing a VM expires no
 * deadline. */
msec_t clock_get_ms(void);
/* The total duration that clock_get_ms has subtracted. */
extern msec_t clock_paused_ms;
