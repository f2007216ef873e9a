/* The bridge process, which serves PM2's client library on the sockets that the primary holds
 * (api/pm2_sockets.h). It exits when it has been idle for a few seconds, or when the primary stops. */
#pragma once

/* The entry point of `drover-tools --pm2-bridge`. Returns the exit status. */
int bridge_main(void);
