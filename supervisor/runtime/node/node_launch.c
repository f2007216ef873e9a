/* Connects Node processes to the primary, and sets their environment. `node server.js` inherits an IPC
 * channel, as it would from node:cluster. A wrapper such as npm would consume that channel, so behind a
 * wrapper the preload connects to the join socket.
 *
 * The join socket is an unlinked Unix socket. The worker's leader inherits an O_PATH descriptor of it,
 * which its descendants open through /proc. So it needs no directory that the worker's user can access,
 * and leaves no file behind. (Node 18 cannot connect to an abstract socket.) */
#include "supervisor/runtime/node/node.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/base/install_path.h"
#include "supervisor/base/procfs.h"
#include "supervisor/base/spawn.h"
#include "supervisor/base/string_list.h"
#include "supervisor/core/primary.h"
#include "supervisor/dispatch/bind_policy.h"
#include "supervisor/dispatch/held_address.h"
#include "supervisor/runtime/node/node_options.h"

/* Shell scripts use lower descriptors for their redirections. */
constexpr int JOIN_PATH_FD = 10;
constexpr int JOIN_BACKLOG = 16;

static void on_join_request(struct ev_loop *loop, ev_io *watcher, int)
{
    struct node_runtime *node = CONTAINER_OF(watcher, struct node_runtime, join_socket);
    AUTO_CLOSE int fd = accept4(watcher->fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        ev_io_stop(loop, watcher);
        worker_report_disconnected(node->worker, "the primary has no descriptor left for its IPC channel");
    }
    struct ucred credentials;
    socklen_t size = sizeof credentials;
    if (fd < 0 || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
        return;
    if (procfs_is_in_session(credentials.pid, node->worker->leader_pid))
        node->has_joined |= node_peer_add(node, take_fd(&fd), credentials.pid) != nullptr;
    else if (getsid(credentials.pid) >= 0)
        node_warn_once(node, WARNING_UNRELATED_PROCESS,
                       "process %d is not part of this worker, so its connection was rejected",
                       credentials.pid);
}

void node_watch_join_socket(struct node_runtime *node, int fd)
{
    ev_io_init(&node->join_socket, on_join_request, fd, EV_READ);
    ev_io_start(EV_DEFAULT, &node->join_socket);
}

int node_open_join_socket(struct node_runtime *node, struct inherited_fds *inherited_fds, struct error *err)
{
    AUTO_CLOSE int directory_fd = open(primary.paths.runtime_directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int join_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (directory_fd < 0 || join_fd < 0)
        return error_sys(err, "create the Node join socket in %s", primary.paths.runtime_directory);

    /* The directory's path may be too long for a socket address. */
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/join", directory_fd);
    unlink(address.sun_path);
    if (bind(join_fd, (struct sockaddr *)&address, sizeof address) == 0 &&
        listen(join_fd, JOIN_BACKLOG) == 0 && chmod(address.sun_path, 0666) == 0)
        node->join_path.fd = open(address.sun_path, O_PATH | O_CLOEXEC);
    if (node->join_path.fd < 0)
        return error_sys(err, "create the Node join socket in %s", primary.paths.runtime_directory);
    unlink(address.sun_path);

    node->join_path.number = inherited_fds_add(inherited_fds, node->join_path.fd);
    node_watch_join_socket(node, take_fd(&join_fd));
    return 0;
}

/* A false negative is harmless, since any Node process can use the join socket. */
bool node_command_is_direct(const struct string_list *argv)
{
    static const char *const launcher_patterns[] = { "node_modules", "/bin/", "npm", "yarn", "tsx" };
    static const char *const mode_options[] = {
        "-e", "-p", "--eval", "--print", "--run", "--test", "--watch"
    };
    if (!node_is_interpreter(argv->items[0]))
        return false;

    bool has_script = false;
    for (size_t i = 1; i < argv->count; i++) {
        const char *argument = argv->items[i];
        has_script |= argument[0] != '-';
        for (size_t k = 0; k < countof(launcher_patterns); k++)
            if (strstr(argument, launcher_patterns[k]))
                return false;
        for (size_t k = 0; k < countof(mode_options); k++)
            if (text_starts_with(argument, mode_options[k]))
                return false;
    }
    return has_script;
}

int node_open_inherited_channel(struct node_runtime *node, struct inherited_fds *inherited_fds,
                                struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return error_sys(err, "create the worker's IPC channel");
    node->inherited_channel.fd = pair[1];
    node->inherited_channel.number = inherited_fds_add(inherited_fds, pair[1]);
    return node_peer_add(node, pair[0], 0) ? 0 : error_no_memory(err);
}

static bool is_cluster_worker(const struct worker *worker)
{
    return worker->definition->config.adopt && !worker->definition->config.is_single_instance;
}

static void add_held_address(void *addresses, const struct address *address)
{
    const char *path = address_get_path(address);
    json_array_append_new(addresses, path ? json_string(path) : json_integer(address_get_port(address)));
}

void node_append_held_addresses(struct buffer *text, const struct worker *worker)
{
    AUTO_JSON json_t *addresses = json_array();
    held_addresses_visit(worker, add_held_address, addresses);
    AUTO_FREE char *json = json_dumps(addresses, JSON_COMPACT);
    buffer_puts(text, json ?: "[]");
}

/* Sets DROVER_NODE to the Settings object of worker/node/preload.js. */
static void set_preload_settings(const struct worker *worker, struct spawn_options *spawn, bool is_direct)
{
    static const uint64_t bounds[] = { HISTOGRAM_BOUNDS_US };
    const struct app_config *config = &worker->definition->config;
    AUTO_BUFFER struct buffer text = {};
    buffer_printf(&text,
                  "/fd/%d\",\"inherited\":%d,\"id\":%" PRId64 ",\"backlog\":%d,"
                  "\"drainTimeout\":%" PRId64 ",\"killTimeout\":%" PRId64 ",\"bounds\":",
                  JOIN_PATH_FD, is_direct, worker->id, config->backlog, config->drain_timeout,
                  config->kill_timeout);
    for (size_t i = 0; i < countof(bounds); i++)
        buffer_printf(&text, "%c%" PRIu64, i == 0 ? '[' : ',', bounds[i]);
    buffer_puts(&text, "],\"heldAddresses\":");
    node_append_held_addresses(&text, worker);
    buffer_printf(&text, ",\"adopt\":%d", config->adopt);
    buffer_printf(&text, ",\"cluster\":%d,\"movePorts\":%d}", is_cluster_worker(worker),
                  !bind_policy_allows_requested_addresses());
    spawn->is_out_of_memory |= text.has_failed;
    spawn_set_pid_variable(spawn, "DROVER_NODE", "{\"door\":\"/proc/", buffer_get_text(&text));
}

SHARED_MEMORY_SAFE static int move_join_path(const void *context)
{
    const int *fd = context;
    int result = RAW_SYSCALL(dup3, *fd, JOIN_PATH_FD);
    RAW_SYSCALL(close, *fd);
    return result;
}

static bool is_preload_readable(void)
{
    return access(install_path_get("node/preload.js").text, R_OK) == 0;
}

static int disable_unreadable_preload(void *, struct error *)
{
    if (is_preload_readable())
        return 0;
    const char *reason = strerror(errno);
    dprintf(STDERR_FILENO, "drover: this worker runs without the preload: %s: %s\n",
            install_path_get("node/preload.js").text, reason);
    return unsetenv("DROVER_NODE");
}

void node_prepare_spawn(struct worker *worker, struct spawn_options *spawn)
{
    const struct node_runtime *node = worker->runtime_state;
    bool is_direct = node->inherited_channel.fd >= 0;
    if (is_direct) {
        spawn_set_variable(spawn, "NODE_CHANNEL_FD", "%d", node->inherited_channel.number);
        if (is_cluster_worker(worker))
            spawn_set_variable(spawn, "NODE_UNIQUE_ID", "%" PRId64, worker->id);
        spawn_set_variable(spawn, "NODE_CHANNEL_SERIALIZATION_MODE", "json");
    }
    set_preload_settings(worker, spawn, is_direct);
    spawn_add_step(spawn, move_join_path, &node->join_path.number, sizeof(int), "pass the join socket");
    if (worker->definition->should_switch_user || !is_preload_readable())
        spawn_add_private_step(spawn, disable_unreadable_preload, nullptr);
}
