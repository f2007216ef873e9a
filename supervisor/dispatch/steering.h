/* Decides which socket of a SO_REUSEPORT group receives each new connection. */
#pragma once

#include "supervisor/dispatch/listener.h"

/* Attaches a program for the current targets and routes to the group of `listener`. Sets the group's
 * is_steering_stale if it lacks descriptors or memory to do so. */
void steering_update(struct listener *listener);
/* Call it when a connection waits at a socket of `listener`. */
void steering_record_activity(struct listener *listener);
