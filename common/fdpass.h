/* Sends and receives bytes with file descriptors over a Unix socket. Neither call blocks or raises
 * SIGPIPE. */
#pragma once

#include <sys/socket.h>

#include "common/util.h"

constexpr int FDPASS_MAX = 32;

struct passed_fds {
    int fds[FDPASS_MAX]; /* close-on-exec; the receiver owns them */
    size_t count;
    bool is_truncated; /* the kernel dropped descriptors: the receiver is at its limit */
};

/* Both return the number of bytes, or a negative errno. */
ssize_t fdpass_send(int socket, const void *bytes, size_t size, const int *fds, size_t fd_count);
ssize_t fdpass_receive(int socket, void *bytes, size_t size, struct passed_fds *passed);
/* Adds `fds` to `message`. `control` is zeroed memory for the control message. */
void fdpass_attach_fds(struct msghdr *message, void *control, const int *fds, size_t fd_count);
