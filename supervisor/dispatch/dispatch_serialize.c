/* The snapshot representation of listeners, their sockets, worker listeners and handoffs. */
#include "supervisor/base/checkpoint.h"
#include "supervisor/base/snapshot_schema.h"
#include "supervisor/dispatch/block_channel.h"
#include "supervisor/dispatch/connection_queue.h"
#include "supervisor/dispatch/dispatch.h"
#include "supervisor/dispatch/handoff.h"
#include "supervisor/dispatch/socket_assignment.h"
#include "supervisor/dispatch/socket_file.h"

#include <sys/stat.h>

/* For a key that the schema's `create` function has already read. */
static int skip_field(void *, const json_t *, struct error *)
{
    return 0;
}

/* ---- Listeners */

static void *create_socket(void *listener, const json_t *json, struct error *err)
{
    int fd = deserialize_fd(json_object_get(json, "fd"));
    struct listen_socket *socket = fd < 0 ? nullptr : reuseport_group_add_socket(listener, fd);
    if (!socket)
        error_set(err, EBADF, "cannot restore a listening socket");
    return socket;
}

static json_t *serialize_socket_fd(const void *object)
{
    const struct listen_socket *socket = object;
    return serialize_fd(socket->fd);
}

static const struct snapshot_schema socket_schema = {
    SCHEMA_FIELDS(FIELD(struct listen_socket, group_index, "index"),
                  FIELD(struct listen_socket, last_slot, "last_slot"),
                  FIELD(struct listen_socket, probe_drop_count, "probe_drops"),
                  FIELD_CUSTOM("fd", serialize_socket_fd, skip_field)),
    .create = create_socket,
};

static json_t *serialize_queue(const void *listener)
{
    json_t *fds = json_array();
    for (unsigned i = 0; i < connection_queue_get_length(listener); i++)
        serialize_append(fds, serialize_fd(connection_queue_get_entries(listener)[i].fd));
    return fds;
}

static int deserialize_queue(void *listener, const json_t *fds, struct error *)
{
    for (size_t i = 0; i < json_array_size(fds); i++) {
        int fd = deserialize_fd(json_array_get(fds, i));
        if (fd >= 0)
            connection_queue_push(listener, (struct queued_connection){ .fd = fd });
    }
    return 0;
}

static void *create_listener(void *app, const json_t *, struct error *err)
{
    struct listener *listener = listener_new(app, &(struct endpoint){});
    if (!listener)
        error_no_memory(err);
    return listener;
}

/* A crashed primary may have closed a socket after its last commit. Its number then refers to a directory. */
static void remove_closed_sockets(struct listener *listener)
{
    struct stat status;
    for (struct listen_socket *socket = listener->sockets, *next; socket; socket = next) {
        next = socket->next;
        if (fstat(socket->fd, &status) == 0 && S_ISDIR(status.st_mode))
            reuseport_group_close_socket(socket);
    }
}

/* Groups are not stored: listeners that are bound to the same address are in the same one. */
static int on_listener_restored(void *object, void *, struct error *)
{
    struct listener *listener = object;
    remove_closed_sockets(listener);
    struct listener *peer = listener->sockets ? listener_find_address_holder(listener) : nullptr;
    if (peer)
        reuseport_group_join(listener, peer);
    /* The previous primary may have made a socket listen again after its last commit. */
    listener->order_check.is_due = app_get_definition(listener->app)->config.runtime == RUNTIME_PLAIN;
    socket_file_watch(listener);
    return 0;
}

