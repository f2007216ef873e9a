/* Handles the messages of a libdrover worker. The worker is not trusted: a handler returns false for a
 * protocol violation, which closes the IPC channel. */
#include <string.h>

#include "supervisor/base/procfs.h"
#include "supervisor/core/primary.h"
#include "supervisor/dispatch/block_channel.h"
#include "supervisor/dispatch/handoff.h"
#include "supervisor/dispatch/migration.h"
#include "supervisor/dispatch/worker_listener.h"
#include "supervisor/metrics/app_metrics.h"
#include "supervisor/runtime/native/native.h"

constexpr uint32_t DIAGNOSTIC_TEXT_MAX = 64 << 10;

typedef bool message_handler(struct native_runtime *native, const struct wire_message *message);

/* Returns the state of `worker_model` if it is a native worker other than `native`, or nullptr. */
static struct native_runtime *get_sibling(const struct native_runtime *native,
                                          const struct worker_model *worker_model)
{
    struct worker *worker = worker_from_model(worker_model);
    return worker != native->worker && worker->runtime == &native_runtime_ops ? worker->runtime_state
                                                                              : nullptr;
}

static bool on_hello(struct native_runtime *native, const struct wire_message *message)
{
    if (native->protocol_version != 0 || message->header.value == 0)
        return false;
    native->protocol_version = message->header.value;
    /* The primary will signal this pid, so it must belong to the worker. */
    pid_t pid = (pid_t)message->header.object_id;
    if (procfs_is_in_session(pid, native->worker->leader_pid))
        worker_report_server_pid(native->worker, pid);
    return true;
}

static int open_listener(struct native_runtime *native, uint32_t server_id, const struct endpoint *endpoint,
                         struct error *err)
{
    struct worker_listener *worker_listener;
    if (worker_listener_open(native->worker, endpoint, &worker_listener, err) < 0)
        return -err->code;
    if (worker_listener->is_listening)
        return error_set(err, EADDRINUSE, "%s: this worker already listens on this address",
                         address_format(worker_listener_get_address(worker_listener)).text);
    native_send_message(
        native,
        (struct wire_header){ .type = WIRE_LISTENER, .object_id = worker_listener->key, .value = server_id },
        nullptr);
    worker_listener_mark_listening(worker_listener);
    return 0;
}

static int open_listeners(struct native_runtime *native, const struct wire_message *message,
                          struct error *err)
{
    const struct address_list *configured = &native->worker->definition->config.listen;
    if (message->header.value && configured->count > 0) {
        for (size_t i = 0; i < configured->count; i++)
            if (open_listener(native, message->header.object_id, &(struct endpoint){ configured->items[i] },
                              err) < 0)
                return -err->code;
        return 0;
    }
    struct address_text requested = {};
    memcpy(requested.text, message->payload, message->header.payload_size);
    struct endpoint endpoint = {};
    if (address_parse(requested.text, &endpoint.address, err) < 0)
        return -err->code;
    if (endpoint.address.any.sa_family != AF_UNIX && address_get_port(&endpoint.address) == 0)
        endpoint.ordinal = native->ephemeral_port_count++;
    return open_listener(native, message->header.object_id, &endpoint, err);
}

static bool on_listen(struct native_runtime *native, const struct wire_message *message)
{
    struct error err;
    /* The worker exits on the first failure, but may already have sent more messages, including
     * WIRE_READY. */
    if (!native->has_listen_failed && open_listeners(native, message, &err) < 0) {
        native->has_listen_failed = true;
        native_send_message(
            native, (struct wire_header){ .type = WIRE_LISTEN_FAILED, .payload_size = strlen(err.text) },
            err.text);
    }
    return true;
}

static bool on_ready(struct native_runtime *native, const struct wire_message *)
{
    if (!native->has_listen_failed)
        worker_report_ready(native->worker);
    return true;
}

static bool on_handoff_ack(struct native_runtime *native, const struct wire_message *message)
{
    uint64_t accepted_count = message->header.object_id, count = accepted_count + message->header.value;
    /* The excess may be for handoffs of a primary that has crashed. */
    if (count > native->unacknowledged_count && primary.crash_count == 0)
        return false;
    count = MIN(count, native->unacknowledged_count);
    native->unacknowledged_count -= count;
    for (uint64_t i = 0; i < count; i++)
        handoff_acknowledge(native->worker, i < accepted_count);
    return true;
}

