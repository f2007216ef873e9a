/* The native runtime: the operations of runtime_ops.h for a libdrover worker. */
#include "supervisor/runtime/native/native.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "supervisor/dispatch/migration.h"

bool native_send_message(struct native_runtime *native, struct wire_header header, const void *payload)
{
    if (header.payload_size == 0)
        return channel_send(&native->channel, &header, sizeof header, nullptr, 0);
    AUTO_BUFFER struct buffer message = {};
    buffer_append(&message, &header, sizeof header);
    buffer_append(&message, payload, header.payload_size);
    return !message.has_failed && channel_send(&native->channel, message.data, message.length, nullptr, 0);
}

static bool send_command(struct worker *worker, enum wire_type type, uint32_t value)
{
    return native_send_message(worker->runtime_state, (struct wire_header){ .type = type, .value = value },
                               nullptr);
}

static bool send_listener_command(struct worker_listener *worker_listener, enum wire_type type,
                                  uint32_t value, const int *fds, size_t count)
{
    struct native_runtime *native = worker_listener->worker->runtime_state;
    struct wire_header header = {
        .type = type, .fd_count = count, .object_id = worker_listener->key, .value = value
    };
    return (type == WIRE_HANDOFF ? channel_send_now : channel_send)(&native->channel, &header, sizeof header,
                                                                    fds, count);
}

/* The result of the last search. Every other worker requests the lock whenever its task is due. */
static const struct native_runtime *last_lock_holder;

bool native_is_task_lock_held(const struct app *app)
{
    if (last_lock_holder && last_lock_holder->holds_task_lock && last_lock_holder->worker->app == app)
        return true;
    FOR_EACH (model, app->model.workers) {
        const struct worker *worker = worker_from_model(model);
        last_lock_holder = worker->runtime == &native_runtime_ops ? worker->runtime_state : nullptr;
        if (last_lock_holder && last_lock_holder->holds_task_lock)
            return true;
    }
    return false;
}

static void native_free(struct native_runtime *native)
{
    if (last_lock_holder == native)
        last_lock_holder = nullptr;
    channel_close(&native->channel);
    close_if_open(&native->child_socket);
    close_if_open(&native->stats_fd);
    if (native->stats_page)
        munmap((void *)native->stats_page, WIRE_PAGE_SIZE);
    free(native);
}

static struct native_runtime *native_new(struct worker *worker)
{
    struct native_runtime *native = malloc(sizeof *native);
    if (native)
        *native = (struct native_runtime){ .worker = worker, .child_socket = -1, .stats_fd = -1 };
    return native;
}

static int map_stats_page(struct native_runtime *native, struct error *err)
{
    void *page = mmap(nullptr, WIRE_PAGE_SIZE, PROT_READ, MAP_SHARED, native->stats_fd, 0);
    if (page == MAP_FAILED)
        return error_sys(err, "map the worker's stats page");
    /* Otherwise each fork would copy the mappings of all existing workers. */
    madvise(page, WIRE_PAGE_SIZE, MADV_DONTFORK);
    native->stats_page = page;
    return 0;
}

