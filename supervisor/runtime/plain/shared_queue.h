/* Stops a draining plain worker from accepting on a socket that it shares with other workers. */
#pragma once

#include "supervisor/runtime/plain/socket_tracker.h"

/* Returns the result of the trapped accept(). */
int shared_queue_handle_accept(struct socket_tracker *tracker, const struct trapped_call *call);
