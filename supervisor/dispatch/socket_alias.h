/* Names a Unix socket whose absolute path is too long for a socket address, through a descriptor of its
 * directory. */
#pragma once

#include "supervisor/core/worker.h"

/* Sets `address` to an alias of the absolute `path`. If no listener of the app has that alias yet, stores
 * its descriptor in `directory_fd`, which the caller must move to the new listener. Returns 0 or a negative
 * errno. */
[[nodiscard]] int socket_alias_create(const struct worker *worker, const char *path, struct address *address,
                                      int *directory_fd);
