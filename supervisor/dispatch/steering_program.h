/* Generates the classic BPF program with which a SO_REUSEPORT group selects the socket for a new connection.
 */
#pragma once

#include "supervisor/dispatch/listener.h"

/* Sends a local connection from `source_port` to the socket at `socket_index`, regardless of the table. */
struct route {
    struct route *next;
    int fd; /* the primary's connecting socket */
    unsigned source_port;
    int socket_index;
};

/* Sends `per_mille` of all connections to the socket at `socket_index`, regardless of the table. */
struct weighted_route {
    int per_mille, socket_index;
};

/* Appends to the empty `program` the routes of the group of `listener`, then `weighted`, then a lookup in
 * `table`, which has `count` socket indexes. The entry is that of the client's bucket if `is_sticky`, and
 * otherwise random. */
void steering_program_build(struct buffer *program, const struct listener *listener, const int *table,
                            size_t count, bool is_sticky, struct weighted_route weighted);
