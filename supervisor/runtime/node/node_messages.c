/* Handles the messages of a Node worker, which worker/node/channel.js sends. Frequent and large messages
 * are recognized by prefix and are not parsed into JSON trees. */
#include "supervisor/runtime/node/node.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "supervisor/core/action_call.h"
#include "supervisor/core/app_observer.h"
#include "supervisor/dispatch/block_channel.h"
#include "supervisor/dispatch/handoff.h"
#include "supervisor/metrics/app_metrics.h"
#include "supervisor/metrics/custom_metrics.h"

constexpr size_t PARSED_LINE_LIMIT = 256 << 10;
constexpr size_t RELAY_BACKLOG_LIMIT = 2 << 20;

#define METRICS_MESSAGE_PREFIX DROVER_MESSAGE_PREFIX "\"metrics\":"

static constexpr char MALFORMED_MESSAGE[] = "it sent a malformed message on its IPC channel";

/* A line, and its `value`: the part between the recognized prefix and the closing brace. */
struct message_span {
    const char *line, *value;
    size_t line_size, value_size;
};

void node_acknowledge_handoff(struct node_runtime *node, bool is_accepted)
{
    if (node->unacknowledged_count == 0)
        return;
    node->unacknowledged_count--;
    handoff_acknowledge(node->worker, is_accepted);
}

/* The value is a string with a 1 for each accepted connection and a 0 for each rejected one. */
static const char *handle_handoff_ack(struct node_peer *peer, const struct message_span *span)
{
    for (size_t i = 1; peer->is_server && i + 1 < span->value_size; i++)
        node_acknowledge_handoff(peer->node, span->value[i] == '1');
    return nullptr;
}

/* The value is an array: the SIGNAL_* flags, then the members of struct worker_stats. */
static const char *handle_stats(struct node_peer *peer, const struct message_span *span)
{
    uint64_t values[1 + sizeof(struct worker_stats) / sizeof(uint64_t)] = {};
    for (size_t i = 1, index = 0; i + 1 < span->value_size && index < countof(values); i++) {
        char digit = span->value[i];
        if (digit == ',')
            index++;
        else if (digit >= '0' && digit <= '9')
            values[index] = values[index] * 10 + (uint64_t)(digit - '0');
        else
            return MALFORMED_MESSAGE;
    }
    struct node_runtime *node = peer->node;
    peer->signal_flags = (unsigned)values[0];
    if (peer != node_get_current_peer(node))
        return nullptr;
    if (node->reporter_pid != peer->pid)
        node->previous_totals = node->stats.totals;
    node->reporter_pid = peer->pid;
    memcpy(&node->stats, values + 1, sizeof node->stats);
    worker_totals_add(&node->stats.totals, &node->previous_totals);
    return nullptr;
}

static const char *handle_pong(struct node_peer *peer, const struct message_span *span)
{
    const char *violation = span->value_size > strlen("[]") ? handle_stats(peer, span) : nullptr;
    if (!violation && peer->role == PEER_PRELOAD)
        worker_report_pong(peer->node->worker);
    return violation;
}

static const char *handle_metrics(struct node_peer *peer, const struct message_span *span)
{
    if (peer == node_get_current_peer(peer->node))
        app_metrics_receive_report(peer->node->worker, span->value, span->value_size);
    return nullptr;
}

static const char *handle_custom_report(struct node_peer *peer, const struct message_span *span)
{
    if (peer == node_get_current_peer(peer->node))
        custom_metrics_receive_report(peer->node->worker, span->value, span->value_size);
    return nullptr;
}

static void send_to_siblings(const struct worker *sender, const char *line, size_t size)
{
    FOR_EACH (worker_model, sender->app->model.workers) {
        const struct worker *worker = worker_from_model(worker_model);
        if (worker == sender || worker->runtime != &node_runtime_ops || !worker->runtime_state)
            continue;
        struct node_peer *sibling = node_get_preload_peer(worker->runtime_state);
        if (sibling && sibling->channel.output_size > RELAY_BACKLOG_LIMIT)
            node_warn_once(sibling->node, WARNING_RELAY_DROPPED,
                           "is too slow to read its siblings' Socket.IO messages, so some are dropped");
        else if (sibling)
            channel_send_now(&sibling->channel, line, size, nullptr, 0);
    }
}

/* A line that is not valid JSON would crash every sibling, so the payload is base64, which is cheap to
 * validate. */
