#include "supervisor/base/socket_permissions.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "supervisor/base/procfs.h"

static const char ACL_ATTRIBUTE[] = "system.posix_acl_access";

bool socket_permissions_read(const char *path, struct socket_permissions *permissions)
{
    struct stat status;
    if (lstat(path, &status) < 0 || !S_ISSOCK(status.st_mode))
        return false;
    *permissions = (struct socket_permissions){ status.st_mode, status.st_uid, status.st_gid };
    ssize_t acl_size = lgetxattr(path, ACL_ATTRIBUTE, permissions->acl, sizeof permissions->acl);
    permissions->acl_size = (int)MAX(acl_size, 0);
    return true;
}

void socket_permissions_write(const char *path, const struct socket_permissions *permissions)
{
    AUTO_CLOSE int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISSOCK(status.st_mode))
        return;
    [[maybe_unused]] int result = fchownat(fd, "", permissions->uid, permissions->gid, AT_EMPTY_PATH);
    struct procfs_path fd_path = procfs_format_path(getpid(), "fd/%d", fd);
    if (permissions->acl_size > 0)
        setxattr(fd_path.text, ACL_ATTRIBUTE, permissions->acl, (size_t)permissions->acl_size, 0);
    else
        removexattr(fd_path.text, ACL_ATTRIBUTE);
    chmod(fd_path.text, permissions->mode & ALLPERMS);
}
