#include "supervisor/runtime/plain/socket_path.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "supervisor/base/clock.h"
#include "supervisor/base/install_path.h"
#include "supervisor/base/process_access.h"
#include "supervisor/base/procfs.h"
#include "supervisor/dispatch/bind_policy.h"
#include "supervisor/dispatch/socket_file.h"

/* Birth times have the resolution of the kernel's tick. */
constexpr int64_t BIRTH_TIME_TOLERANCE_MS = 20;

/* Returns the directory of `path`, appended to `prefix`. */
static struct path_buffer get_directory(const char *prefix, const char *path)
{
    struct path_buffer directory;
    snprintf(directory.text, sizeof directory.text, "%s%.*s.", prefix, (int)(basename(path) - path), path);
    return directory;
}

static struct path_buffer get_worker_directory(const struct trapped_call *call, int directory_fd,
                                               const char *path)
{
    struct procfs_path prefix = path[0] == '/' ? procfs_format_path(call->thread_id, "root")
                                : directory_fd == AT_FDCWD
                                    ? procfs_format_path(call->thread_id, "cwd/")
                                    : procfs_format_path(call->thread_id, "fd/%d/", directory_fd);
    return get_directory(prefix.text, path);
}

static bool is_same_file(const char *path, const char *other_path)
{
    struct stat status, other_status;
    return stat(path, &status) == 0 && stat(other_path, &other_status) == 0 &&
           status.st_dev == other_status.st_dev && status.st_ino == other_status.st_ino;
}

static bool has_file_named(const struct listener *listener, const char *name)
{
    FOR_EACH (socket, name[0] == '.' ? listener->sockets : nullptr)
        if (strcmp(basename(socket_file_get_private_address(listener, socket->group_index).local.sun_path),
                   name) == 0)
            return true;
    return strcmp(basename(listener->bound_address.local.sun_path), name) == 0;
}

struct listener *socket_path_find_listener(const struct worker *worker, const struct trapped_call *call,
                                           int directory_fd, const char *path)
{
    FOR_EACH (listener, worker->app->listeners) {
        const char *public_path = address_get_path(&listener->bound_address);
        if (public_path && has_file_named(listener, basename(path)) &&
            is_same_file(get_directory("", public_path).text,
                         get_worker_directory(call, directory_fd, path).text))
            return listener;
    }
    return nullptr;
}

static bool contains_number(const char *text, long number)
{
    for (char *end; *(text += strcspn(text, "123456789")); text = end)
        if (strtol(text, &end, 10) == number)
            return true;
    return false;
}

/* Whether `directory` looks like a result of mkdtemp() in `worker`. */
static bool is_temporary_directory(const struct worker *worker, const char *directory)
{
    struct statx status;
    if (statx(AT_FDCWD, directory, 0, STATX_MODE | STATX_BTIME, &status) < 0 ||
        (status.stx_mode & (S_IRWXG | S_IRWXO)))
        return false;
    int64_t born_at = status.stx_btime.tv_sec * 1000 + status.stx_btime.tv_nsec / 1000000;
    return !(status.stx_mask & STATX_BTIME) || born_at + BIRTH_TIME_TOLERANCE_MS >= worker->started_epoch_ms;
}

/* Runtimes and libraries open sockets for their own processes, such as the JVM's attach socket and that of
 * Python's multiprocessing. No successor would listen on those. All gunicorn servers of a user have
 * the same control socket. */
static bool is_internal_socket(const struct worker *worker, const struct trapped_call *call,
                               const char *directory, const char *name)
{
    return strcmp(name, "gunicorn.ctl") == 0 ||
           clock_get_ms() - worker->model.started_at > worker->model.config->ready_timeout ||
           contains_number(name, procfs_get_thread_pid(call->thread_id)) ||
           contains_number(name, worker->pid) || is_temporary_directory(worker, directory);
}

/* The primary creates the file as the app's user, which a program may have left since. */
static bool has_app_user(const struct worker *worker, const struct trapped_call *call)
{
    struct stat status;
    uid_t uid = worker->definition->should_switch_user ? worker->definition->uid : geteuid();
    return stat(procfs_format_path(call->thread_id, ".").text, &status) == 0 && status.st_uid == uid;
}

/* The program may use the path afterwards, so it cannot be moved for a drill. */
bool socket_path_resolve_server_address(const struct worker *worker, const struct trapped_call *call,
                                        struct address *address)
{
    const struct app_config *config = worker->model.config;
    const char *path = address_get_path(address);
    if (!bind_policy_allows_requested_addresses())
        return false;
    if (!path)
        return endpoint_is_configured(worker, &(struct endpoint){ .address = *address });
    const struct listener *listener = socket_path_find_listener(worker, call, AT_FDCWD, path);
    if (listener) {
        *address = listener->endpoint.address;
        return listener->is_configured || has_app_user(worker, call);
    }
    struct path_buffer directory = get_worker_directory(call, AT_FDCWD, path), real_directory;
    if (config->listen.count > 0 || !realpath(directory.text, real_directory.text) ||
        !is_same_file(directory.text, real_directory.text) || !has_app_user(worker, call) ||
        is_internal_socket(worker, call, real_directory.text, basename(path)))
        return false;
    char text[PATH_MAX + sizeof address->local];
    snprintf(text, sizeof text, "%s/%s", real_directory.text[1] ? real_directory.text : "", basename(path));
    return address_parse(text, address, &(struct error){}) == 0 &&
           socket_file_get_private_address(&(struct listener){ .bound_address = *address }, 2 * MAX_WORKERS)
                   .length > 0;
}

int socket_path_handle_unlink(const struct worker *worker, const struct trapped_call *call)
{
    /* The read stops early at an unmapped page. */
    char path[2 * sizeof(struct sockaddr_un)];
    ssize_t size = process_read_memory(call->thread_id, call->address, path, sizeof path);
    bool is_listener_file = size > 0 && memchr(path, '\0', (size_t)size) &&
                            socket_path_find_listener(worker, call, call->fd, path);
    return is_listener_file ? 0 : CALL_CONTINUES;
}
