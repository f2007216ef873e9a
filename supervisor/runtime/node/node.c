/* The Node runtime: the operations of runtime_ops.h for a Node worker. */
#include "supervisor/runtime/node/node.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "supervisor/base/log.h"
#include "supervisor/core/primary.h"
#include "supervisor/dispatch/migration.h"

constexpr msec_t JOIN_TIMEOUT_MS = 10000;
constexpr size_t ACTION_BACKLOG_LIMIT = 1 << 20;

#define HANDLE_MESSAGE_PREFIX "{\"cmd\":\"NODE_HANDLE\",\"type\":\"net.Native\",\"msg\":"

void node_warn_once(struct node_runtime *node, enum node_warning warning, const char *format, ...)
{
    if (node->logged_warnings & 1U << warning)
        return;
    node->logged_warnings |= 1U << warning;
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_printf(LOG_WARNING, "%s[%d]: %s", node->worker->app->name, node->worker->model.slot, text);
}

static void warn_unless_joined(struct node_runtime *node)
{
    if (!node->has_joined)
        node_warn_once(
            node, WARNING_NOT_JOINED,
            "no Node process has joined drover, so port sharing, draining, process.send and request "
            "metrics are disabled. If a script sets NODE_OPTIONS, have it keep the old value "
            "(NODE_OPTIONS=\"$NODE_OPTIONS ...\"); if it runs no Node program, set runtime = plain");
}

static struct node_runtime *node_new(struct worker *worker)
{
    struct node_runtime *node = calloc(1, sizeof *node);
    if (!node)
        return nullptr;
    node->worker = worker;
    node->join_socket.fd = node->join_path.fd = node->inherited_channel.fd = -1;
    worker->runtime_state = node;
    return node;
}

static void node_close(struct worker *worker)
{
    struct node_runtime *node = worker->runtime_state;
    if (!node)
        return;
    while (node->peers)
        node_peer_free(node->peers);
    node_servers_free(node);
    ev_timer_stop(EV_DEFAULT, &node->throttle_timer);
    ev_io_stop(EV_DEFAULT, &node->join_socket);
    close_if_open(&node->join_socket.fd);
    close_if_open(&node->join_path.fd);
    close_if_open(&node->inherited_channel.fd);
    free(node);
    worker->runtime_state = nullptr;
}

static int node_open(struct worker *worker, struct inherited_fds *inherited_fds, struct error *err)
{
    struct node_runtime *node = node_new(worker);
    if (!node)
        return error_no_memory(err);
    bool is_direct = node_command_is_direct(&worker->definition->argv);
    if ((is_direct && node_open_inherited_channel(node, inherited_fds, err) < 0) ||
        node_open_join_socket(node, inherited_fds, err) < 0) {
        node_close(worker);
        return -err->code;
    }
    worker->stats = &node->stats;
    return 0;
}

static void node_on_spawned(struct worker *worker)
{
    struct node_runtime *node = worker->runtime_state;
    if (node->inherited_channel.fd >= 0) {
        node->peers->pid = worker->leader_pid;
        node->peers->is_server = node->peers->has_inherited_channel = node->has_joined = true;
        worker_report_server_pid(worker, worker->leader_pid);
    }
    close_if_open(&node->inherited_channel.fd);
    close_if_open(&node->join_path.fd);
}

static void node_on_exited(struct worker *worker)
{
    struct node_runtime *node = worker->runtime_state;
    ev_io_stop(EV_DEFAULT, &node->join_socket);
    struct node_peer *peer = node_get_current_peer(node);
    if (peer)
        channel_read_remaining(&peer->channel);
    node_broadcast_exit(node);
    if (worker->exit_status != 0 && (worker->model.stop_reason == STOP_REASON_CRASH ||
                                     worker->model.stop_reason == STOP_REASON_NOT_READY))
        warn_unless_joined(node);
}