static bool on_return_connection(struct native_runtime *native, const struct wire_message *message)
{
    int fd = channel_take_fd(&native->channel);
    if (fd >= 0)
        migration_receive(native->worker, (int)message->header.object_id, fd, MIGRATION_REQUESTED);
    return true;
}

static bool on_migration_request(struct native_runtime *native, const struct wire_message *)
{
    struct worker *worker = native->worker;
    native_runtime_ops.migrate_connections(worker, worker->should_migrate ? migration_get_quota(worker) : 0);
    return true;
}

static bool on_block_watcher(struct native_runtime *native, const struct wire_message *)
{
    int fd = channel_take_fd(&native->channel);
    if (fd >= 0)
        block_channel_open(native->worker, fd);
    return true;
}

static bool on_attach_retry(struct native_runtime *native, const struct wire_message *message)
{
    struct error err;
    struct worker_listener *worker_listener =
        worker_listener_find(native->worker, (int)message->header.object_id);
    int fd = worker_listener && worker_listener->is_attached
                 ? worker_listener_acquire_fd(worker_listener, &err)
                 : -1;
    if (fd >= 0)
        native_runtime_ops.attach_listener(worker_listener, fd);
    return true;
}

static bool on_diagnostic_result(struct native_runtime *native, const struct wire_message *message)
{
    AUTO_FREE char *text = strndup(message->payload, message->header.payload_size);
    diagnostic_requests_complete(
        native->worker, message->header.type == WIRE_STACK ? DIAGNOSTIC_STACK : DIAGNOSTIC_HANDLES, text);
    return true;
}

static bool on_metrics(struct native_runtime *native, const struct wire_message *message)
{
    native->has_metrics = true;
    if (message->header.type == WIRE_METRICS)
        app_metrics_receive_report(native->worker, message->payload, message->header.payload_size);
    return true;
}

static bool on_publish(struct native_runtime *native, const struct wire_message *message)
{
    struct wire_header header = { .type = WIRE_BROADCAST, .payload_size = message->header.payload_size };
    FOR_EACH (worker_model, native->worker->app->model.workers) {
        struct native_runtime *sibling = get_sibling(native, worker_model);
        if (!sibling || sibling->protocol_version == 0)
            continue;
        /* After one broadcast is dropped, all are dropped until the queue is empty, so that
         * WIRE_BROADCASTS_DROPPED marks a single gap. */
        if (sibling->dropped_broadcast_count > 0 || sibling->channel.output_size >= WIRE_BROADCAST_QUEUE_MAX)
            sibling->dropped_broadcast_count += sibling->dropped_broadcast_count < UINT32_MAX;
        else
            native_send_message(sibling, header, message->payload);
    }
    return true;
}

static bool on_lock_acquire(struct native_runtime *native, const struct wire_message *)
{
    const struct worker_model *requester = &native->worker->model;
    if (requester->phase == PHASE_READY && !requester->is_spare &&
        !native_is_task_lock_held(native->worker->app))
        native->holds_task_lock = true;
    struct wire_header result = { .type = WIRE_LOCK_RESULT, .value = native->holds_task_lock };
    if (native->holds_task_lock) {
        checkpoint_mark_changed(&native->worker->record);
        native_send_message(native, result, nullptr);
    } else {
        /* A refusal needs no commit, and may be repeated after a crash. */
        channel_send_now(&native->channel, &result, sizeof result, nullptr, 0);
    }
    return true;
}

static bool on_lock_release(struct native_runtime *native, const struct wire_message *)
{
    native->holds_task_lock = false;
    return true;
}

