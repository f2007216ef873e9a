/* Removes the Unix socket file that a killed process left behind, which would make bind fail. */
#pragma once

#include "common/address.h"

/* Unlinks the file of `address` if it is a socket that refuses connections. Does nothing for an address
 * without a file. */
void stale_socket_remove(const struct address *address);
