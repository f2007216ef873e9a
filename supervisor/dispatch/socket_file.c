#include "supervisor/dispatch/socket_file.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/base/install_path.h"
#include "supervisor/base/log.h"
#include "supervisor/base/stale_socket.h"
#include "supervisor/dispatch/file_identity.h"

/* ---- Names */

/* Returns nullptr unless the primary created the file of `listener`. */
static const char *get_public_path(const struct listener *listener)
{
    return listener->is_socket_activated ? nullptr : address_get_path(&listener->bound_address);
}

/* Returns .NAME.SUFFIX in the directory of NAME. A positive `index` is appended to `suffix`. */
static struct path_buffer get_hidden_path(const struct listener *listener, const char *suffix, int index)
{
    const char *path = listener->bound_address.local.sun_path, *name = basename(path);
    struct path_buffer hidden;
    snprintf(hidden.text, sizeof hidden.text, "%.*s.%s.%s%.0d", (int)(name - path), path, name, suffix,
             index);
    return hidden;
}

static struct path_buffer get_backup_path(const struct listener *listener, int index)
{
    return get_hidden_path(listener, "drover", index);
}

struct address socket_file_get_private_address(const struct listener *listener, int index)
{
    struct path_buffer path = get_hidden_path(listener, index == 0 ? "0" : "", index);
    struct address address = { .local.sun_family = AF_UNIX };
    size_t size = strlen(path.text) + 1;
    if (size <= sizeof address.local.sun_path) {
        memcpy(address.local.sun_path, path.text, size);
        address.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
    }
    return address;
}

/* A program that inherits its socket may compare its address with the public one. */
bool socket_file_is_pooled(const struct listener *listener, const struct app_config *config)
{
    return get_public_path(listener) && config->runtime == RUNTIME_PLAIN && !config->socket_activation &&
           config->dispatch != DISPATCH_SHARED &&
           socket_file_get_private_address(listener, 2 * MAX_WORKERS).length > 0;
}

static void unlink_hidden_files(const struct listener *listener, int index)
{
    unlink(get_backup_path(listener, index).text);
    unlink(socket_file_get_private_address(listener, index).local.sun_path);
}

/* ---- Permissions */

static void write_permissions(const struct listener *listener)
{
    FOR_EACH (socket, listener->sockets)
        socket_permissions_write(get_backup_path(listener, socket->group_index).text,
                                 &listener->file.permissions);
}

/* A file whose permissions differ from the recorded ones was changed by a worker or by the operator. */
static void adopt_permissions(struct listener *listener, const char *path)
{
    struct socket_permissions permissions;
    if (!socket_permissions_read(path, &permissions) ||
        memcmp(&permissions, &listener->file.permissions, sizeof permissions) == 0)
        return;
    listener->file.permissions = permissions;
    write_permissions(listener);
}

void socket_file_request_mode(struct listener *listener, const struct app_definition *definition, int mode)
{
    AUTO_IDENTITY struct file_identity saved_identity = {};
    if (!get_public_path(listener) || definition->config.socket_mode >= 0 ||
        mode == listener->file.requested_mode ||
        file_identity_switch(&saved_identity, listener, definition) < 0 ||
        !socket_permissions_read(get_backup_path(listener, 0).text, &listener->file.permissions))
        return;
    listener->file.requested_mode = mode;
    listener->file.permissions.mode = S_IFSOCK | (mode_t)mode;
    write_permissions(listener);
}

/* ---- Binding */

/* Sets the mode through the umask, and the owner with lchown, because the directory may belong to a user
 * who could replace the file with a symbolic link. Returns 0 or a positive errno. */
static int create_file(int fd, const struct listener *listener, const struct app_definition *definition,
                       const struct address *address, int index)
{
    const struct app_config *config = &definition->config;
    const char *path = address->local.sun_path;
    mode_t saved_mask = umask(0);
    mode_t mask = config->socket_mode >= 0 ? (mode_t)~config->socket_mode
                  : config->umask >= 0     ? (mode_t)config->umask
                                           : saved_mask;
    umask(mask & ~(mode_t)listener->endpoint.extra_mode_bits & 0777);
    int code = bind(fd, &address->any, address->length) < 0 ? errno : 0;
    umask(saved_mask);

    uid_t owner = definition->should_switch_user ? definition->uid : (uid_t)-1;
    gid_t group = definition->socket_gid == (gid_t)-1 && definition->should_switch_user
                      ? definition->gid
                      : definition->socket_gid;
    if (code == 0 && lchown(path, owner, group) < 0) {
        code = errno;
        unlink(path);
    }
    if (code == 0) {
        unlink(get_backup_path(listener, index).text);
        [[maybe_unused]] int link_result = link(path, get_backup_path(listener, index).text);
    }
    return code;
}

static int bind_private_address(int fd, struct listener *listener, const struct app_definition *definition,
                                int index)
{
    struct address address = socket_file_get_private_address(listener, index);
    if (address.length == 0)
        return ENAMETOOLONG;
    if (listener->sockets)
        adopt_permissions(listener, get_public_path(listener));
    stale_socket_remove(&address);
    int code = create_file(fd, listener, definition, &address, index);
    if (code == 0 && listener->sockets && listener->file.permissions.mode)
        socket_permissions_write(address.local.sun_path, &listener->file.permissions);
    return code;
}

