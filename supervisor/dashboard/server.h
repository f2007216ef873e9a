/* The HTTP server. One thread does all socket I/O and serves the assets. An authorized API request runs in a
 * thread of its own while its connection is suspended. */
#pragma once

#include "supervisor/dashboard/access.h"

struct MHD_Daemon;

/* Takes ownership of `listener_fd`. `policy` must outlive the server. Returns nullptr on failure. */
struct MHD_Daemon *server_start(int listener_fd, const struct access_policy *policy, struct error *err);
/* Cancels the requests in progress, and frees `server`. */
void server_stop(struct MHD_Daemon *server);
