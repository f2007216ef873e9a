/* Detects a stalled worker: one with a queued connection and an overdue pong. The queue alone would
 * mistake a busy worker for a stalled one. Sampling starts only on activity, so an idle app costs nothing. */
#pragma once

#include "supervisor/dispatch/listen_socket.h"

void stall_detector_watch_socket(struct listen_socket *socket);
