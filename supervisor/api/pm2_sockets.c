#include "supervisor/api/pm2_sockets.h"

#include <ev.h>
#include <stdio.h>
#include <string.h>

#include "supervisor/base/install_path.h"
#include "supervisor/base/log.h"
#include "supervisor/base/peer_access.h"
#include "supervisor/base/pm2_bridge_protocol.h"
#include "supervisor/base/snapshot_schema.h"
#include "supervisor/base/spawn.h"
#include "supervisor/base/stale_socket.h"
#include "supervisor/base/transaction.h"
#include "supervisor/core/primary.h"
#include "supervisor/logger/logger.h"

/* A bridge that fails at its start leaves the sockets readable, so the starts are rate-limited. */
constexpr msec_t MIN_SPAWN_INTERVAL_MS = 500;

/* In the order of enum pm2_bridge_fd. */
static const char *const socket_names[] = { "rpc.sock", "pub.sock" };

static struct pm2_sockets {
    ev_io listeners[countof(socket_names)];
    ev_io bridge_watcher; /* its fd is -1 unless a bridge runs */
    ev_timer resume_timer;
    msec_t spawned_at;
} sockets = { .listeners = { { .fd = -1 }, { .fd = -1 } }, .bridge_watcher.fd = -1 };

/* Returns false if the path is too long for a client to connect to. */
static bool get_socket_address(size_t index, struct address *address)
{
    *address = (struct address){ .local.sun_family = AF_UNIX, .length = sizeof address->local };
    size_t capacity = sizeof address->local.sun_path;
    return (size_t)snprintf(address->local.sun_path, capacity, "%s/%s", primary.paths.state_directory,
                            socket_names[index]) < capacity;
}

static void set_listeners_watched(bool is_watched)
{
    for (size_t i = 0; i < countof(sockets.listeners); i++)
        (is_watched ? ev_io_start : ev_io_stop)(EV_DEFAULT, &sockets.listeners[i]);
}

static void on_resume_timer(struct ev_loop *, ev_timer *, int)
{
    set_listeners_watched(true);
}

static void release_bridge(void)
{
    ev_io_stop(EV_DEFAULT, &sockets.bridge_watcher);
    close_if_open(&sockets.bridge_watcher.fd);
}

static void on_bridge_exit(struct ev_loop *loop, ev_io *, int)
{
    release_bridge();
    msec_t delay = MAX(sockets.spawned_at + MIN_SPAWN_INTERVAL_MS - clock_get_ms(), 0);
    ev_timer_init(&sockets.resume_timer, on_resume_timer, msec_to_seconds(delay), 0);
    ev_timer_start(loop, &sockets.resume_timer);
}

/* Takes ownership of `fd`. */
static void watch_bridge(int fd)
{
    ev_io_init(&sockets.bridge_watcher, on_bridge_exit, fd, EV_READ);
    ev_io_start(EV_DEFAULT, &sockets.bridge_watcher);
}

static int spawn_bridge(struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_sys(err, "create a socket pair");
    AUTO_CLOSE int primary_fd = pair[0];
    AUTO_CLOSE int bridge_fd = pair[1];
    struct path_buffer program = install_path_get("drover-tools");
    struct spawn_options options = {
        .program = program.text,
        .argv = (char *[]){ program.text, PM2_BRIDGE_FLAG, nullptr },
        .stdio = { -1, -1, logger_get_pipe_fd() },
        .inherited_fds = { { sockets.listeners[0].fd, sockets.listeners[1].fd, bridge_fd }, 3 },
    };
    spawn_set_variable(&options, "DROVER_HOME", "%s", primary.paths.runtime_directory);
    if (spawn_process(&options, err) < 0)
        return -err->code;
    watch_bridge(take_fd(&primary_fd));
    checkpoint_mark_changed(&checkpoint_root);
    return 0;
}

