#include "supervisor/base/process_access.h"

#include <string.h>
#include <sys/pidfd.h>
#include <sys/uio.h>

#include "supervisor/base/init_link.h"

struct memory_request {
    pid_t pid;
    struct iovec remote;
    char bytes[PATH_MAX];
};

static long copy_fd(void *argument)
{
    const int *fds = argument;
    return pidfd_getfd(fds[0], fds[1], 0);
}

static long read_memory(void *argument)
{
    struct memory_request *request = argument;
    return process_vm_readv(request->pid, &(struct iovec){ request->bytes, request->remote.iov_len }, 1,
                            &request->remote, 1, 0);
}

static long call_as_ancestor(long (*function)(void *argument), void *argument, size_t size)
{
    long result = function(argument);
    return result < 0 && errno == EPERM ? init_call(function, argument, size) : result;
}

int process_copy_fd(int pidfd, int fd)
{
    return (int)call_as_ancestor(copy_fd, (int[]){ pidfd, fd }, 2 * sizeof(int));
}

ssize_t process_read_memory(pid_t pid, uint64_t address, void *bytes, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process */
    struct memory_request request = { pid, { (void *)(uintptr_t)address, MIN(size, PATH_MAX) } };
    ssize_t result = call_as_ancestor(read_memory, &request, sizeof request);
    if (result > 0)
        memcpy(bytes, request.bytes, (size_t)result);
    return result;
}