static void node_attach_listener(struct worker_listener *worker_listener, int fd)
{
    struct node_peer *peer = node_get_preload_peer(worker_listener->worker->runtime_state);
    if (peer)
        node_peer_send_line(peer, fd,
                            HANDLE_MESSAGE_PREFIX DROVER_MESSAGE_PREFIX "\"act\":\"attach\",\"key\":%d}}",
                            worker_listener->key);
}

static void node_detach_listener(struct worker_listener *worker_listener)
{
    struct node_peer *peer = node_get_preload_peer(worker_listener->worker->runtime_state);
    if (peer)
        node_peer_send_line(peer, -1, DROVER_MESSAGE_PREFIX "\"act\":\"detach\",\"key\":%d}",
                            worker_listener->key);
}

/* Node accepts one descriptor per message. */
static size_t node_hand_off_connections(struct worker_listener *worker_listener, const int *fds, size_t count,
                                        msec_t idle_time)
{
    struct node_runtime *node = worker_listener->worker->runtime_state;
    struct node_peer *peer = node_get_current_peer(node);
    if (!peer)
        return 0;
    char line[160];
    int size = snprintf(line, sizeof line,
                        peer->role == PEER_PRELOAD ? HANDLE_MESSAGE_PREFIX DROVER_MESSAGE_PREFIX
                            "\"act\":\"connection\",\"key\":%d}}\n"
                                                   : HANDLE_MESSAGE_PREFIX
                            "{\"cmd\":\"NODE_CLUSTER\",\"act\":\"newconn\",\"key\":\"%d\",\"seq\":0}}\n",
                        worker_listener->key);
    if (peer->role == PEER_PRELOAD && idle_time >= 0)
        size = snprintf(line, sizeof line,
                        HANDLE_MESSAGE_PREFIX DROVER_MESSAGE_PREFIX
                        "\"act\":\"connection\",\"key\":%d,\"idleMs\":%" PRId64 "}}\n",
                        worker_listener->key, idle_time);
    size_t sent_count = 0;
    while (sent_count < count && channel_send_now(&peer->channel, line, (size_t)size, &fds[sent_count], 1))
        sent_count++;
    node->unacknowledged_count += sent_count;
    return sent_count;
}

static void node_migrate_connections(struct worker *worker, unsigned count)
{
    struct node_peer *peer = node_get_preload_peer(worker->runtime_state);
    if (peer)
        node_peer_send_line(peer, -1, DROVER_MESSAGE_PREFIX "\"act\":\"shed\",\"count\":%u}", count);
}

static void node_shed_active_connections(struct worker *worker, unsigned count)
{
    struct node_peer *peer = node_get_preload_peer(worker->runtime_state);
    if (peer)
        node_peer_send_line(peer, -1, DROVER_MESSAGE_PREFIX "\"act\":\"shed\",\"count\":%u,\"active\":true}",
                            count);
}

static void node_send_ping(struct worker *worker)
{
    static const char ping[] = DROVER_MESSAGE_PREFIX "\"act\":\"ping\",\"acks\":1}\n";
    struct node_runtime *node = worker->runtime_state;
    if (clock_get_ms() - worker->model.started_at > JOIN_TIMEOUT_MS)
        warn_unless_joined(node);
    struct node_peer *peer = node_get_preload_peer(node);
    if (peer)
        channel_send_now(&peer->channel, ping, strlen(ping), nullptr, 0);
    else
        worker_report_pong(worker); /* Without a preload, there is no event loop to check. */
}

void node_send_drain(struct node_peer *peer)
{
    if (peer->role == PEER_PRELOAD)
        node_peer_send_line(peer, -1,
                            DROVER_MESSAGE_PREFIX
                            "\"act\":\"drain\",\"handBack\":%d,\"hasSuccessor\":%d,\"acks\":1}",
                            peer->node->should_migrate, migration_has_successor(peer->node->worker));
    else
        node_peer_send_line(peer, -1, "{\"cmd\":\"NODE_CLUSTER\",\"act\":\"disconnect\",\"seq\":0}");
}

