/* Connection deadlines. All share one timer: setting a deadline only stores it, and a scan finds those that
 * have expired. */
#pragma once

#include "worker/src/net/connection.h"

/* Calls the protocol's on_timeout after `timeout`. NEVER cancels the timeout. */
void connection_set_timeout(struct drover_connection *connection, msec_t timeout);
/* Destroys `connection` unless its pending write progresses within DROVER_STALL_TIMEOUT_MS. */
void connection_set_write_deadline(struct drover_connection *connection);
