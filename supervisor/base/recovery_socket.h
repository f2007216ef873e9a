/* An abstract Unix socket through which a primary is found after its DROVER_HOME has been deleted. A
 * connection makes the primary recreate its lock and control socket, and is closed once it has. */
#pragma once

#include "common/address.h"

/* The name depends on `runtime_directory`, the user and the PID namespace. */
struct address recovery_socket_get_address(const char *runtime_directory);
/* Returns 1 once a primary of this user has recreated its files, 0 if there is no such primary, or -ETIMEDOUT
 * if it does not respond. */
int recovery_socket_request(const char *runtime_directory, struct error *err);
