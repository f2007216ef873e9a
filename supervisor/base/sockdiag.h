/* Lists the connections of a listener through the kernel's sock_diag interface, which needs no privilege. */
#pragma once

#include <sys/types.h>

#include "common/address.h"

struct tcp_connection {
    ino_t inode;  /* 0 unless a process holds it */
    bool is_unix; /* only `inode` is known */
    bool in_handshake;
    bool is_peer_closed; /* set only by sockdiag_read_dump */
    bool
        is_in_ping_pong_mode; /* it delays ACKs to send them with data; set only by sockdiag_inspect_socket */
    bool has_received, has_sent;
    bool has_unread, has_unsent;
    msec_t ms_since_receive,
        /* since the connection was established, if it has not; with the resolution of the kernel's tick */
        ms_since_send;
    msec_t ms_since_ack;             /* since any segment arrived, with or without data */
    uint32_t received_segment_count; /* with data */
    uint32_t sent_ack_count;         /* segments without data */
    uint64_t output_size;            /* of all writes to the socket */
};

/* Requests the connections whose local end has the family and port of `address`, or all accepted connections
 * for a Unix address. Returns a descriptor that the caller owns, or a negative errno. */
[[nodiscard]] int sockdiag_open_dump(const struct address *address);
/* Calls `visit` for the next few dozen connections. Returns 1 if there are more, 0 at the end, or a
 * negative errno. */
int sockdiag_read_dump(int dump_fd, void (*visit)(void *context, const struct tcp_connection *connection),
                       void *context);
/* Describes the socket `fd`, except for its inode. Returns false if it is not a TCP socket. */
bool sockdiag_inspect_socket(int fd, struct tcp_connection *connection);
/* Whether a connection to the port of `address` waits to be accepted and has sent nothing. */
bool sockdiag_has_empty_connection(const struct address *address);
/* Whether a connection to the port of `address` is half-open. False if sock_diag is unavailable. */
bool sockdiag_has_handshake(const struct address *address);
