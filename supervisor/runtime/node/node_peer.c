/* The processes and threads that are connected to a Node worker's runtime. Splits their input into lines
 * and limits its rate. */
#include "supervisor/runtime/node/node.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

constexpr size_t MAX_PEERS = 32;

/* Each line costs its size plus LINE_COST. Once a worker exceeds WINDOW_BUDGET, reading pauses until the
 * window ends. */
constexpr size_t WINDOW_BUDGET = 2 << 20;
constexpr size_t LINE_COST = 256;
constexpr ev_tstamp WINDOW_SECONDS = 0.1;

static void set_paused(struct node_runtime *node, bool is_paused)
{
    FOR_EACH (peer, node->peers)
        if (peer->channel.options)
            channel_set_paused(&peer->channel, is_paused);
}

static void on_throttle_end(struct ev_loop *, ev_timer *timer, int)
{
    set_paused(CONTAINER_OF(timer, struct node_runtime, throttle_timer), false);
}

static void charge_input_cost(struct node_runtime *node, size_t cost)
{
    ev_tstamp elapsed = ev_now(EV_DEFAULT) - node->window_start;
    if (elapsed >= WINDOW_SECONDS || elapsed < 0) {
        node->window_start += elapsed;
        node->window_cost = 0;
        elapsed = 0;
    }
    node->window_cost += cost;
    if (node->window_cost <= WINDOW_BUDGET || ev_is_active(&node->throttle_timer))
        return;
    set_paused(node, true);
    ev_timer_init(&node->throttle_timer, on_throttle_end, WINDOW_SECONDS - elapsed, 0);
    ev_timer_start(EV_DEFAULT, &node->throttle_timer);
}

static void handle_peer_exit(struct node_peer *peer, const char *reason)
{
    struct node_runtime *node = peer->node;
    bool was_current = peer == node_get_current_peer(node),
         lacks_preload = peer->role == PEER_WITHOUT_PRELOAD;
    /* A process behind a wrapper that exits without listening is a preparatory step, such as a migration. */
    bool is_essential = peer->has_inherited_channel || node->servers || reason;
    node_peer_free(peer);
    if (!was_current)
        return;
    if (node->is_draining && (lacks_preload || !is_essential))
        worker_report_drained(node->worker);
    else if (is_essential)
        worker_report_disconnected(node->worker, reason);
    else
        worker_report_pong(node->worker);
    if (!is_essential)
        node_update_server_pid(node);
}

static void on_peer_closed(struct channel *channel, int error_code)
{
    bool is_peer_close = error_code == 0 || error_code == ECONNRESET || error_code == EPIPE;
    const char *reason =
        error_code == ENOBUFS ? "it has stopped reading its IPC channel" : strerror(error_code);
    handle_peer_exit(CONTAINER_OF(channel, struct node_peer, channel), is_peer_close ? nullptr : reason);
}

static size_t on_peer_data(struct channel *channel, const char *bytes, size_t size)
{
    struct node_peer *peer = CONTAINER_OF(channel, struct node_peer, channel);
    size_t consumed_size = 0, line_count = 0;
    for (const char *end; (end = memchr(bytes + peer->scanned_size, '\n', size - peer->scanned_size));
         line_count++) {
        const char *violation =
            peer->is_discarding_line
                ? nullptr
                : node_handle_line(peer, bytes + consumed_size, (size_t)(end - bytes) - consumed_size);
        if (violation) {
            handle_peer_exit(peer, violation);
            return size;
        }
        peer->is_discarding_line = false;
        peer->scanned_size = consumed_size = (size_t)(end - bytes) + 1;
    }
    size_t limit = node_get_line_limit(bytes + consumed_size, size - consumed_size);
    if (peer->is_discarding_line || size - consumed_size > limit) {
        node_warn_once(peer->node, WARNING_LONG_LINE, "dropped a message over the limit of %zu MiB",
                       limit >> 20);
        peer->is_discarding_line = true;
        consumed_size = size;
    }
    peer->scanned_size = size - consumed_size;
    charge_input_cost(peer->node, consumed_size + line_count * LINE_COST);
    return consumed_size;
}

static const struct channel_options peer_channel_options = {
    .on_data = on_peer_data,
    .on_closed = on_peer_closed,
    .input_limit = NODE_METRICS_LIMIT,
    .output_limit = 2 * NODE_LINE_LIMIT,
    .accepts_fds = true,
    .is_staged = true,
};

