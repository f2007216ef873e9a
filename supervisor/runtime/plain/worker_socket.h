/* Inspects the socket of a trapped call, and transparently replaces it with a socket of the primary. */
#pragma once

#include "common/address.h"
#include "supervisor/base/seccomp_filter.h"

struct worker_socket {
    const struct trapped_call *call;
    pid_t pid;
    ino_t inode;
    int flags; /* O_NONBLOCK and O_CLOEXEC */
    /* Open in the primary. Both are -1 where pidfd_getfd is forbidden, as in Docker by default. */
    int pidfd, duplicate_fd;
};

/* Reads the address argument of a bind or connect. Returns 0, -EAFNOSUPPORT unless it is IPv4, IPv6 or Unix,
 * or -EPERM if the primary may not read the process's memory. */
[[nodiscard]] int worker_socket_read_address(const struct trapped_call *call, struct address *address);

/* Returns false, with nothing to close, unless call->fd is a stream socket for `family` in the primary's
 * network namespace. */
[[nodiscard]] bool worker_socket_open(const struct trapped_call *call, int family,
                                      struct worker_socket *worker_socket);
void worker_socket_close(struct worker_socket *worker_socket);
/* Returns the value of an integer option, or 0 if it cannot be read. */
int worker_socket_get_option(const struct worker_socket *worker_socket, int level, int name);

/* Copies the options, flags and epoll entries of `worker_socket` to `primary_fd`, and installs that under
 * the program's descriptor number. Returns 0 or a negative errno. */
[[nodiscard]] int worker_socket_replace(const struct worker_socket *worker_socket, int primary_fd);
