#include "supervisor/tracer/read_probe.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/pidfd.h>

#include "supervisor/base/procfs.h"

/* As the Go runtime registers a socket. The kernel adds the last two. */
constexpr uint32_t GO_EPOLL_EVENTS = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET | EPOLLERR | EPOLLHUP;

bool read_probe_is_go_program(pid_t pid)
{
    /* The type and the name of the ELF note with Go's build id, which is in the first page. */
    static const char note[] = "\4\0\0\0Go\0";
    char bytes[4096];
    AUTO_CLOSE int fd = open(procfs_format_path(pid, "exe").text, O_RDONLY | O_CLOEXEC);
    ssize_t size = read(fd, bytes, sizeof bytes);
    return size > 0 && memmem(bytes, (size_t)size, note, sizeof note);
}

/* Registers an eventfd that is always readable. The registration ends when the tracer exits. */
static bool send_event(int epoll_fd, uint64_t data)
{
    static int event_fd = -1, next_fd;
    if (event_fd < 0)
        event_fd = eventfd(1, EFD_CLOEXEC);
    /* An epoll set has one registration for each descriptor number of a file. */
    AUTO_CLOSE int fd = fcntl(event_fd, F_DUPFD_CLOEXEC, next_fd);
    next_fd = MAX(next_fd, fd + 1);
    return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd,
                     &(struct epoll_event){ EPOLLIN | EPOLLONESHOT, { .u64 = data } }) == 0;
}

static void wake_epoll_set(pid_t pid, int fd)
{
    AUTO_CLOSE int pidfd = pidfd_open(pid, 0);
    AUTO_CLOSE int epoll_fd = pidfd_getfd(pidfd, fd, 0);
    FILE *file = fopen(procfs_format_path(pid, "fdinfo/%d", fd).text, "re");
    if (!file)
        return;
    for (char line[256]; fgets(line, sizeof line, file);) {
        uint32_t events;
        uint64_t data, inode;
        if (sscanf(line, "tfd: %*d events: %" SCNx32 " data: %" SCNx64 " pos:%*d ino:%" SCNx64, &events,
                   &data, &inode) != 3)
            continue;
        struct traced_connection *connection = connections_find(inode);
        if (connection && !connection->is_reader_woken) {
            connection->is_read_probed = true;
            connection->is_reader_woken = events == GO_EPOLL_EVENTS && send_event(epoll_fd, data);
        }
    }
    fclose(file);
}

void read_probe_wake_readers(pid_t pid)
{
    DIR *directory = read_probe_is_go_program(pid) ? opendir(procfs_format_path(pid, "fd").text) : nullptr;
    for (const char *name; (name = procfs_read_directory(&directory));) {
        char target[32] = "";
        if (readlinkat(dirfd(directory), name, target, sizeof target - 1) > 0 &&
            strcmp(target, "anon_inode:[eventpoll]") == 0)
            wake_epoll_set(pid, (int)strtol(name, nullptr, 10));
    }
}
