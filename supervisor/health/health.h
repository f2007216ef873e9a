/* Probes health_url for one worker of any runtime, through that worker's own listener. Calls
 * worker_report_healthy on success, and worker_report_unhealthy after repeated failures. */
#pragma once

#include "supervisor/core/worker.h"

/* Call after a spawn or a deserialization. Does nothing if the app has no health_url. */
void health_start_probes(struct worker *worker);
/* Call when the worker begins to stop, and before it is freed. Idempotent. */
void health_stop_probes(struct worker *worker);
/* Returns the reason for which the last probe failed, or nullptr if it succeeded or none has run. */
const char *health_get_failure(const struct worker *worker);
/* Returns "health_url" or "health_command", for messages. */
const char *health_get_setting_key(const struct worker *worker);
