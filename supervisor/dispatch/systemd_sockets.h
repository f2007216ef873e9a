/* Connects listeners to the sockets that systemd holds: those of socket units, and those in its fd store. */
#pragma once

#include "supervisor/dispatch/listen_socket.h"

/* Adds the socket to the fd store, or removes it, if a restarted primary could use it. */
void listen_socket_add_to_store(const struct listen_socket *socket);
void listen_socket_remove_from_store(const struct listen_socket *socket);
/* Gives `listener`, which has no sockets, those that a previous primary stored for its address. Returns false
 * if there are none. */
bool listener_restore_stored_sockets(struct listener *listener);

/* Returns the socket unit's socket for `listener`, which the caller must not close, or -1. */
int listener_find_activated_socket(const struct listener *listener);
/* Whether a listener of `app` on `address` would receive a socket from a socket unit or the fd store. */
bool app_has_passed_socket(const struct app *app, const struct address *address);
