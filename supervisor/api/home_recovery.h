/* Recreates a deleted DROVER_HOME when the next command asks for it through base/recovery_socket.h, so that
 * the command finds this primary and starts no second one. */
#pragma once

/* Listens once the event loop runs. */
void home_recovery_start(void);
void home_recovery_stop(void);
