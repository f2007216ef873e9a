#include "supervisor/base/recovery_socket.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>

#include "supervisor/base/hash.h"

constexpr int RESPONSE_TIMEOUT_MS = 20000;

struct address recovery_socket_get_address(const char *runtime_directory)
{
    struct address address = { .local.sun_family = AF_UNIX };
    struct stat pid_namespace = {};
    stat("/proc/self/ns/pid", &pid_namespace);
    int length =
        snprintf(address.local.sun_path + 1, sizeof address.local.sun_path - 1, "drover/%u/%llu/%016" PRIx64,
                 geteuid(), (unsigned long long)pid_namespace.st_ino, hash_text(runtime_directory));
    address.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return address;
}

int recovery_socket_request(const char *runtime_directory, struct error *err)
{
    struct address address = recovery_socket_get_address(runtime_directory);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct ucred peer;
    /* Any user can bind an abstract name, so another user's socket is ignored. */
    if (fd < 0 || connect(fd, &address.any, address.length) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) < 0 ||
        peer.uid != geteuid())
        return 0;
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, RESPONSE_TIMEOUT_MS)) > 0)
        return 1;
    return error_set(err, ETIMEDOUT, "the primary (pid %d) has lost its files in %s, and does not respond",
                     peer.pid, runtime_directory);
}