static const struct message_rule {
    message_handler *handle;
    uint32_t size_limit;
    uint16_t fd_count;
    void (*report)(struct worker *worker); /* replaces `handle` for a message without content */
} message_rules[] = {
    [WIRE_HELLO] = { on_hello },
    [WIRE_LISTEN] = { on_listen, sizeof(struct address_text) - 1 },
    [WIRE_READY] = { on_ready },
    [WIRE_HANDOFF_ACK] = { on_handoff_ack },
    [WIRE_RETURN_CONNECTION] = { on_return_connection, .fd_count = 1 },
    [WIRE_ATTACH_RETRY] = { on_attach_retry },
    [WIRE_PONG] = { .report = worker_report_pong },
    [WIRE_STOPPING] = { .report = worker_report_stopping },
    [WIRE_DRAINED] = { .report = worker_report_drained },
    [WIRE_DRAIN_STALLED] = { .report = worker_report_drain_stalled },
    [WIRE_DRAIN_PROGRESSED] = { .report = worker_report_drain_progressed },
    [WIRE_STACK] = { on_diagnostic_result, DIAGNOSTIC_TEXT_MAX },
    [WIRE_HANDLES] = { on_diagnostic_result, DIAGNOSTIC_TEXT_MAX },
    [WIRE_HAS_METRICS] = { on_metrics },
    [WIRE_METRICS] = { on_metrics, WIRE_PAYLOAD_MAX },
    [WIRE_PUBLISH] = { on_publish, WIRE_BROADCAST_MAX },
    [WIRE_LOCK_ACQUIRE] = { on_lock_acquire },
    [WIRE_LOCK_RELEASE] = { on_lock_release },
    [WIRE_MIGRATION_REQUEST] = { on_migration_request },
    [WIRE_BLOCK_WATCHER] = { on_block_watcher, .fd_count = 1 },
};

static bool handle_message(struct native_runtime *native, const struct wire_message *message)
{
    const struct wire_header *header = &message->header;
    if (header->type == 0 || (native->protocol_version == 0 && header->type != WIRE_HELLO))
        return false;
    if (header->type >= countof(message_rules))
        return native->protocol_version > WIRE_VERSION && header->fd_count == 0;
    const struct message_rule *rule = &message_rules[header->type];
    if (header->payload_size > rule->size_limit || header->fd_count != rule->fd_count)
        return false;
    if (header->type != WIRE_HANDOFF_ACK && header->type != WIRE_PONG &&
        header->type != WIRE_RETURN_CONNECTION && header->type != WIRE_PUBLISH &&
        header->type != WIRE_LOCK_ACQUIRE)
        checkpoint_mark_changed(&native->worker->record);
    if (rule->handle)
        return rule->handle(native, message);
    rule->report(native->worker);
    return true;
}

static size_t on_data(struct channel *channel, const char *bytes, size_t size)
{
    struct native_runtime *native = CONTAINER_OF(channel, struct native_runtime, channel);
    struct wire_message message;
    size_t consumed_size = 0;
    for (ssize_t length; (length = wire_parse(bytes + consumed_size, size - consumed_size, &message)) != 0;
         consumed_size += length) {
        if (length < 0 || !handle_message(native, &message)) {
            channel_close(channel);
            worker_report_disconnected(native->worker, "it sent a malformed message on its IPC channel");
            return size;
        }
    }
    return consumed_size;
}

static void on_closed(struct channel *channel, int error_code)
{
    bool is_peer_close = error_code == 0 || error_code == ECONNRESET || error_code == EPIPE;
    const char *reason =
        error_code == ENOBUFS ? "it has stopped reading its IPC channel" : strerror(error_code);
    worker_report_disconnected(CONTAINER_OF(channel, struct native_runtime, channel)->worker,
                               is_peer_close ? nullptr : reason);
}

static void on_flushed(struct channel *channel)
{
    struct native_runtime *native = CONTAINER_OF(channel, struct native_runtime, channel);
    if (native->dropped_broadcast_count > 0)
        native_send_message(
            native,
            (struct wire_header){ .type = WIRE_BROADCASTS_DROPPED, .value = native->dropped_broadcast_count },
            nullptr);
    native->dropped_broadcast_count = 0;
}

const struct channel_options native_channel_options = {
    .on_data = on_data,
    .on_closed = on_closed,
    .on_flushed = on_flushed,
    .input_limit = sizeof(struct wire_header) + WIRE_PAYLOAD_MAX,
    .output_limit = 2 * WIRE_BROADCAST_QUEUE_MAX,
    .accepts_fds = true,
    .is_staged = true,
};
