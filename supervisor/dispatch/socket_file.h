/* Manages the files of a Unix listener. Many programs unlink the public file, NAME, before they listen or
 * when they exit, so each socket has a hidden backup link, from which NAME is restored.
 *
 * Plain workers cannot receive a handoff, so their listener is pooled: it has a socket for each, bound to the
 * private address .NAME.INDEX, and NAME is a hard link to the one that receives new connections. */
#pragma once

#include "supervisor/dispatch/listen_socket.h"

/* Whether the workers of `config` each get a socket of their own at the Unix listener `listener`. */
bool socket_file_is_pooled(const struct listener *listener, const struct app_config *config);
/* Returns the private address of socket `index`. Its length is 0 if the path does not fit. */
struct address socket_file_get_private_address(const struct listener *listener, int index);

/* Binds `fd` as the next socket of `listener`. Returns 0 or a positive errno. */
int socket_file_bind(int fd, struct listener *listener, const struct app_definition *definition);
/* A Unix socket cannot undo shutdown(). If a worker has called it on `old_socket`, returns a new listening
 * socket that has taken over its files. Otherwise returns -1. */
[[nodiscard]] int socket_file_open_replacement(const struct listen_socket *old_socket);
/* Restores the private address of `socket`, which its last worker may have unlinked. */
void socket_file_restore_private_address(const struct listen_socket *socket);
/* Atomically links the public file to `socket`, with the permissions that a worker last gave any file. */
void socket_file_publish(struct listen_socket *socket);
/* Applies the `mode` that a worker's own bind() would have given the file, unless socket_mode is set or the
 * previous worker requested the same: it may have changed the mode afterwards. */
void socket_file_request_mode(struct listener *listener, const struct app_definition *definition, int mode);

/* These two do nothing for a `listener` that has no file of its own. */
void socket_file_watch(struct listener *listener);
void socket_file_remove(struct listener *listener);