static const char *handle_relay(struct node_peer *peer, const struct message_span *span)
{
    static const char base64[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=";
    if (span->value_size < 2 || span->value[0] != '"' || span->value[span->value_size - 1] != '"' ||
        strspn(span->value + 1, base64) != span->value_size - 2)
        return MALFORMED_MESSAGE;

    peer->node->has_relayed = true;
    send_to_siblings(peer->node->worker, span->line, span->line_size + 1);
    return nullptr;
}

void node_broadcast_exit(const struct node_runtime *node)
{
    char line[96];
    int size = snprintf(line, sizeof line, DROVER_MESSAGE_PREFIX "\"act\":\"gone\",\"id\":%" PRId64 "}\n",
                        node->worker->id);
    if (node->has_relayed)
        send_to_siblings(node->worker, line, (size_t)size);
}

static void store_version(struct node_runtime *node, const char *text)
{
    unsigned short *parts[] = { &node->major, &node->minor, &node->patch };
    for (size_t i = 0; text && i < countof(parts); i++) {
        *parts[i] = (unsigned short)strtoul(text, nullptr, 10);
        text = strchr(text, '.');
        text = text ? text + 1 : nullptr;
    }
}

static void handle_hello(struct node_peer *peer, const json_t *message)
{
    if (peer->role == PEER_WITHOUT_PRELOAD)
        peer->role = json_get_bool(message, "watcher") && !peer->is_server ? PEER_WATCHER : PEER_PRELOAD;
    if (peer->role != PEER_PRELOAD)
        return;
    store_version(peer->node, json_get_string(message, "version"));
    node_peer_send_line(peer, -1, DROVER_MESSAGE_PREFIX "\"act\":\"welcome\",\"migrate\":%s,\"acks\":1}",
                        peer->node->worker->definition->config.migrate_connections ? "true" : "false");
    node_update_server_pid(peer->node);
    if (peer->node->is_draining)
        node_send_drain(peer);
}

static void handle_drained(struct node_peer *peer, const json_t *)
{
    if (peer == node_get_current_peer(peer->node) && peer->node->is_draining)
        worker_report_drained(peer->node->worker);
}

static void handle_drain_stalled(struct node_peer *peer, const json_t *)
{
    if (peer == node_get_current_peer(peer->node))
        worker_report_drain_stalled(peer->node->worker);
}

static void handle_drain_progressed(struct node_peer *peer, const json_t *)
{
    worker_report_drain_progressed(peer->node->worker);
}

static void handle_signalled(struct node_peer *peer, const json_t *message)
{
    if (!peer->is_server)
        return;
    peer->node->external_signal = json_get_integer(message, "signal") == SIGINT ? SIGINT : SIGTERM;
    worker_report_stopping(peer->node->worker);
}

static void handle_has_metrics(struct node_peer *peer, const json_t *)
{
    peer->has_metrics = true;
}

static void handle_diagnostic_result(struct node_peer *peer, const json_t *message)
{
    json_int_t type = json_get_integer(message, "topic");
    if (type >= DIAGNOSTIC_STACK && type <= DIAGNOSTIC_HEAP)
        diagnostic_requests_complete(peer->node->worker, (enum diagnostic_type)type,
                                     json_get_string(message, "text"));
}

static void handle_action_result(struct node_peer *peer, const json_t *message)
{
    const char *reply = json_get_string(message, "reply");
    action_call_complete(peer->node->worker, json_get_integer(message, "id"), reply,
                         reply ? nullptr : json_get_string(message, "error") ?: "the worker sent no reply");
}

static struct worker_listener *find_listener(const struct node_peer *peer, const json_t *message)
{
    return peer->is_server ? worker_listener_find(peer->node->worker, (int)json_get_integer(message, "key"))
                           : nullptr;
}

/* The worker was out of descriptors when its listening socket arrived. */
static void handle_reattach(struct node_peer *peer, const json_t *message)
{
    struct worker_listener *worker_listener = find_listener(peer, message);
    struct error err;
    int fd = worker_listener && worker_listener->is_attached
                 ? worker_listener_acquire_fd(worker_listener, &err)
                 : -1;
    if (fd >= 0)
        node_runtime_ops.attach_listener(worker_listener, fd);
}

/* The server has reached its maxConnections. */
static void handle_full(struct node_peer *peer, const json_t *message)
{
    struct worker_listener *worker_listener = find_listener(peer, message);
    if (worker_listener)
        worker_listener_require_handoff(worker_listener);
}

static void handle_available(struct node_peer *peer, const json_t *)
{
    handoff_resume(peer->node->worker);
}

/* The app has closed a server whose socket its children or threads still accept from. */
static void handle_delegated(struct node_peer *peer, const json_t *message)
{
    struct worker_listener *worker_listener = find_listener(peer, message);
    if (worker_listener)
        worker_listener_delegate(worker_listener);
}

/* Takes ownership of `fd`, which may be -1. */
static void handle_offer(struct node_peer *peer, const json_t *message, int fd)
{
    bool is_accepted = node_receive_offer(peer, message, fd);
    if (peer->last_offer_id != 0)
        node_peer_send_line(peer, -1,
                            DROVER_MESSAGE_PREFIX "\"act\":\"migrated\",\"id\":%" PRId64 ",\"accepted\":%d}",
                            peer->last_offer_id, is_accepted);
}

/* This message follows each offer. The offer itself is lost if the worker's user has more descriptors in
 * flight than its RLIMIT_NOFILE (ETOOMANYREFS). */
static void handle_offered(struct node_peer *peer, const json_t *message)
{
    if (json_get_integer(message, "id") != peer->last_offer_id)
        handle_offer(peer, message, node_copy_offered_fd(peer, message));
}

/* Takes ownership of `fd`, which may be -1. */
static void handle_returned_fd(struct node_peer *peer, const json_t *message, int fd)
{
    const char *act = json_get_string(message, "act");
    if (act && strcmp(act, "blockWatcher") == 0 && fd >= 0 && peer->is_server)
        block_channel_open(peer->node->worker, fd);
    else
        handle_offer(peer, message, fd);
}

static void handle_drover_message(struct node_peer *peer, const json_t *message)
{
    static const struct {
        const char *name;
        void (*handle)(struct node_peer *peer, const json_t *message);
    } handlers[] = {
        { "hello", handle_hello },
        { "drained", handle_drained },
        { "drainStalled", handle_drain_stalled },
        { "drainProgressed", handle_drain_progressed },
        { "signalled", handle_signalled },
        { "answer", handle_diagnostic_result },
        { "actionResult", handle_action_result },
        { "reattach", handle_reattach },
        { "hasMetrics", handle_has_metrics },
        { "full", handle_full },
        { "available", handle_available },
        { "delegated", handle_delegated },
        { "offered", handle_offered },
    };
    const char *name = json_get_string(message, "act");
    for (size_t i = 0; name && i < countof(handlers); i++)
        if (strcmp(name, handlers[i].name) == 0)
            handlers[i].handle(peer, message);
}

static bool has_command(const json_t *message, const char *command)
{
    const char *actual = json_get_string(message, "cmd");
    return actual && strcmp(actual, command) == 0;
}

/* A handle from the preload is a migrated connection or a bound socket, and needs no acknowledgement. After
 * any other handle, Node queues its messages until it receives NODE_HANDLE_ACK. */
static void handle_passed_fd(struct node_peer *peer, const json_t *message)
{
    AUTO_CLOSE int fd = channel_take_fd(&peer->channel);
    const json_t *query = json_object_get(message, "boundFor");
    if (!has_command(message, "NODE_DROVER"))
        node_peer_send_line(peer, -1, "{\"cmd\":\"NODE_HANDLE_ACK\"}");
    else if (!query)
        handle_returned_fd(peer, message, take_fd(&fd));
    else if (fd >= 0)
        node_adopt_socket(peer->node->worker, query, take_fd(&fd));
}

static const char *handle_json_message(struct node_peer *peer, const char *line, size_t size)
{
    AUTO_JSON json_t *message =
        size <= PARSED_LINE_LIMIT ? json_loadb(line, size, JSON_ALLOW_NUL, nullptr) : nullptr;
    if (!message)
        return MALFORMED_MESSAGE;
    checkpoint_mark_changed(&peer->node->worker->record);
    if (has_command(message, "NODE_DROVER"))
        handle_drover_message(peer, message);
    else if (has_command(message, "NODE_CLUSTER"))
        node_handle_cluster_message(peer, message);
    else if (has_command(message, "NODE_HANDLE"))
        handle_passed_fd(peer, json_object_get(message, "msg"));
    else if (has_command(message, "NODE_HANDLE_NACK") && peer->role == PEER_WITHOUT_PRELOAD &&
             peer->is_server)
        node_acknowledge_handoff(peer->node, false);
    return nullptr;
}

static bool starts_with(const char *line, size_t size, const char *prefix)
{
    return size >= strlen(prefix) && memcmp(line, prefix, strlen(prefix)) == 0;
}

size_t node_get_line_limit(const char *start, size_t size)
{
    return starts_with(start, size, METRICS_MESSAGE_PREFIX) ? NODE_METRICS_LIMIT : NODE_LINE_LIMIT;
}

const char *node_handle_line(struct node_peer *peer, const char *line, size_t size)
{
    static const struct {
        const char *prefix;
        const char *(*handle)(struct node_peer *peer, const struct message_span *span);
    } handlers[] = {
        { DROVER_MESSAGE_PREFIX "\"settled\":", handle_handoff_ack },
        { DROVER_MESSAGE_PREFIX "\"pong\":", handle_pong },
        { DROVER_MESSAGE_PREFIX "\"figures\":", handle_stats },
        { DROVER_MESSAGE_PREFIX "\"relay\":", handle_relay },
        { DROVER_MESSAGE_PREFIX "\"custom\":", handle_custom_report },
        { METRICS_MESSAGE_PREFIX, handle_metrics },
    };
    for (size_t i = 0; i < countof(handlers); i++) {
        if (!starts_with(line, size, handlers[i].prefix))
            continue;
        size_t prefix_length = strlen(handlers[i].prefix);
        if (line[size - 1] != '}')
            return MALFORMED_MESSAGE;
        return handlers[i].handle(
            peer, &(struct message_span){ line, line + prefix_length, size, size - prefix_length - 1 });
    }
    if (starts_with(line, size, "{\"cmd\":\"NODE_"))
        return handle_json_message(peer, line, size);

    /* Any other line comes from the app's process.send, where only "ready" affects the worker. */
    if (starts_with(line, size, "\"ready\""))
        worker_report_ready(peer->node->worker);
    app_notify_worker_message(peer->node->worker, line, size);
    return nullptr;
}
