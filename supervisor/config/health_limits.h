/* The limits of health_url probes. The primary enforces them, and drills derive their deadlines from them. */
#pragma once

#include "supervisor/config/config.h"

/* A worker is replaced after this many consecutive failed probes. */
constexpr int HEALTH_FAILURE_THRESHOLD = 3;

/* Returns the timeout of one probe. */
static inline msec_t health_get_timeout(const struct app_config *config)
{
    constexpr msec_t MIN_TIMEOUT_MS = 2000;
    constexpr msec_t MAX_TIMEOUT_MS = 10000;
    return MIN(MAX(config->health_interval, MIN_TIMEOUT_MS), MAX_TIMEOUT_MS);
}
