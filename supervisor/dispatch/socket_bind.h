/* Creates and binds the primary's sockets. */
#pragma once

#include "supervisor/dispatch/listener.h"

/* Returns a non-blocking socket, listening unless it is for datagrams, or a negative errno.
 * The listener's first socket fails if the address is in use; later ones join its SO_REUSEPORT group. */
[[nodiscard]] int socket_open(struct listener *listener, const struct app_definition *definition,
                              struct error *err);
unsigned socket_get_first_unprivileged_port(void);
/* Returns false for a privileged port that a worker of another user requests. */
bool socket_is_port_permitted(const struct listener *listener, const struct app_definition *definition);