static const struct snapshot_schema listener_schema = {
    .name = "listener",
    SCHEMA_FIELDS(
        FIELD(struct listener, endpoint.is_datagram, "endpoint.datagram"),
        FIELD(struct listener, endpoint.is_ipv6_only, "endpoint.ipv6_only"),
        FIELD(struct listener, endpoint.allows_nonlocal_address, "endpoint.nonlocal"),
        FIELD(struct listener, endpoint.interface_index, "endpoint.interface"),
        FIELD(struct listener, endpoint.ordinal, "endpoint.ordinal"),
        FIELD(struct listener, endpoint.extra_mode_bits, "endpoint.mode"),
        FIELD(struct listener, is_configured, "configured"), FIELD(struct listener, slot, "slot"),
        FIELD(struct listener, is_socket_activated, "foreign"),
        FIELD(struct listener, endpoint.should_reuse_address, "endpoint.reuse_address"),
        FIELD(struct listener, is_bound_by_worker, "bound_by_worker"),
        FIELD_FD(struct listener, directory_fd, "directory_fd"),
        FIELD(struct listener, is_shutting_down, "sealed"), FIELD(struct listener, opened_at, "opened_at"),
        FIELD(struct listener, closed_at, "closed_at"), FIELD(struct listener, superseded_at, "diverted_at"),
        FIELD(struct listener, is_probed, "probed"), FIELD(struct listener, is_orphaned, "orphaned"),
        FIELD(struct listener, file.requested_mode, "requested_mode"),
        FIELD(struct listener, is_bind_disabled, "barred"),
        FIELD_ADDRESS(struct listener, endpoint.address, "asked", .is_required = true),
        FIELD_ADDRESS(struct listener, bound_address, "bound", .is_required = true),
        FIELD_LIST(struct listener, sockets, "lanes", &socket_schema, .skips_checkpoint = true),
        FIELD_CUSTOM("waiting", serialize_queue, deserialize_queue, .skips_checkpoint = true)),
    .create = create_listener,
    .on_restored = on_listener_restored,
};

static const struct snapshot_field listeners_field =
    FIELD_LIST(struct app, listeners, "listeners", &listener_schema);

json_t *dispatch_serialize_listeners(const struct app *app)
{
    return serialize_field(app, &listeners_field);
}

void dispatch_write_records(struct app *app)
{
    FOR_EACH (listener, app->listeners) {
        if (checkpoint_open_record(&listener->record, &app->record,
                                   fingerprint_object(0, listener, &listener_schema)))
            checkpoint_write_record("listeners", serialize_object(listener, &listener_schema));
        FOR_EACH (socket, app->needs_full_scan ? listener->sockets : nullptr)
            checkpoint_enqueue(&app->queued_sockets, checkpoint_dequeue(&socket->record));
    }
    for (struct checkpoint_record *record; (record = checkpoint_dequeue(app->queued_sockets.first));) {
        struct listen_socket *socket = CONTAINER_OF(record, struct listen_socket, record);
        if (checkpoint_open_record(record, &socket->listener->record,
                                   fingerprint_object((uint64_t)socket->fd << 32, socket, &socket_schema)))
            checkpoint_write_record("lanes", serialize_object(socket, &socket_schema));
    }
}

int dispatch_deserialize_listeners(struct app *app, const json_t *state, struct error *err)
{
    return deserialize_field(app, &listeners_field, state, err);
}

/* ---- Workers. A worker listener refers to its listener by index, and to its socket by descriptor. */

static int get_listener_index(const struct worker_listener *worker_listener)
{
    int index = 0;
    for (const struct listener *listener = worker_listener->worker->app->listeners;
         listener != worker_listener->listener; listener = listener->next)
        index++;
    return index;
}

static json_t *serialize_listener_index(const void *worker_listener)
{
    return json_integer(get_listener_index(worker_listener));
}

static void *create_worker_listener(void *parent, const json_t *json, struct error *err)
{
    struct worker *worker = parent;
    struct listener *listener = worker->app->listeners;
    for (json_int_t index = json_get_integer(json, "listener"); listener && index > 0; index--)
        listener = listener->next;
    struct worker_listener *worker_listener = listener ? worker_listener_new(worker, listener, 0) : nullptr;
    if (!listener)
        error_set(err, EINVAL, "a worker refers to a listener that does not exist");
    else if (!worker_listener)
        error_no_memory(err);
    return worker_listener;
}

