#include "worker/src/http/file_open.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "worker/src/core/runtime.h"

constexpr int READ_FLAGS = O_RDONLY | O_NONBLOCK | O_NOCTTY;
constexpr uint32_t ZFS_MAGIC = 0x2fc12fc1;
constexpr int MAX_OPEN_ATTEMPTS = 16;

/* The devices on which a thread has found a local file system, indexed by a hash. */
static _Atomic dev_t local_devices[61];

static bool is_local_device(dev_t device)
{
    return local_devices[device % countof(local_devices)] == device;
}

/* May block. */
static bool detect_local_file_system(int fd, dev_t device)
{
    static const uint32_t local_types[] = { EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC,
                                            F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC,
                                            SQUASHFS_MAGIC,   EROFS_SUPER_MAGIC_V1,  ZFS_MAGIC };
    struct statfs file_system = {};
    bool is_local = false;
    fstatfs(fd, &file_system);
    for (size_t i = 0; i < countof(local_types); i++)
        is_local |= (uint32_t)file_system.f_type == local_types[i];
    if (is_local || is_local_device(device))
        local_devices[device % countof(local_devices)] = is_local ? device : 0;
    return is_local;
}

/* Returns a descriptor or a negative errno. */
static int open_resolving(int directory_fd, const char *path, int flags, uint64_t resolve_flags)
{
    struct open_how how = { .flags = flags | O_CLOEXEC, .resolve = resolve_flags };
    int fd = (int)syscall(SYS_openat2, directory_fd, path, &how, sizeof how);
    return fd < 0 ? -errno : fd;
}

/* Only a missing file is a final error. Others include EINVAL before Linux 5.12, which lacks the flag. */
static int open_cached(int directory_fd, const char *path, int flags, uint64_t resolve_flags)
{
    int fd = open_resolving(directory_fd, path, flags, resolve_flags | RESOLVE_CACHED);
    return fd >= 0 || fd == -ENOENT ? fd : -EAGAIN;
}

static int open_blocking(const char *path, int flags)
{
    int fd = open(path, flags | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* `fd` is a descriptor, of which `file` takes ownership, or a negative errno. */
static int init_file(struct open_file *file, int fd, bool may_block)
{
    file->fd = MAX(fd, -1);
    if (fd < 0)
        return fd;
    if (fstat(fd, &file->status) < 0) {
        int result = -errno;
        close_if_open(&file->fd);
        return result;
    }
    file->is_local = !may_block || detect_local_file_system(fd, file->status.st_dev);
    return 0;
}

/* An O_PATH descriptor calls no function of the file system, so it is safe on a network mount too. */
static int open_local_path(const char *path, int flags, struct open_file *file)
{
    struct statx status;
    int fd = open_cached(AT_FDCWD, path, O_PATH | flags, 0);
    file->fd = MAX(fd, -1);
    if (fd < 0)
        return fd;
    file->is_local =
        statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) == 0 &&
        is_local_device(file->status.st_dev = makedev(status.stx_dev_major, status.stx_dev_minor));
    if (!file->is_local)
        close_if_open(&file->fd);
    return file->is_local ? 0 : -EAGAIN;
}

int file_open(const char *path, bool may_block, struct open_file *file)
{
    if (may_block)
        return init_file(file, open_blocking(path, READ_FLAGS), true);
    int result = open_local_path(path, 0, file);
    close_if_open(&file->fd);
    return init_file(file, result < 0 ? result : open_cached(AT_FDCWD, path, READ_FLAGS, 0), false);
}

int file_open_directory(const char *path, bool may_block, struct open_file *directory)
{
    return may_block ? init_file(directory, open_blocking(path, O_PATH | O_DIRECTORY), true)
                     : open_local_path(path, O_DIRECTORY, directory);
}

int file_open_beneath(const struct open_file *directory, const char *path, bool may_block,
                      struct open_file *file)
{
    constexpr uint64_t resolve_flags = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS;
    /* Another mount may not be local. */
    if (!may_block)
        return init_file(file, open_cached(directory->fd, path, READ_FLAGS, resolve_flags | RESOLVE_NO_XDEV),
                         false);
    /* The kernel refuses a .. component with EAGAIN if any rename on the machine is concurrent with it. */
    int fd = -EAGAIN;
    for (int i = 0; i < MAX_OPEN_ATTEMPTS && fd == -EAGAIN; i++)
        fd = open_resolving(directory->fd, path, READ_FLAGS, resolve_flags);
    return init_file(file, fd, true);
}

/* st_ctim is not compared: it also changes when a rename replaces the file, which leaves its content intact.
 */
bool file_has_changed(const struct open_file *file)
{
    struct stat status;
    return fstat(file->fd, &status) < 0 || status.st_size != file->status.st_size ||
           status.st_mtim.tv_sec != file->status.st_mtim.tv_sec ||
           status.st_mtim.tv_nsec != file->status.st_mtim.tv_nsec;
}

struct deferred_close {
    uv_work_t work;
    int fd;
};

static void close_on_thread(uv_work_t *work)
{
    close(CONTAINER_OF(work, struct deferred_close, work)->fd);
}

static void on_closed(uv_work_t *work, int)
{
    free(CONTAINER_OF(work, struct deferred_close, work));
}

void file_close(struct open_file *file)
{
    struct deferred_close *deferred = file->fd < 0 || file->is_local ? nullptr : malloc(sizeof *deferred);
    if (deferred) {
        deferred->fd = take_fd(&file->fd);
        uv_queue_work(runtime.loop, &deferred->work, close_on_thread, on_closed);
    }
    close_if_open(&file->fd);
}

int file_get_error_status(int result)
{
    switch (-result) {
    case ENOENT:
    case ENOTDIR:
    case ENAMETOOLONG:
    case ELOOP:
    case ENXIO:
        return 404;
    case EACCES:
    case EXDEV:
        return 403;
    case EAGAIN:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
        return 503;
    default:
        return 500;
    }
}
