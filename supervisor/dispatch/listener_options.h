/* Spreads the socket options of a plain program over all sockets of its listener. An option that restricts
 * clients would otherwise not apply to the connections that queue at a socket which no worker holds. */
#pragma once

#include "supervisor/dispatch/listener.h"

/* Copies the options of the socket of `worker_listener` to the free sockets, and its interface to all. */
void listener_adopt_options(const struct worker_listener *worker_listener);
/* Sets the options of `listener` on `fd`, a new socket that is not bound yet. Returns 0 or a negative errno.
 */
[[nodiscard]] int listener_apply_options(const struct listener *listener, int fd);
