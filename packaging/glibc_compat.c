/* The functions of glibc 2.36 that drover and libarchive call. `make dist` links these definitions, so that
 * its programs run on glibc 2.34. */
#include <errno.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

int pidfd_open(pid_t pid, unsigned flags)
{
    return (int)syscall(SYS_pidfd_open, pid, flags);
}

int pidfd_getfd(int pidfd, int target_fd, unsigned flags)
{
    return (int)syscall(SYS_pidfd_getfd, pidfd, target_fd, flags);
}

int pidfd_send_signal(int pidfd, int signal_number, siginfo_t *info, unsigned flags)
{
    return (int)syscall(SYS_pidfd_send_signal, pidfd, signal_number, info, flags);
}

void arc4random_buf(void *buffer, size_t size)
{
    for (size_t offset = 0; offset < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(getrandom((char *)buffer + offset, size - offset, 0));
        if (count < 0)
            abort();
        offset += (size_t)count;
    }
}
