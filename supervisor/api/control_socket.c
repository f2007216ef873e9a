#include "supervisor/api/control_socket.h"

#include <sys/eventfd.h>

#include "supervisor/api/acceptor.h"
#include "supervisor/api/pm2_sockets.h"
#include "supervisor/api/session.h"
#include "supervisor/base/init_link.h"
#include "supervisor/base/peer_access.h"
#include "supervisor/base/snapshot_schema.h"
#include "supervisor/core/primary.h"

constexpr int RESERVED_FD_COUNT = 2;

static struct acceptor acceptor = { .watcher.fd = -1 };
/* Closed one at a time to accept a client, so that the primary can be controlled when it has run out of
 * descriptors. */
static int reserved_fds[RESERVED_FD_COUNT];
static int reserved_count;
static bool is_releasing_descriptor;

static void refill_reserve(void)
{
    while (!is_releasing_descriptor && reserved_count < RESERVED_FD_COUNT &&
           (reserved_fds[reserved_count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        reserved_count++;
}

static bool release_descriptor(void)
{
    if (reserved_count > 0)
        return close(reserved_fds[--reserved_count]) == 0;
    is_releasing_descriptor = true;
    bool is_released = sessions_close_oldest_idle();
    is_releasing_descriptor = false;
    return is_released;
}

static void on_accept(int fd)
{
    static const char error_response[] =
        "{\"error\":\"permission denied: this primary answers only its owner, root "
        "and its control_group\"}\n";
    if (peer_is_authorized(fd, primary.settings.control_gid)) {
        session_open(fd, refill_reserve);
        return;
    }
    send(fd, error_response, sizeof error_response - 1, MSG_NOSIGNAL);
    close(fd);
    refill_reserve();
}

static void start_accepting(int fd)
{
    static const struct acceptor_options options = {
        .on_accept = on_accept,
        .release_descriptor = release_descriptor,
        /* accept reports EMFILE even for an empty queue, so a second call could waste a reserved descriptor.
         */
        .batch_size = 1,
        .backoff_ms = 50,
    };
    acceptor_open(&acceptor, &options, fd);
    if (init_link)
        init_link->control_fd = fd;
    refill_reserve();
}

static int set_socket_permissions(const char *path, struct error *err)
{
    pm2_sockets_update_permissions();
    return peer_access_set_socket_mode(path, primary.settings.control_gid) < 0
               ? error_sys(err, "set the mode of the control socket")
               : 0;
}

/* Clients see the pid of this call's process as their peer's. That of the init process outlasts a crash. */
static long listen_on_socket(void *fd)
{
    return listen(*(const int *)fd, SOMAXCONN);
}

int control_start(struct error *err)
{
    struct address address;
    AUTO_CLOSE int directory_fd = instance_paths_get_control_address(&primary.paths, &address, err);
    if (directory_fd < 0)
        return directory_fd;
    const char *path = address.local.sun_path;
    if (acceptor.watcher.fd >= 0)
        return set_socket_permissions(path, err);

    /* This process holds the instance lock, so an existing socket file was left by a dead primary. */
    unlink(path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, &address.any, address.length) < 0)
        return error_sys(err, "create the control socket in %s", primary.paths.runtime_directory);
    if (set_socket_permissions(path, err) < 0)
        return -err->code;
    if (init_call(listen_on_socket, &fd, sizeof fd) < 0)
        return error_sys(err, "listen on the control socket");
    start_accepting(take_fd(&fd));
    return 0;
}

bool control_has_socket_file(void)
{
    struct address address;
    AUTO_CLOSE int directory_fd =
        instance_paths_get_control_address(&primary.paths, &address, &(struct error){});
    return directory_fd >= 0 && access(address.local.sun_path, F_OK) == 0;
}

int control_reopen(struct error *err)
{
    if (acceptor.watcher.fd >= 0)
        acceptor_close(&acceptor);
    return control_start(err);
}

void control_stop(void)
{
    if (acceptor.watcher.fd < 0)
        return;
    acceptor_close(&acceptor);
    struct address address;
    struct error ignored;
    AUTO_CLOSE int directory_fd = instance_paths_get_control_address(&primary.paths, &address, &ignored);
    if (directory_fd >= 0)
        unlink(address.local.sun_path);
    sessions_close_all();
}

static const struct snapshot_schema control_schema = {
    .name = "control socket",
    SCHEMA_FIELDS(FIELD_FD(struct acceptor, watcher.fd, "listener")),
};

json_t *control_serialize(void)
{
    return serialize_object(&acceptor, &control_schema);
}

int control_deserialize(const json_t *state, struct error *err)
{
    if (deserialize_object(&acceptor, &control_schema, state, err) < 0)
        return -err->code;
    if (acceptor.watcher.fd < 0)
        return control_start(err);
    start_accepting(acceptor.watcher.fd);
    return 0;
}
