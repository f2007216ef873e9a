/* Publishes the events of pub.sock. It watches the primary and the log files only while a client subscribes.
 */
#pragma once

#include "supervisor/bridge/peer.h"

/* The caller owns `peer`. Its events begin before bus_add_subscriber returns. */
void bus_add_subscriber(struct peer *peer);
void bus_remove_subscriber(struct peer *peer);
/* Publishes the last process events, and `pm2:kill`. */
void bus_publish_shutdown(void);