/* The first socket of a pool has a private address too, because Go and gunicorn unlink the address that
 * getsockname() returns. */
int socket_file_bind(int fd, struct listener *listener, const struct app_definition *definition)
{
    AUTO_IDENTITY struct file_identity saved_identity = {};
    if (file_identity_switch(&saved_identity, listener, definition) < 0)
        return errno;
    int index = 0;
    FOR_EACH (socket, listener->sockets)
        index++;
    if (index > 0)
        return bind_private_address(fd, listener, definition, index);

    stale_socket_remove(&listener->bound_address);
    listener->file.published_index = 0;
    listener->file.requested_mode = 0;
    listener->file.permissions = (struct socket_permissions){};
    if (!socket_file_is_pooled(listener, &definition->config))
        return create_file(fd, listener, definition, &listener->bound_address, 0);
    if (lstat(get_public_path(listener), &(struct stat){}) == 0)
        return EADDRINUSE;
    int code = bind_private_address(fd, listener, definition, 0);
    if (code == 0 && link(get_backup_path(listener, 0).text, get_public_path(listener)) < 0) {
        code = errno == EEXIST ? EADDRINUSE : errno;
        unlink_hidden_files(listener, 0);
    }
    return code;
}

static void link_public_file(struct listener *listener, int index)
{
    struct path_buffer backup = get_backup_path(listener, index),
                       temporary = get_hidden_path(listener, "next", 0);
    adopt_permissions(listener, get_public_path(listener));
    adopt_permissions(listener, backup.text);
    if (link(backup.text, temporary.text) == 0 && rename(temporary.text, get_public_path(listener)) == 0)
        listener->file.published_index = index;
    /* rename() keeps both names if they are links to one file. */
    unlink(temporary.text);
}

void socket_file_publish(struct listen_socket *socket)
{
    struct listener *listener = socket->listener;
    AUTO_IDENTITY struct file_identity saved_identity = {};
    if (socket->group_index != listener->file.published_index && !listener->is_shutting_down &&
        file_identity_switch(&saved_identity, listener, app_get_definition(listener->app)) == 0)
        link_public_file(listener, socket->group_index);
}

int socket_file_open_replacement(const struct listen_socket *old_socket)
{
    struct listener *listener = old_socket->listener;
    const struct app_definition *definition = app_get_definition(listener->app);
    const char *public_path = get_public_path(listener);
    AUTO_IDENTITY struct file_identity saved_identity = {};
    if (!public_path || listener->is_shutting_down || listener->endpoint.is_datagram ||
        poll(&(struct pollfd){ .fd = old_socket->fd, .events = POLLRDHUP }, 1, 0) != 1 ||
        file_identity_switch(&saved_identity, listener, definition) < 0)
        return -1;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind_private_address(fd, listener, definition, old_socket->group_index) != 0 ||
        listen(fd, definition->config.backlog) < 0) {
        log_printf(LOG_ERR, "%s: cannot listen on %s again: %m", listener->app->name, public_path);
        return -1;
    }
    if (old_socket->group_index == listener->file.published_index)
        link_public_file(listener, old_socket->group_index);
    return take_fd(&fd);
}

/* ---- Restoring and removing */

void socket_file_restore_private_address(const struct listen_socket *socket)
{
    const struct listener *listener = socket->listener;
    AUTO_IDENTITY struct file_identity saved_identity = {};
    if (file_identity_switch(&saved_identity, listener, app_get_definition(listener->app)) < 0)
        return;
    [[maybe_unused]] int result =
        link(get_backup_path(listener, socket->group_index).text,
             socket_file_get_private_address(listener, socket->group_index).local.sun_path);
}

static void restore_file(struct listener *listener)
{
    const char *path = get_public_path(listener);
    AUTO_IDENTITY struct file_identity saved_identity = {};
    if (lstat(path, &(struct stat){}) == 0)
        return;
    if (file_identity_switch(&saved_identity, listener, app_get_definition(listener->app)) < 0 ||
        link(get_backup_path(listener, MAX(listener->file.published_index, 0)).text, path) < 0)
        log_printf(LOG_ERR, "%s: %s was removed, and cannot be restored: %m", listener->app->name, path);
}

static void on_change(struct ev_loop *loop, ev_stat *watcher, int)
{
    restore_file(CONTAINER_OF(watcher, struct listener, file.watcher));
    /* Restarts the watcher, which would otherwise not detect a second removal. */
    ev_stat_stop(loop, watcher);
    ev_stat_start(loop, watcher);
}

void socket_file_watch(struct listener *listener)
{
    const char *path = get_public_path(listener);
    if (!path || listener->is_shutting_down)
        return;
    restore_file(listener);
    if (ev_is_active(&listener->file.watcher))
        return;
    ev_stat_init(&listener->file.watcher, on_change, path, 0);
    ev_stat_start(EV_DEFAULT, &listener->file.watcher);
}

void socket_file_remove(struct listener *listener)
{
    const char *path = get_public_path(listener);
    AUTO_IDENTITY struct file_identity saved_identity = {};
    ev_stat_stop(EV_DEFAULT, &listener->file.watcher);
    if (!path || file_identity_switch(&saved_identity, listener, app_get_definition(listener->app)) < 0)
        return;
    unlink(path);
    FOR_EACH (socket, listener->sockets)
        unlink_hidden_files(listener, socket->group_index);
}
