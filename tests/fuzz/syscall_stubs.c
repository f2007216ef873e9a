/* Stubs that keep an input from signalling a process, starting a program, choosing an address or changing
 * a file. The Makefile links each __wrap_NAME in a target's objects instead of NAME. */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#include "common/address.h"
#include "tests/fuzz/fuzz.h"

STUB(kill, -1);
STUB(killpg, -1);
STUB(pidfd_open, -1);
STUB(pidfd_send_signal, -1);
STUB(process_vm_readv, -1);
STUB(setpriority, -1);
STUB(sched_setaffinity, -1);
STUB(waitpid, -1);
STUB(waitid, -1);
STUB(fork, -1);
STUB(vfork, -1);
STUB(posix_spawn, EPERM);
STUB(execv, -1);
STUB(execve, -1);
STUB(connect, -1);
STUB(ioctl, -1);
STUB(sendto, -1);
STUB(inotify_add_watch, -1);
STUB(systemd_notify, 0);
STUB(systemd_journal_send, 0);
STUB(openat, -1);
STUB(mkdir, -1);
STUB(mkdirat, -1);
STUB(unlink, -1);
STUB(unlinkat, -1);
STUB(rename, -1);
STUB(renameat, -1);
STUB(chmod, -1);
STUB(chown, -1);
STUB(lchown, 0);
STUB(fchownat, -1);
STUB(setgroups, -1);
STUB(chdir, -1);
STUB(link, -1);
STUB(linkat, -1);
STUB(symlink, -1);
STUB(ev_stat_start, 0);
STUB(getpwnam, 0);
STUB(getgrnam, 0);
STUB(getaddrinfo, -1);

static bool is_read_allowed(const char *path)
{
    size_t length = strlen(fuzz_get_directory());
    errno = EPERM;
    return strncmp(path, fuzz_get_directory(), length) == 0 && path[length] == '/' && !strstr(path, "..");
}

WRAP(int, open, const char *path, int flags, ...)
{
    return is_read_allowed(path) && !(flags & (O_ACCMODE | O_CREAT | O_TRUNC)) ? __real_open(path, flags)
                                                                               : -1;
}

/* Between inputs, libFuzzer lists its corpus. */
WRAP(DIR *, opendir, const char *path)
{
    return !fuzz_is_running || is_read_allowed(path) ? __real_opendir(path) : nullptr;
}

/* Replaces the requested address with one that the kernel chooses: a loopback port or an abstract name. */
WRAP(int, bind, int fd, const struct sockaddr *requested, socklen_t)
{
    struct address substitute = { .any.sa_family = AF_UNIX, .length = sizeof(sa_family_t) };
    if (requested->sa_family != AF_UNIX)
        address_parse(requested->sa_family == AF_INET ? "127.0.0.1:0" : "[::1]:0", &substitute,
                      &(struct error){});
    return __real_bind(fd, &substitute.any, substitute.length);
}
