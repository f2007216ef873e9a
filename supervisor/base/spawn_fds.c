#include "supervisor/base/spawn_fds.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "common/fdpass.h"
#include "supervisor/base/raw_syscall.h"

/* Below this RLIMIT_NOFILE, the table is cheap to copy. */
constexpr rlim_t MIN_FD_LIMIT = 2048;

/* Each end of a pair is a spawn socket, and is written through the other end. */
void spawn_sockets_create(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur < MIN_FD_LIMIT ||
        close_range(UINT_MAX, UINT_MAX, 0) < 0)
        return;
    for (int i = 0, pair[2];
         i < SPAWN_SOCKET_COUNT && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0; i += 2) {
        init_link->spawn_sockets[i].fd = pair[0];
        init_link->spawn_sockets[i + 1].fd = pair[1];
    }
}

bool spawn_sockets_exist(void)
{
    return init_link && init_link->spawn_sockets[0].fd;
}

void spawn_sockets_release(pid_t child_pid)
{
    for (int i = 0; i < SPAWN_SOCKET_COUNT; i++) {
        struct spawn_socket *socket = &init_link->spawn_sockets[i];
        if (socket->child_pid != child_pid)
            continue;
        /* Without a control buffer, the kernel closes the descriptors of the message. */
        recv(socket->fd, &(char){}, 1, MSG_DONTWAIT);
        socket->child_pid = 0;
    }
}

void child_fds_send(struct child_fds *child_fds)
{
    int fds[MAX_CHILD_FDS];
    size_t count = 0;
    for (int i = 0; i < child_fds->count; i++)
        if (child_fds->fds[i] >= 0)
            fds[count++] = child_fds->fds[i];
    for (int i = 0; init_link && i < SPAWN_SOCKET_COUNT; i++) {
        struct spawn_socket *socket = &init_link->spawn_sockets[i];
        if (!socket->fd || socket->child_pid)
            continue;
        socket->child_pid = SPAWN_IN_PROGRESS;
        if (fdpass_send(init_link->spawn_sockets[i ^ 1].fd, "", 1, fds, count) > 0)
            child_fds->socket = socket;
        else
            socket->child_pid = 0;
        return;
    }
}

void child_fds_set_receiver(const struct child_fds *child_fds, pid_t child_pid)
{
    if (child_fds->socket && child_pid < 0)
        spawn_sockets_release(SPAWN_IN_PROGRESS);
    else if (child_fds->socket) /* The child may have freed it already. */
        atomic_compare_exchange_strong(&child_fds->socket->child_pid, &(pid_t){ SPAWN_IN_PROGRESS },
                                       child_pid);
}

SHARED_MEMORY_SAFE static int receive_fds(struct child_fds *child_fds)
{
    int socket = child_fds->socket->fd;
    int result = RAW_SYSCALL(close_range, socket + 1, UINT_MAX, CLOSE_RANGE_UNSHARE);
    if (result < 0)
        return result;
    RAW_SYSCALL(close_range, STDERR_FILENO + 1, socket - 1);
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof child_fds->fds)] = {};
    struct msghdr message = { .msg_iov = &(struct iovec){ &(char){}, 1 },
                              .msg_iovlen = 1,
                              .msg_control = control,
                              .msg_controllen = sizeof control };
    if ((result = RAW_SYSCALL(recvmsg, socket, (long)&message, MSG_DONTWAIT)) < 0)
        return result;
    child_fds->socket->child_pid = 0;
    if (message.msg_flags & MSG_CTRUNC)
        return -EMFILE;
    const int *received = (const int *)(const void *)(control + CMSG_LEN(0));
    for (int i = 0; i < child_fds->count; i++)
        if (child_fds->fds[i] >= 0)
            child_fds->fds[i] = *received++;
    return 0;
}

/* Source descriptors are first duplicated above the target range, since one may have another's target
 * number. */
SHARED_MEMORY_SAFE int child_fds_install(struct child_fds *child_fds)
{
    int *fds = child_fds->fds, count = child_fds->count;
    int result = child_fds->socket ? receive_fds(child_fds) : 0;
    if (result < 0)
        return result;
    for (int i = 0; i < count; i++) {
        if (fds[i] < 0)
            fds[i] = RAW_SYSCALL(openat, AT_FDCWD, (long)"/dev/null", O_RDWR);
        if (fds[i] >= 0 && fds[i] < count)
            fds[i] = RAW_SYSCALL(fcntl, fds[i], F_DUPFD, count);
        if (fds[i] < 0)
            return fds[i];
    }
    for (int i = 0; i < count; i++)
        RAW_SYSCALL(dup3, fds[i], i);
    if (RAW_SYSCALL(close_range, count, UINT_MAX) < 0)
        closefrom(count);
    return 0;
}