static struct node_peer *peer_new(struct node_runtime *node)
{
    size_t count = 0;
    FOR_EACH (other, node->peers)
        count++;
    struct node_peer *peer = count < MAX_PEERS ? calloc(1, sizeof *peer) : nullptr;
    if (peer) {
        peer->node = node;
        LIST_ADD_LAST(node->peers, peer);
    }
    return peer;
}

struct node_peer *node_peer_add(struct node_runtime *node, int fd, pid_t pid)
{
    struct node_peer *peer = peer_new(node);
    if (!peer) {
        close(fd);
        return nullptr;
    }
    peer->pid = pid;
    checkpoint_mark_changed(&node->worker->record);
    channel_open(&peer->channel, &peer_channel_options, fd);
    return peer;
}

void node_peer_free(struct node_peer *peer)
{
    LIST_UNLINK(peer->node->peers, peer);
    channel_close(&peer->channel);
    free(peer);
}

struct node_peer *node_get_current_peer(const struct node_runtime *node)
{
    struct node_peer *latest = nullptr;
    FOR_EACH (peer, node->peers) {
        if (peer->is_server)
            return peer;
        if (peer->role == PEER_PRELOAD)
            latest = peer;
    }
    return node->servers ? nullptr : latest;
}

void node_update_server_pid(struct node_runtime *node)
{
    const struct node_peer *peer = node_get_current_peer(node);
    if (peer && !node->worker->is_reaped)
        worker_report_server_pid(node->worker, peer->pid);
}

struct node_peer *node_get_preload_peer(const struct node_runtime *node)
{
    struct node_peer *peer = node_get_current_peer(node);
    return peer && peer->role == PEER_PRELOAD ? peer : nullptr;
}

struct node_peer *node_get_watcher_peer(const struct node_runtime *node)
{
    const struct node_peer *process = node_get_current_peer(node);
    FOR_EACH (peer, node->peers)
        if (process && peer->role == PEER_WATCHER && peer->pid == process->pid)
            return peer;
    return nullptr;
}

bool node_peer_acquire_server_role(struct node_peer *peer)
{
    struct node_runtime *node = peer->node;
    const struct node_peer *current = node_get_current_peer(node);
    if (current ? !current->is_server : !node->servers)
        peer->is_server = peer->role != PEER_WATCHER;
    node_update_server_pid(node);
    return peer->is_server;
}

bool node_peer_send_line(struct node_peer *peer, int fd, const char *format, ...)
{
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (size >= sizeof line)
        return false;
    line[size] = '\n';
    return channel_send(&peer->channel, line, size + 1, &fd, fd >= 0);
}

static void *create_restored_peer(void *node, const json_t *, struct error *err)
{
    struct node_peer *peer = peer_new(node);
    if (!peer)
        error_no_memory(err);
    return peer;
}

/* The throttle timer is not serialized, so a peer that was paused must be resumed here. */
static int on_peer_restored(void *object, void *, struct error *)
{
    struct node_peer *peer = object;
    if (peer->channel.options)
        channel_set_paused(&peer->channel, false);
    return 0;
}

static const int stored_roles[] = { PEER_WITHOUT_PRELOAD, PEER_PRELOAD, PEER_WATCHER };

static const struct snapshot_schema peer_state_schema = {
    SCHEMA_FIELDS(FIELD(struct node_peer, pid, "pid"),
                  FIELD_ENUM(struct node_peer, role, "role", stored_roles),
                  FIELD(struct node_peer, is_server, "is_server"),
                  FIELD(struct node_peer, is_discarding_line, "skipping"),
                  FIELD(struct node_peer, has_metrics, "has_metrics"),
                  FIELD(struct node_peer, last_offer_id, "last_offer_id"),
                  FIELD(struct node_peer, signal_flags, "signals"),
                  FIELD(struct node_peer, has_inherited_channel, "inherited")),
};

const struct snapshot_schema node_peer_schema = {
    SCHEMA_FIELDS(FIELD_GROUP("fields", &peer_state_schema),
                  FIELD_CHANNEL(struct node_peer, channel, "channel", &peer_channel_options)),
    .create = create_restored_peer,
    .on_restored = on_peer_restored,
};
