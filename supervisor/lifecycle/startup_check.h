/* Determines whether a starting worker may receive traffic, and so replace its predecessor. */
#pragma once

#include "supervisor/core/worker.h"

/* How often to call startup_get_status while it returns STARTUP_BUSY. */
constexpr msec_t STARTUP_SAMPLE_INTERVAL_MS = 50;
constexpr msec_t DAEMONIZE_SAMPLE_INTERVAL_MS = 5;

enum startup_status startup_get_status(struct worker *worker);
/* Whether the starting `worker` has finished loading without its port, which its successor will get. */
bool startup_needs_second_attempt(struct worker *worker);
/* Whether `worker` has just become ready and is still busy, as a server is that listens and then daemonizes.
 * Call it every DAEMONIZE_SAMPLE_INTERVAL_MS while it returns true. */
bool startup_may_daemonize(struct worker *worker);
/* Appends the readiness condition that `worker` has not met, such as "it has not listened on
 * 127.0.0.1:3000". */
void startup_describe_pending(const struct worker *worker, struct buffer *text);