static void node_begin_drain(struct worker *worker, bool should_migrate)
{
    struct node_runtime *node = worker->runtime_state;
    node->is_draining = true;
    node->should_migrate = should_migrate;
    struct node_peer *peer = node_get_current_peer(node);
    if (peer && (peer->role == PEER_PRELOAD || node->servers))
        node_send_drain(peer);
    else
        worker_report_drained(worker);
}

static int select_stop_signal(const struct node_runtime *node, unsigned signal_flags)
{
    int configured = node->worker->definition->config.stop_signal;
    int signal = configured == SETTING_AUTO ? SIGTERM : configured;
    /* An older preload does not report SIGNAL_PREFERS_INT. */
    bool handles_only_sigint =
        (signal_flags & (SIGNAL_HANDLES_TERM | SIGNAL_HANDLES_INT)) == SIGNAL_HANDLES_INT;
    if (node->external_signal)
        signal = node->external_signal;
    else if (configured == SETTING_AUTO && (signal_flags & SIGNAL_PREFERS_INT || handles_only_sigint))
        signal = SIGINT;

    /* Without the preload, an unhandled signal would terminate even a blocked process. The preload catches
     * it and needs the event loop to deliver it, so an unresponsive worker gets SIGKILL. */
    bool is_unhandled = (signal == SIGTERM && !(signal_flags & SIGNAL_HANDLES_TERM)) ||
                        (signal == SIGINT && !(signal_flags & SIGNAL_HANDLES_INT));
    return is_unhandled && signal_flags & SIGNAL_CAUGHT_BY_PRELOAD && node->worker->model.is_unresponsive
               ? SIGKILL
               : signal;
}

static bool send_stop_request(struct worker *worker, struct node_peer *peer)
{
    const struct node_runtime *node = peer->node;
    if (worker->definition->config.shutdown_with_message && !node->external_signal)
        return node_peer_send_line(peer, -1, "\"shutdown\"");
    /* A wrapper is not signalled: npm would forward the signal, and the app would receive it twice. */
    int signal = select_stop_signal(node, peer->signal_flags);
    worker->is_group_signalled = worker->definition->config.treekill && peer->pid == worker->leader_pid;
    if (worker->is_group_signalled)
        kill(-worker->leader_pid, signal);
    else
        worker_send_signal(worker, signal);
    return true;
}

static bool node_request_stop(struct worker *worker)
{
    struct node_peer *peer = node_get_current_peer(worker->runtime_state);
    if (!peer)
        return false;
    bool has_preload = peer->role == PEER_PRELOAD;
    if (has_preload)
        node_peer_send_line(peer, -1, DROVER_MESSAGE_PREFIX "\"act\":\"stop\",\"isAutoSignal\":%d}",
                            worker->definition->config.stop_signal == SETTING_AUTO);
    channel_flush_staged(&peer->channel); /* before the signal */
    bool is_sent = send_stop_request(worker, peer);
    if (has_preload)
        node_peer_send_line(peer, -1, DROVER_MESSAGE_PREFIX "\"act\":\"stopSent\"}");
    return is_sent;
}

static bool node_request_diagnostic(struct worker *worker, enum diagnostic_type type, msec_t duration)
{
    struct node_runtime *node = worker->runtime_state;
    struct node_peer *peer =
        type == DIAGNOSTIC_HANDLES ? node_get_preload_peer(node) : node_get_watcher_peer(node);
    return peer && node_peer_send_line(
                       peer, -1, DROVER_MESSAGE_PREFIX "\"act\":\"inquire\",\"topic\":%d,\"ms\":%" PRId64 "}",
                       type, duration);
}

static bool node_request_metrics(struct worker *worker)
{
    struct node_peer *peer = node_get_preload_peer(worker->runtime_state);
    return peer && peer->has_metrics &&
           node_peer_send_line(peer, -1, DROVER_MESSAGE_PREFIX "\"act\":\"collect\"}");
}