/* The size is sealed, because a worker that shrank the page would kill the primary with SIGBUS. */
static int create_stats_page(struct native_runtime *native, struct error *err)
{
    native->stats_fd = memfd_create("drover-stats", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (native->stats_fd < 0 || ftruncate(native->stats_fd, WIRE_PAGE_SIZE) < 0 ||
        fcntl(native->stats_fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return error_sys(err, "create the worker's stats page");
    return map_stats_page(native, err);
}

static int create_channel(struct native_runtime *native, struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return error_sys(err, "create the worker's IPC channel");
    channel_open(&native->channel, &native_channel_options, pair[0]);
    native->child_socket = pair[1];
    return 0;
}

static int native_open(struct worker *worker, struct inherited_fds *inherited_fds, struct error *err)
{
    struct native_runtime *native = native_new(worker);
    if (!native)
        return error_no_memory(err);
    if (create_stats_page(native, err) < 0 || create_channel(native, err) < 0) {
        native_free(native);
        return -err->code;
    }
    native->child_fd_numbers[0] = inherited_fds_add(inherited_fds, native->child_socket);
    native->child_fd_numbers[1] = inherited_fds_add(inherited_fds, native->stats_fd);
    worker->runtime_state = native;
    worker->stats = native->stats_page;
    return 0;
}

static void native_prepare_spawn(struct worker *worker, struct spawn_options *spawn)
{
    const struct native_runtime *native = worker->runtime_state;
    const struct app_config *config = &worker->definition->config;
    spawn_set_variable(spawn, WIRE_VARIABLE, WIRE_VARIABLE_FORMAT, WIRE_VERSION, native->child_fd_numbers[0],
                       native->child_fd_numbers[1], (long long)config->drain_timeout,
                       (long long)config->kill_timeout);
}

static void native_on_spawned(struct worker *worker)
{
    struct native_runtime *native = worker->runtime_state;
    close_if_open(&native->child_socket);
}

static void native_on_exited(struct worker *worker)
{
    struct native_runtime *native = worker->runtime_state;
    channel_read_remaining(&native->channel);
    channel_close(&native->channel);
    native->holds_task_lock = false;
}

static void native_close(struct worker *worker)
{
    static const struct worker_stats empty_stats;
    native_free(worker->runtime_state);
    worker->runtime_state = nullptr;
    worker->stats = &empty_stats;
}

static void native_attach_listener(struct worker_listener *worker_listener, int fd)
{
    bool is_shared = worker_listener_get_mode(worker_listener) == DISPATCH_SHARED;
    send_listener_command(worker_listener, WIRE_ATTACH, is_shared, &fd, 1);
}

static void native_detach_listener(struct worker_listener *worker_listener)
{
    send_listener_command(worker_listener, WIRE_DETACH, 0, nullptr, 0);
}

static size_t native_hand_off_connections(struct worker_listener *worker_listener, const int *fds,
                                          size_t count, msec_t idle_time)
{
    struct native_runtime *native = worker_listener->worker->runtime_state;
    if (!send_listener_command(worker_listener, WIRE_HANDOFF, (uint32_t)(idle_time + 1), fds, count))
        return 0;
    native->unacknowledged_count += count;
    return count;
}

static void native_migrate_connections(struct worker *worker, unsigned count)
{
    send_command(worker, WIRE_MIGRATE, count);
}

static void native_shed_active_connections(struct worker *worker, unsigned count)
{
    if (worker->definition->config.migrate_connections)
        native_send_message(worker->runtime_state,
                            (struct wire_header){ .type = WIRE_MIGRATE, .object_id = 1, .value = count },
                            nullptr);
}

static void native_send_ping(struct worker *worker)
{
    struct native_runtime *native = worker->runtime_state;
    channel_send_now(&native->channel, &(struct wire_header){ .type = WIRE_PING }, sizeof(struct wire_header),
                     nullptr, 0);
}

static void native_begin_drain(struct worker *worker, bool should_migrate)
{
    native_send_message(
        worker->runtime_state,
        (struct wire_header){ .type = WIRE_DRAIN,
                              .object_id = migration_has_successor(worker),
                              .value = should_migrate && worker->definition->config.migrate_connections },
        nullptr);
}

/* libdrover starts a drain on SIGTERM or SIGINT from any sender, so WIRE_STOP signals that the drain
 * period is over. The app handles any other stop_signal itself. */
static bool native_request_stop(struct worker *worker)
{
    int signal = worker->definition->config.stop_signal;
    if (signal == SETTING_AUTO || signal == SIGTERM || signal == SIGINT)
        send_command(worker, WIRE_STOP, 0);
    channel_flush_staged(&((struct native_runtime *)worker->runtime_state)->channel); /* before the signal */
    return false;
}

static bool native_request_diagnostic(struct worker *worker, enum diagnostic_type type, msec_t)
{
    const struct native_runtime *native = worker->runtime_state;
    if (native->protocol_version == 0)
        return false;
    if (type == DIAGNOSTIC_STACK)
        return worker_send_signal(worker, WIRE_STACK_SIGNAL) == 0;
    return type == DIAGNOSTIC_HANDLES && send_command(worker, WIRE_LIST_HANDLES, 0);
}

static bool native_request_metrics(struct worker *worker)
{
    const struct native_runtime *native = worker->runtime_state;
    return native->has_metrics && send_command(worker, WIRE_COLLECT_METRICS, 0);
}

static const struct snapshot_schema protocol_state_schema = {
    SCHEMA_FIELDS(FIELD(struct native_runtime, protocol_version, "version"),
                  FIELD(struct native_runtime, unacknowledged_count, "unsettled", .skips_checkpoint = true),
                  FIELD(struct native_runtime, dropped_broadcast_count, "missed"),
                  FIELD(struct native_runtime, ephemeral_port_count, "ephemeral_ports"),
                  FIELD(struct native_runtime, has_listen_failed, "listen_failed"),
                  FIELD(struct native_runtime, has_metrics, "has_metrics"),
                  FIELD(struct native_runtime, holds_task_lock, "on_duty")),
};

static const struct snapshot_schema native_schema = {
    .name = "native runtime",
    SCHEMA_FIELDS(FIELD_FD(struct native_runtime, stats_fd, "page", .is_required = true),
                  FIELD_GROUP("fields", &protocol_state_schema),
                  FIELD_CHANNEL(struct native_runtime, channel, "channel", &native_channel_options)),
};

static json_t *native_serialize(const struct worker *worker)
{
    return serialize_object(worker->runtime_state, &native_schema);
}

static int native_deserialize(struct worker *worker, const json_t *state, struct error *err)
{
    struct native_runtime *native = native_new(worker);
    if (!native)
        return error_no_memory(err);
    if (deserialize_object(native, &native_schema, state, err) < 0 || map_stats_page(native, err) < 0) {
        native_free(native);
        return -err->code;
    }
    worker->runtime_state = native;
    worker->stats = native->stats_page;
    return 0;
}

const struct runtime_ops native_runtime_ops = {
    .supports_dispatch = true,
    .supports_migration = true,
    .supports_ping = true,
    .supports_diagnostics = true,
    .supports_app_metrics = true,
    .requires_ready_message = true,
    .open = native_open,
    .prepare_spawn = native_prepare_spawn,
    .on_spawned = native_on_spawned,
    .on_exited = native_on_exited,
    .close = native_close,
    .attach_listener = native_attach_listener,
    .detach_listener = native_detach_listener,
    .hand_off_connections = native_hand_off_connections,
    .migrate_connections = native_migrate_connections,
    .shed_active_connections = native_shed_active_connections,
    .send_ping = native_send_ping,
    .begin_drain = native_begin_drain,
    .request_stop = native_request_stop,
    .request_diagnostic = native_request_diagnostic,
    .request_metrics = native_request_metrics,
    .serialize = native_serialize,
    .deserialize = native_deserialize,
};
