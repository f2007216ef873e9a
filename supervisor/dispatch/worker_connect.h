/* Opens connections from the primary to one specific worker, for health probes and relays. */
#pragma once

#include "supervisor/dispatch/listener.h"

/* Starts a non-blocking connection that reaches only this worker, eligible or not, if the dispatch mode
 * allows that. Returns a descriptor that the caller owns, or a negative errno. Call worker_connect_finish
 * once it has connected or failed, and before closing it. */
int worker_connect_start(struct worker_listener *worker_listener, struct error *err);
void worker_connect_finish(struct app *app, int fd);
/* Like worker_connect_start, but to the listener's address `target`. Returns -EHOSTUNREACH if a retry
 * cannot succeed. */
int worker_connect_to_address(struct worker_listener *worker_listener, struct address target,
                              struct error *err);
void listener_free_routes(struct listener *listener);
