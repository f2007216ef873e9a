/* Closes streamed responses gradually during a drain, so that their clients do not all reconnect at once.
 * worker/node/streams.js has the same schedule. */
#pragma once

#include "worker/src/net/connection.h"

/* Closes the streams that are due in a drain that began at `started_at`. */
void streams_close_due(msec_t started_at);
