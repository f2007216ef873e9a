/* What the tracer does to the connections of a draining worker. */
#pragma once

#include "supervisor/tracer/connections.h"

/* `timeout` is the app's drain_timeout. `delays_successor` means that no worker serves until the drain ends.
 */
void drain_begin(msec_t timeout, bool delays_successor);
bool drain_has_begun(void);
/* Adds `Connection: close` to the next `count` responses, without a drain. */
void drain_shed_connections(unsigned count);
/* The callbacks for connections_options. Once the drain has begun, they add `Connection: close` or a GOAWAY
 * frame, or end the connection after a reply. */
void drain_handle_write_entry(const struct traced_thread *thread);
void drain_handle_write_exit(const struct traced_thread *thread, int64_t result);
void drain_handle_output(const struct traced_thread *thread);
/* Scans the connections. Returns 1 if none is busy, 0 if one is, or the error of connections_scan. */
int drain_check_idle(struct error *err);
/* Half-closes the idle HTTP connections, so that their clients send no request that the stop signal would cut
 * off. Returns like drain_check_idle. */
int drain_close_idle_connections(struct error *err);
/* Whether every busy connection of the last drain_check_idle was waiting for a silent client. */
bool drain_is_stalled(void);
