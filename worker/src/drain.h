/* Drains and stops the worker, and migrates idle connections to its siblings through the primary. */
#pragma once

#include "worker/src/core/ipc_channel.h"
#include "worker/src/net/connection.h"

ipc_handler drain_on_migrate, drain_on_drain, drain_on_stop, drain_on_list_handles;

void drain_install_signal_handlers(void);
/* Starts a drain that the primary did not request, and exits when it ends: no stop message will follow. */
void drain_and_exit(void);
/* Whether the next response must be the last on its connection. */
bool drain_should_close_connections(void);
/* Migrates `connection`, which is between requests, if the primary requested that. Otherwise sets its idle
 * timeout. */
void drain_on_connection_idle(struct drover_connection *connection);
/* Call it when something that a drain may be waiting for has ended. */
void drain_schedule_check(void);
