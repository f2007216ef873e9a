/* Assigns listening sockets to workers. */
#pragma once

#include "supervisor/dispatch/listen_socket.h"

/* Assigns a socket to `worker_listener`, unless it has one. Returns 0 or a negative errno. */
[[nodiscard]] int listen_socket_acquire(struct worker_listener *worker_listener, struct error *err);
void listen_socket_assign(struct listen_socket *socket, struct worker_listener *worker_listener);
void listen_socket_release(struct worker_listener *worker_listener);
