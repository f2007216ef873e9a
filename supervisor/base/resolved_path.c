#include "supervisor/base/resolved_path.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

constexpr int MAX_SYMLINKS = 40;
constexpr gid_t NO_GROUP = 65534;

static bool is_privileged(const struct resolved_path *resolved)
{
    return geteuid() == 0 && !resolved->has_dropped_privileges;
}

/* Files that root creates must remain writable by the user whose symlinks may point to them. */
static int chown_to_directory_owner(const struct resolved_path *resolved, int fd)
{
    struct stat directory_status;
    if (!is_privileged(resolved) || fstat(resolved->directory_fd, &directory_status) < 0 ||
        directory_status.st_uid == 0)
        return 0;
    return fchownat(fd, "", directory_status.st_uid, directory_status.st_gid, AT_EMPTY_PATH);
}

static int switch_to_link_owner(struct resolved_path *resolved, const struct stat *link_status)
{
    if (geteuid() != 0 || link_status->st_uid == 0 || link_status->st_uid == (uid_t)setfsuid((uid_t)-1))
        return 0;
    if (resolved->has_dropped_privileges)
        return -EACCES;
    resolved->has_dropped_privileges = true;
    setfsgid(link_status->st_gid ? link_status->st_gid : NO_GROUP);
    setfsuid(link_status->st_uid);
    return link_status->st_uid == (uid_t)setfsuid((uid_t)-1) ? 0 : -EPERM;
}

static int set_directory(struct resolved_path *resolved, int directory_fd)
{
    int result = directory_fd < 0 ? -errno : 0;
    close_if_open(&resolved->directory_fd);
    resolved->directory_fd = directory_fd;
    return result;
}

/* Sets `path` to the target of `link_fd` followed by `suffix`. */
static int follow_symlink(struct resolved_path *resolved, int link_fd, const char *suffix,
                          char path[PATH_MAX])
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(link_fd, "", target, sizeof target);
    if (length < 0)
        return -errno;
    if ((size_t)length + strlen(suffix) >= sizeof target)
        return -ENAMETOOLONG;
    memcpy(target + length, suffix, strlen(suffix) + 1);
    memcpy(path, target, strlen(target) + 1);
    return path[0] == '/' ? set_directory(resolved, open("/", O_PATH | O_CLOEXEC)) : 0;
}

static int open_component(const struct resolved_path *resolved, bool create_directories)
{
    int flags = O_PATH | O_NOFOLLOW | O_CLOEXEC, fd = openat(resolved->directory_fd, resolved->name, flags);
    if (fd >= 0 || errno != ENOENT || !create_directories)
        return fd;
    if (mkdirat(resolved->directory_fd, resolved->name, 0755) < 0)
        return errno == EEXIST ? openat(resolved->directory_fd, resolved->name, flags) : -1;
    fd = openat(resolved->directory_fd, resolved->name, flags | O_DIRECTORY);
    if (fd >= 0)
        chown_to_directory_owner(resolved, fd);
    return fd;
}

/* Opens the directory of `path` with one system call if no symlink leads to it, and otherwise the root. Sets
 * `*suffix` to the rest of `path`. */
static int open_prefix(char *path, const char **suffix)
{
    static const struct open_how how = { .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                                         .resolve = RESOLVE_NO_SYMLINKS };
    char *slash = strrchr(path, '/');
    int fd = -1;
    if (*path == '/' && slash > path && slash[1]) {
        *slash = '\0';
        fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
        *slash = '/';
    }
    *suffix = fd < 0 ? path : slash;
    return fd < 0 ? open("/", O_PATH | O_CLOEXEC) : fd;
}

int resolved_path_init(struct resolved_path *resolved, const char *path, bool create_directories)
{
    char remaining_path[PATH_MAX];
    snprintf(remaining_path, sizeof remaining_path, "%s", path);
    *resolved = (struct resolved_path){ .directory_fd = -1 };
    const char *cursor;
    int result = set_directory(resolved, open_prefix(remaining_path, &cursor)), symlink_count = 0;
    while (result == 0) {
        cursor += strspn(cursor, "/");
        size_t length = strcspn(cursor, "/");
        if (length == 0 || length > NAME_MAX)
            return length ? -ENAMETOOLONG : -EISDIR;
        *(char *)mempcpy(resolved->name, cursor, length) = '\0';
        cursor += length;
        bool is_last_component = *cursor == '\0';

        struct stat status;
        struct statfs filesystem;
        AUTO_CLOSE int fd = open_component(resolved, create_directories && !is_last_component);
        if (fd < 0 || fstat(fd, &status) < 0)
            return is_last_component && errno == ENOENT ? 0 : -errno;
        if (!S_ISLNK(status.st_mode)) {
            if (is_last_component)
                return 0;
            result = set_directory(resolved, take_fd(&fd));
            continue;
        }
        result = ++symlink_count > MAX_SYMLINKS ? -ELOOP : switch_to_link_owner(resolved, &status);
        resolved->is_magic_link =
            is_last_component && fstatfs(fd, &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC;
        if (result < 0 || resolved->is_magic_link)
            break;
        result = follow_symlink(resolved, fd, cursor, remaining_path);
        cursor = remaining_path;
    }
    return result;
}

void resolved_path_deinit(struct resolved_path *resolved)
{
    close_if_open(&resolved->directory_fd);
    if (resolved->has_dropped_privileges) {
        setfsuid(geteuid());
        setfsgid(getegid());
    }
    resolved->has_dropped_privileges = false;
}

/* Another user may have created a hard link to a file that only root can write. */
static bool is_unsafe_hard_link(const struct resolved_path *resolved, int fd)
{
    struct stat file_status, directory_status;
    if (!is_privileged(resolved) || (fstat(fd, &file_status) == 0 && file_status.st_nlink <= 1))
        return false;
    return fstat(resolved->directory_fd, &directory_status) < 0 || directory_status.st_uid != 0 ||
           directory_status.st_mode & (S_IWGRP | S_IWOTH);
}

int resolved_path_open_file(const struct resolved_path *resolved, int flags, mode_t mode)
{
    flags |= O_CLOEXEC | O_NOCTTY | O_NONBLOCK | (resolved->is_magic_link ? 0 : O_NOFOLLOW);
    AUTO_CLOSE int fd =
        flags & O_CREAT ? openat(resolved->directory_fd, resolved->name, flags | O_EXCL, mode) : -1;
    if (fd >= 0) {
        chown_to_directory_owner(resolved, fd);
        return take_fd(&fd);
    }
    if (flags & O_CREAT && (errno != EEXIST || flags & O_EXCL))
        return -errno;
    fd = openat(resolved->directory_fd, resolved->name, flags & ~O_CREAT);
    if (fd < 0)
        return -errno;
    return is_unsafe_hard_link(resolved, fd) ? -EMLINK : take_fd(&fd);
}
