#include "supervisor/dispatch/socket_alias.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/base/install_path.h"
#include "supervisor/dispatch/file_identity.h"

static bool is_same_file(int fd, int other_fd)
{
    struct stat status, other_status;
    return fstat(fd, &status) == 0 && fstat(other_fd, &other_status) == 0 &&
           status.st_dev == other_status.st_dev && status.st_ino == other_status.st_ino;
}

int socket_alias_create(const struct worker *worker, const char *path, struct address *address,
                        int *directory_fd)
{
    const char *name = basename(path);
    AUTO_FREE char *directory = strndup(path, (size_t)(name - path));
    AUTO_IDENTITY struct file_identity saved_identity = {};
    if (!directory || file_identity_switch(&saved_identity, &(struct listener){}, worker->definition) < 0)
        return -errno;
    AUTO_CLOSE int fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    FOR_EACH (listener, worker->app->listeners) {
        if (listener->directory_fd >= 0 && is_same_file(fd, listener->directory_fd) &&
            strcmp(basename(listener->endpoint.address.local.sun_path), name) == 0) {
            *address = listener->endpoint.address;
            return 0;
        }
    }
    struct path_buffer alias;
    snprintf(alias.text, sizeof alias.text, "/proc/self/fd/%d/%s", fd, name);
    *directory_fd = take_fd(&fd);
    return address_parse(alias.text, address, &(struct error){});
}
