#include "supervisor/base/init_link.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

struct call {
    long (*function)(void *argument);
    long result;
    int error_code;
    alignas(max_align_t) char argument[INIT_CALL_SIZE_LIMIT];
};

struct init_link *init_link;

int init_link_create(struct error *err)
{
    struct init_link *link =
        mmap(nullptr, sizeof *link, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (link == MAP_FAILED || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link->call_fds) < 0 ||
        (link->fd_directory_fd = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_sys(err, "create the link to the init process");
    link->init_pid = getpid();
    init_link = link;
    return 0;
}

bool init_link_owns_fd(int fd)
{
    for (int i = 0; i < SPAWN_SOCKET_COUNT; i++)
        if (fd == init_link->spawn_sockets[i].fd)
            return true;
    return fd == init_link->call_fds[0] || fd == init_link->call_fds[1] || fd == init_link->signal_fd ||
           fd == init_link->fd_directory_fd;
}

pid_t init_get_pid(void)
{
    return init_link ? init_link->init_pid : getpid();
}

long init_call(long (*function)(void *argument), void *argument, size_t size)
{
    if (init_get_pid() == getpid())
        return function(argument);
    if (size > INIT_CALL_SIZE_LIMIT) {
        errno = EMSGSIZE;
        return -1;
    }
    struct call call;
    size_t call_size = offsetof(struct call, argument) + size;
    memset(&call, 0, offsetof(struct call, argument));
    call.function = function;
    memcpy(call.argument, argument, size);
    if (TEMP_FAILURE_RETRY(write(init_link->call_fds[0], &call, call_size)) < 0 ||
        TEMP_FAILURE_RETRY(read(init_link->call_fds[0], &call, call_size)) < 0)
        return -1;
    memcpy(argument, call.argument, size);
    errno = call.error_code;
    return call.result;
}

void init_serve_call(void)
{
    struct call call;
    ssize_t size = recv(init_link->call_fds[1], &call, sizeof call, MSG_DONTWAIT);
    if (size <= 0)
        return;
    call.result = call.function(call.argument);
    call.error_code = errno;
    while (send(init_link->call_fds[1], &call, (size_t)size, MSG_DONTWAIT) < 0 &&
           (errno == ENOMEM || errno == ENOBUFS))
        usleep(1000);
}
