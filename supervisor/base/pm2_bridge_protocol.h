/* What the primary (api/pm2_sockets.h) and the bridge process (bridge/bridge.h) agree on. */
#pragma once

/* The only argument of drover-tools that makes it the bridge. */
#define PM2_BRIDGE_FLAG "--pm2-bridge"

/* The descriptors that the bridge inherits. */
enum pm2_bridge_fd {
    PM2_BRIDGE_RPC_FD = 3,
    PM2_BRIDGE_PUB_FD,
    PM2_BRIDGE_PRIMARY_FD, /* a socket that carries no data: end of file means that the other process has
                              exited */
};