static bool node_request_action(struct worker *worker, int64_t id, const struct action_arguments *arguments)
{
    struct node_peer *peer = node_get_preload_peer(worker->runtime_state);
    AUTO_JSON json_t *message = json_pack("{ss ss sI ss ss* sI}", "cmd", "NODE_DROVER", "act", "trigger",
                                          "id", (json_int_t)id, "action", arguments->name, "params",
                                          arguments->params, "timeout", (json_int_t)arguments->timeout);
    /* A blocked worker would be replaced if calls filled its channel's output queue. */
    if (!peer || !message || peer->channel.output_size > ACTION_BACKLOG_LIMIT)
        return false;
    AUTO_BUFFER struct buffer line = {};
    json_print(message, &line);
    buffer_puts(&line, "\n");
    return !line.has_failed && channel_send(&peer->channel, line.data, line.length, nullptr, 0);
}

json_t *node_get_version(const struct worker *worker)
{
    const struct node_runtime *node = worker->runtime == &node_runtime_ops ? worker->runtime_state : nullptr;
    return node && node->major ? json_sprintf("%u.%u.%u", node->major, node->minor, node->patch)
                               : json_null();
}

static const struct snapshot_schema protocol_state_schema = {
    SCHEMA_FIELDS(FIELD(struct node_runtime, has_joined, "joined"),
                  FIELD(struct node_runtime, reporter_pid, "reporter"),
                  FIELD(struct node_runtime, unacknowledged_count, "unsettled", .skips_checkpoint = true),
                  FIELD(struct node_runtime, is_draining, "draining"),
                  FIELD(struct node_runtime, should_migrate, "hand_back"),
                  FIELD(struct node_runtime, external_signal, "outside_signal"),
                  FIELD(struct node_runtime, logged_warnings, "warned"),
                  FIELD(struct node_runtime, has_relayed, "relayed"),
                  FIELD(struct node_runtime, major, "major"), FIELD(struct node_runtime, minor, "minor"),
                  FIELD(struct node_runtime, patch, "patch")),
};

static const struct snapshot_schema node_schema = {
    .name = "Node runtime",
    SCHEMA_FIELDS(FIELD_GROUP("fields", &protocol_state_schema),
                  FIELD_COUNTERS(struct node_runtime, stats, "stats"),
                  FIELD_COUNTERS(struct node_runtime, previous_totals, "earlier"),
                  FIELD_FD(struct node_runtime, join_socket.fd, "door"),
                  FIELD_LIST(struct node_runtime, peers, "peers", &node_peer_schema),
                  FIELD_LIST(struct node_runtime, servers, "servers", &node_server_schema)),
};

static json_t *node_serialize(const struct worker *worker)
{
    return serialize_object(worker->runtime_state, &node_schema);
}

static int node_deserialize(struct worker *worker, const json_t *state, struct error *err)
{
    struct node_runtime *node = node_new(worker);
    if (!node)
        return error_no_memory(err);
    worker->stats = &node->stats;
    if (deserialize_object(node, &node_schema, state, err) < 0)
        return -err->code;
    if (node->join_socket.fd >= 0)
        node_watch_join_socket(node, node->join_socket.fd);
    return 0;
}

const struct runtime_ops node_runtime_ops = {
    .supports_dispatch = true,
    .supports_migration = true,
    .supports_ping = true,
    .supports_diagnostics = true,
    .supports_app_metrics = true,
    .open = node_open,
    .prepare_spawn = node_prepare_spawn,
    .on_spawned = node_on_spawned,
    .on_exited = node_on_exited,
    .close = node_close,
    .attach_listener = node_attach_listener,
    .detach_listener = node_detach_listener,
    .hand_off_connections = node_hand_off_connections,
    .migrate_connections = node_migrate_connections,
    .shed_active_connections = node_shed_active_connections,
    .send_ping = node_send_ping,
    .begin_drain = node_begin_drain,
    .request_stop = node_request_stop,
    .request_diagnostic = node_request_diagnostic,
    .request_metrics = node_request_metrics,
    .request_action = node_request_action,
    .serialize = node_serialize,
    .deserialize = node_deserialize,
};
