/* Decides who may control a primary. */
#pragma once

#include <sys/types.h>

/* Returns whether the peer of the Unix socket `fd` is root, this process's user, or a member of
 * `control_gid`, which may be (gid_t)-1. */
bool peer_is_authorized(int fd, gid_t control_gid);
/* Sets the mode and group of the socket file `path`, which are only a first filter: peer_is_authorized
 * enforces access. Returns the result of chmod. */
[[nodiscard]] int peer_access_set_socket_mode(const char *path, gid_t control_gid);
