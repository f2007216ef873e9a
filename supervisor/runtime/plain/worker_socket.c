#include "supervisor/runtime/plain/worker_socket.h"

#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "supervisor/base/process_access.h"
#include "supervisor/base/procfs_fd.h"
#include "supervisor/base/socket_options.h"

int worker_socket_read_address(const struct trapped_call *call, struct address *address)
{
    struct address raw = {};
    size_t size = MIN(call->address_length, sizeof raw.local);
    *address = (struct address){};
    if (process_read_memory(call->thread_id, call->address, &raw.any, size) < 0)
        return -errno;
    if (raw.any.sa_family == AF_INET && size >= sizeof raw.ipv4) {
        address->ipv4 = (struct sockaddr_in){ AF_INET, raw.ipv4.sin_port, raw.ipv4.sin_addr };
        address->length = sizeof address->ipv4;
    } else if (raw.any.sa_family == AF_INET6 && size >= sizeof raw.ipv6) {
        address->ipv6 = raw.ipv6;
        address->ipv6.sin6_flowinfo = 0;
        address->length = sizeof address->ipv6;
    } else if (raw.any.sa_family == AF_UNIX && memchr(raw.local.sun_path, '\0', sizeof raw.local.sun_path)) {
        address->local = raw.local;
        address->length = (socklen_t)size;
    }
    return address->length ? 0 : -EAFNOSUPPORT;
}

static int read_fd_flags(const struct trapped_call *call)
{
    int flags = procfs_get_fd_flags(call->thread_id, call->fd);
    return flags < 0 ? -1 : flags & (O_NONBLOCK | O_CLOEXEC);
}

static int duplicate_worker_fd(const struct worker_socket *worker_socket, int fd)
{
    return process_copy_fd(worker_socket->pidfd, fd);
}

bool worker_socket_open(const struct trapped_call *call, int family, struct worker_socket *worker_socket)
{
    if (!(family == AF_UNIX ? procfs_is_unix_stream_socket : procfs_is_tcp_socket)(call->thread_id,
                                                                                   call->fd) ||
        !procfs_is_in_own_network_namespace(call->thread_id))
        return false;
    *worker_socket = (struct worker_socket){
        .call = call,
        .pid = procfs_get_thread_pid(call->thread_id),
        .inode = procfs_get_socket_inode(call->thread_id, call->fd),
        .flags = read_fd_flags(call),
    };
    worker_socket->pidfd = pidfd_open(worker_socket->pid, 0);
    worker_socket->duplicate_fd = duplicate_worker_fd(worker_socket, call->fd);
    struct stat status;
    if (worker_socket->duplicate_fd < 0 || fstat(worker_socket->duplicate_fd, &status) < 0 ||
        status.st_ino != worker_socket->inode)
        worker_socket_close(worker_socket);
    if (worker_socket->pid > 0 && worker_socket->flags >= 0 && trapped_call_is_pending(call))
        return true;
    worker_socket_close(worker_socket);
    return false;
}

void worker_socket_close(struct worker_socket *worker_socket)
{
    close_if_open(&worker_socket->duplicate_fd);
    close_if_open(&worker_socket->pidfd);
}

int worker_socket_get_option(const struct worker_socket *worker_socket, int level, int name)
{
    return socket_get_option(worker_socket->duplicate_fd, level, name);
}

/* epoll identifies an entry by its file and the descriptor number under which it was added. So that the
 * program can modify the entry later, the primary temporarily duplicates `socket` to `fd_number`. */
static void control_epoll_as(int epoll, int operation, int socket, int fd_number, struct epoll_event *event)
{
    int flags = fcntl(fd_number, F_GETFD);
    AUTO_CLOSE int saved_fd = fcntl(fd_number, F_DUPFD_CLOEXEC, 0);
    if ((flags >= 0 && saved_fd < 0) || (socket != fd_number && dup3(socket, fd_number, O_CLOEXEC) < 0))
        return;
    epoll_ctl(epoll == fd_number ? saved_fd : epoll, operation, fd_number, event);
    if (saved_fd < 0)
        close(fd_number);
    else
        dup3(saved_fd, fd_number, flags & FD_CLOEXEC ? O_CLOEXEC : 0);
}

struct replacement {
    const struct worker_socket *worker_socket;
    int primary_fd;
};

/* Netty and Asio add a socket to their epoll set before they bind it. */
static void move_epoll_entry(void *context, int epoll_fd, struct epoll_event event)
{
    const struct replacement *replacement = context;
    AUTO_CLOSE int epoll = duplicate_worker_fd(replacement->worker_socket, epoll_fd);
    int fd_number = replacement->worker_socket->call->fd;
    control_epoll_as(epoll, EPOLL_CTL_DEL, replacement->worker_socket->duplicate_fd, fd_number, &event);
    control_epoll_as(epoll, EPOLL_CTL_ADD, replacement->primary_fd, fd_number, &event);
}

int worker_socket_replace(const struct worker_socket *worker_socket, int primary_fd)
{
    if (fcntl(primary_fd, F_SETFL, worker_socket->flags & O_NONBLOCK) < 0)
        return -errno;
    if (worker_socket->duplicate_fd >= 0) {
        int result = socket_restrict_to_interface(
            primary_fd, worker_socket_get_option(worker_socket, SOL_SOCKET, SO_BINDTOIFINDEX));
        if (result < 0)
            return result;
        socket_copy_options(worker_socket->duplicate_fd, primary_fd);
        procfs_visit_epoll_entries(worker_socket->call->thread_id, worker_socket->call->fd,
                                   worker_socket->inode, move_epoll_entry,
                                   &(struct replacement){ worker_socket, primary_fd });
    }
    return trapped_call_replace_fd(worker_socket->call, primary_fd, worker_socket->flags & O_CLOEXEC);
}
