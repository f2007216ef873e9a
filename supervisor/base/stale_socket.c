#include "supervisor/base/stale_socket.h"

#include <sys/stat.h>

#include "common/util.h"

void stale_socket_remove(const struct address *address)
{
    const char *path = address_get_path(address);
    struct stat status;
    if (!path || lstat(path, &status) < 0 || !S_ISSOCK(status.st_mode))
        return;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, &address->any, address->length) < 0 && errno == ECONNREFUSED)
        unlink(path);
}
