/* Holds rpc.sock and pub.sock, on which PM2's client library expects its daemon, and starts the bridge
 * process (bridge/bridge.h) when a client connects. The primary neither accepts nor reads from them. They
 * stay open across an upgrade and a crash, because the library spawns a PM2 daemon if a connection is
 * refused. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* Listens in the state directory, and sets primary.has_pm2_sockets. A failure is only logged. */
void pm2_sockets_open(void);
/* Applies control_group to the socket files. */
void pm2_sockets_update_permissions(void);
/* Opens the sockets again if their files were deleted. */
void pm2_sockets_restore_files(void);
/* Removes the sockets, which makes the bridge exit. */
void pm2_sockets_close(void);

json_t *pm2_sockets_serialize(void);
[[nodiscard]] int pm2_sockets_deserialize(const json_t *state, struct error *err);
