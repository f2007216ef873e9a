/* The listening sockets that systemd passed in LISTEN_FDS, from socket units and from the fd store. */
#pragma once

#include "common/address.h"
#include "supervisor/base/json.h"

struct passed_socket {
    struct passed_socket *next;
    int fd;
    struct address address;
    char *name; /* from LISTEN_FDNAMES */
};

/* The name prefix of sockets from the fd store. A socket unit's name cannot contain a slash. */
#define STORED_SOCKET_PREFIX "stored/"

/* Takes ownership of the passed descriptors, and closes those that are not listening stream sockets. */
void socket_activation_start(void);
/* Returns a socket unit's socket for `address`: one on its address or port, or else one named `app_name`.
 * Skips those for which `is_in_use` returns true. This module keeps ownership. Returns -1 if there is none.
 */
int socket_activation_find_socket(const char *app_name, const struct address *address,
                                  bool (*is_in_use)(int fd));

json_t *socket_activation_serialize(void);
[[nodiscard]] int socket_activation_deserialize(const json_t *state, struct error *err);

/* ---- For fd_store.c */

struct passed_socket *passed_sockets_get_first(void);
bool passed_socket_is_stored(const struct passed_socket *passed);
/* Whether `passed` is bound to `address`, or to the same nonzero port. */
bool passed_socket_matches_port(const struct passed_socket *passed, const struct address *address);
/* Frees `passed` and returns its descriptor, which the caller then owns. */
int passed_socket_take_fd(struct passed_socket *passed);