static json_t *serialize_assigned_socket(const void *object)
{
    const struct worker_listener *worker_listener = object;
    return json_integer(worker_listener->socket ? worker_listener->socket->fd : -1);
}

static int deserialize_assigned_socket(void *object, const json_t *fd, struct error *)
{
    struct worker_listener *worker_listener = object;
    FOR_EACH (socket, worker_listener->listener->sockets)
        if (socket->fd == json_integer_value(fd) && !worker_listener->socket)
            listen_socket_assign(socket, worker_listener);
    worker_listener->is_attached &= worker_listener->socket != nullptr;
    return 0;
}

static const struct snapshot_schema worker_listener_schema = {
    SCHEMA_FIELDS(FIELD(struct worker_listener, key, "key"),
                  FIELD(struct worker_listener, is_listening, "listening"),
                  FIELD(struct worker_listener, is_on_demand, "on_demand"),
                  FIELD(struct worker_listener, is_attached, "attached"),
                  FIELD(struct worker_listener, is_handoff_only, "handoff_only"),
                  FIELD(struct worker_listener, is_delegated, "delegated"),
                  FIELD_CUSTOM("listener", serialize_listener_index, skip_field),
                  FIELD_CUSTOM("lane", serialize_assigned_socket, deserialize_assigned_socket)),
    .create = create_worker_listener,
};

static const struct snapshot_schema handoff_schema = {
    SCHEMA_FIELDS(FIELD(struct handoff, listener_key, "seat_key"),
                  FIELD(struct handoff, is_migrated, "moved"), FIELD_FD(struct handoff, fd, "fd")),
};

static json_t *serialize_handoffs(const void *object)
{
    const struct worker *worker = object;
    const struct handoff *handoffs = (const struct handoff *)(void *)worker->handoffs.unacknowledged.data;
    json_t *array = json_array();
    for (size_t i = 0; i < handoff_count_unacknowledged(worker); i++)
        serialize_append(array, serialize_object(&handoffs[i], &handoff_schema));
    return array;
}

static int deserialize_handoffs(void *object, const json_t *array, struct error *err)
{
    struct worker *worker = object;
    for (size_t i = 0; i < json_array_size(array); i++) {
        struct handoff handoff = {};
        if (deserialize_object(&handoff, &handoff_schema, json_array_get(array, i), err) < 0)
            return -err->code;
        buffer_append(&worker->handoffs.unacknowledged, &handoff, sizeof handoff);
    }
    return worker->handoffs.unacknowledged.has_failed ? error_no_memory(err) : 0;
}

static const struct snapshot_schema worker_schema = {
    SCHEMA_FIELDS(
        FIELD_LIST(struct worker, listeners, "seats", &worker_listener_schema),
        FIELD_CUSTOM("handoffs", serialize_handoffs, deserialize_handoffs, .skips_checkpoint = true),
        FIELD_CHANNEL(struct worker, handoffs.block_channel, "block_channel", &block_channel_options)),
};

json_t *dispatch_serialize_worker(const struct worker *worker)
{
    return serialize_object(worker, &worker_schema);
}

uint64_t dispatch_get_worker_fingerprint(const struct worker *worker)
{
    uint64_t fingerprint = 0;
    FOR_EACH (worker_listener, worker->listeners) {
        int references[] = { get_listener_index(worker_listener),
                             worker_listener->socket ? worker_listener->socket->fd : -1 };
        fingerprint = fingerprint_object(fingerprint_add(fingerprint, references, sizeof references),
                                         worker_listener, &worker_listener_schema);
    }
    return fingerprint;
}

int dispatch_deserialize_worker(struct worker *worker, const json_t *state, struct error *err)
{
    return deserialize_object(worker, &worker_schema, state, err);
}
