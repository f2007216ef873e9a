#include "common/fdpass.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

union control_message {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(FDPASS_MAX * sizeof(int))];
};

void fdpass_attach_fds(struct msghdr *message, void *control, const int *fds, size_t fd_count)
{
    if (fd_count == 0)
        return;
    struct cmsghdr *header = control;
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(fd_count * sizeof(int));
    memcpy((char *)control + CMSG_LEN(0), fds, fd_count * sizeof(int));
    message->msg_control = control;
    message->msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
}

ssize_t fdpass_send(int socket, const void *bytes, size_t size, const int *fds, size_t fd_count)
{
    if (fd_count > FDPASS_MAX)
        return -E2BIG;
    union control_message control = { .bytes = {} };
    struct iovec vector = { (void *)bytes, size };
    struct msghdr message = { .msg_iov = &vector, .msg_iovlen = 1 };
    fdpass_attach_fds(&message, control.bytes, fds, fd_count);
    ssize_t sent = sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    return sent < 0 ? -errno : sent;
}

ssize_t fdpass_receive(int socket, void *bytes, size_t size, struct passed_fds *passed)
{
    union control_message control;
    struct iovec vector = { bytes, size };
    struct msghdr message = {
        .msg_iov = &vector, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control
    };
    passed->count = 0;
    passed->is_truncated = false;
    ssize_t received = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (received < 0)
        return -errno;
    passed->is_truncated = message.msg_flags & MSG_CTRUNC;
    for (struct cmsghdr *header = CMSG_FIRSTHDR(&message); header; header = CMSG_NXTHDR(&message, header)) {
        if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
            continue;
        passed->count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(passed->fds, CMSG_DATA(header), passed->count * sizeof(int));
    }
    return received;
}
