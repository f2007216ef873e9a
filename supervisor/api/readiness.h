/* Computes whether this machine should receive traffic, for /readyz and the HAProxy agent check. */
#pragma once

#include "common/buffer.h"
#include "supervisor/core/worker.h"

struct readiness {
    int desired_count; /* 0 for an app that is deliberately stopped, or scheduled */
    int healthy_count;
};

struct readiness readiness_get_counts(const struct app *app);

/* Returns the percentage, 1 to 100, of desired workers that are healthy in `app_name`, or the minimum over
 * all apps if it is nullptr. Returns 0 if no worker is healthy, no app is running, or the primary is
 * stopping. Appends one line per app, or the reason, to `explanation`. */
int readiness_get_percent(const char *app_name, struct buffer *explanation);
