/* Fixed intervals of the supervisor that client programs also need. */
#pragma once

/* A worker that is unresponsive for this long is stalled, and gets no new connections. */
constexpr int STALL_THRESHOLD_MS = 250;
/* The value of hang_timeout = auto for a worker that listens. */
constexpr int DEFAULT_HANG_TIMEOUT_MS = 30000;
/* The upper limit of the exponential respawn backoff. */
constexpr int MAX_BACKOFF_MS = 15000;
