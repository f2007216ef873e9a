/* Receives a descriptor synchronously, for which Node has no API. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "worker/node/addon/addon.h"

static int peek_passed_fd(int socket_fd)
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = { .msg_iov = &(struct iovec){ &(char){}, 1 },
                              .msg_iovlen = 1,
                              .msg_control = control,
                              .msg_controllen = sizeof control };
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket_fd, &message, MSG_PEEK | MSG_CMSG_CLOEXEC));
    const struct cmsghdr *header = size > 0 ? CMSG_FIRSTHDR(&message) : nullptr;
    int fd = -1;
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(&fd, CMSG_DATA(header), sizeof fd);
    return fd;
}

napi_value descriptor_peek(napi_env env, napi_call call)
{
    napi_value argument, result = nullptr;
    int32_t socket_fd;
    if (napi_get_cb_info(env, call, &(size_t){ 1 }, &argument, nullptr, nullptr) == 0 &&
        napi_get_value_int32(env, argument, &socket_fd) == 0)
        napi_create_int32(env, peek_passed_fd(socket_fd), &result);
    return result;
}