static void on_connection(struct ev_loop *loop, ev_io *, int)
{
    set_listeners_watched(false);
    sockets.spawned_at = clock_get_ms();
    struct error err;
    if (spawn_bridge(&err) == 0)
        return;
    log_printf(LOG_ERR, "cannot start the bridge for PM2's clients: %s", err.text);
    on_bridge_exit(loop, nullptr, 0);
}

static void start_watching(void)
{
    primary.has_pm2_sockets = true;
    for (size_t i = 0; i < countof(sockets.listeners); i++)
        ev_io_init(&sockets.listeners[i], on_connection, sockets.listeners[i].fd, EV_READ);
    if (sockets.bridge_watcher.fd >= 0)
        watch_bridge(sockets.bridge_watcher.fd);
    else
        set_listeners_watched(true);
}

void pm2_sockets_update_permissions(void)
{
    struct address address;
    for (size_t i = 0; i < countof(sockets.listeners); i++)
        if (sockets.listeners[i].fd >= 0 && get_socket_address(i, &address))
            (void)peer_access_set_socket_mode(address.local.sun_path, primary.settings.control_gid);
}

/* Returns the listening socket. It never replaces the socket of a running PM2 daemon. */
static int open_listener(size_t index, struct error *err)
{
    struct address address;
    if (!get_socket_address(index, &address))
        return error_set(err, ENAMETOOLONG, "the path is too long for a socket address");
    if (strcmp(basename(primary.paths.state_directory), ".pm2") == 0)
        return error_set(err, EEXIST, "it is PM2's own home");
    stale_socket_remove(&address);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, &address.any, address.length) < 0 ||
        peer_access_set_socket_mode(address.local.sun_path, primary.settings.control_gid) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return error_sys(err, "create %s", socket_names[index]);
    return take_fd(&fd);
}

void pm2_sockets_open(void)
{
    struct error err;
    checkpoint_mark_changed(&checkpoint_root);
    for (size_t i = 0; i < countof(sockets.listeners); i++) {
        int fd = open_listener(i, &err);
        sockets.listeners[i].fd = MAX(fd, -1);
        if (sockets.listeners[i].fd >= 0)
            continue;
        log_printf(LOG_INFO, "PM2's client library cannot connect in %s: %s", primary.paths.state_directory,
                   err.text);
        pm2_sockets_close();
        return;
    }
    start_watching();
}

void pm2_sockets_close(void)
{
    primary.has_pm2_sockets = false;
    ev_timer_stop(EV_DEFAULT, &sockets.resume_timer);
    set_listeners_watched(false);
    struct address address;
    for (size_t i = 0; i < countof(sockets.listeners); i++) {
        if (sockets.listeners[i].fd >= 0 && get_socket_address(i, &address))
            unlink(address.local.sun_path);
        close_if_open(&sockets.listeners[i].fd);
    }
    release_bridge();
}

void pm2_sockets_restore_files(void)
{
    struct address address;
    if (!get_socket_address(0, &address) || access(address.local.sun_path, F_OK) == 0)
        return;
    pm2_sockets_close();
    pm2_sockets_open();
}

static const struct snapshot_schema sockets_schema = {
    .name = "PM2 sockets",
    SCHEMA_FIELDS(FIELD_FD(struct pm2_sockets, listeners[0].fd, "rpc"),
                  FIELD_FD(struct pm2_sockets, listeners[1].fd, "pub"),
                  FIELD_FD(struct pm2_sockets, bridge_watcher.fd, "bridge")),
};

json_t *pm2_sockets_serialize(void)
{
    return serialize_object(&sockets, &sockets_schema);
}

int pm2_sockets_deserialize(const json_t *state, struct error *err)
{
    if (state && deserialize_object(&sockets, &sockets_schema, state, err) < 0)
        return -err->code;
    if (sockets.listeners[0].fd >= 0 && sockets.listeners[1].fd >= 0)
        start_watching();
    else
        pm2_sockets_open();
    return 0;
}
