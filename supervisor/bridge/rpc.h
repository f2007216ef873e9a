/* The methods of rpc.sock. A request is {"type": "call", "method", "args"}, and a response {"args": [RESULT]}
 * or
 * {"error": TEXT}. */
#pragma once

#include <sys/types.h>

#include "supervisor/bridge/peer.h"

/* Handles the complete frames in `bytes`. Returns their total size, or -EPROTO. */
[[nodiscard]] ssize_t rpc_handle_input(struct peer *peer, const char *bytes, size_t size);
