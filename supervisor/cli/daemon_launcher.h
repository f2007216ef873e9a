/* Starts the background primary. */
#pragma once

#include "supervisor/client/control_client.h"

/* Connects `client`, starting a background primary if none is running. If several processes call this
 * concurrently, only one starts it. */
[[nodiscard]] int daemon_connect(struct client *client, struct error *err);
/* Execs the background primary in this process, so that a service manager can track its pid. Returns a
 * negative errno on failure, or 0 in a forked child once the primary is listening. */
[[nodiscard]] int daemon_exec_primary(struct error *err);
