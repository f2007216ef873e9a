/* Keeps listening sockets in systemd's fd store, where they queue connections while the primary restarts.
 * `group_index` is a socket's index in its SO_REUSEPORT group, which the kernel does not expose. */
#pragma once

#include "common/address.h"

/* Starts the timer that closes the stored sockets that no app claims. */
void fd_store_start_timeout(void);

/* The caller keeps ownership of `fd`. Both do nothing outside systemd. */
void fd_store_add_socket(int fd, int group_index);
void fd_store_remove_socket(int fd, int group_index);
/* Whether the primary is stopping and systemd retains its sockets for the next one. */
bool fd_store_is_retaining(void);

/* Returns one socket that a previous primary stored for `address`, which the caller then owns, or -1. */
int fd_store_take_socket(const struct address *address, int *group_index);
/* Whether an unclaimed stored socket uses `address` or its port. nullptr matches any. */
bool fd_store_has_port(const struct address *address);
/* Closes those sockets, or all unclaimed ones if `address` is nullptr. Returns false if there were none. */
bool fd_store_close_unclaimed(const struct address *address);
