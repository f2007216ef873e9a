/* The state of the Node runtime. It implements Node's cluster IPC protocol, one JSON value per line, and
 * within that exchanges "NODE_DROVER" messages with the preload in worker/node/.
 *
 * A worker may have several Node processes (`node migrate.js && node server.js`). Each is a peer, and so
 * is the watcher thread of each. The first process to listen is the server. */
#pragma once

#include "supervisor/base/channel.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/dispatch/worker_listener.h"

#define DROVER_MESSAGE_PREFIX "{\"cmd\":\"NODE_DROVER\","

constexpr size_t NODE_LINE_LIMIT = 4 << 20;
constexpr size_t NODE_METRICS_LIMIT = 32 << 20;
constexpr size_t TICKET_KEYS_LENGTH = 96;

enum peer_role {
    PEER_WITHOUT_PRELOAD, /* has not sent "hello" */
    PEER_PRELOAD,
    PEER_WATCHER,
};

struct node_peer {
    struct node_peer *next;
    struct node_runtime *node;
    struct channel channel;
    pid_t pid;
    enum peer_role role;
    bool has_inherited_channel; /* it is the worker's leader, and did not use the join socket */
    bool is_server;
    bool is_discarding_line; /* the rest of a line that exceeds the limit */
    size_t scanned_size;     /* the length of the input already known to have no newline */
    bool has_metrics;
    int64_t last_offer_id; /* of the last migrated connection whose descriptor arrived */
    unsigned signal_flags; /* SIGNAL_* */
};

/* The worker's signal dispositions, as FLAGS in worker/node/signals.js defines them. */
enum : unsigned {
    SIGNAL_HANDLES_TERM = 1,
    SIGNAL_HANDLES_INT = 2,
    SIGNAL_CAUGHT_BY_PRELOAD = 4,
    SIGNAL_PREFERS_INT = 8
};

/* A net.Server or dgram.Socket of the server process. `key` identifies its worker listener. */
struct node_server {
    struct node_server *next;
    int key;
    char ticket_keys[TICKET_KEYS_LENGTH + 1]; /* hex; empty unless it serves TLS */
};

/* Bit positions in logged_warnings, which is serialized: add enumerators only at the end. */
enum node_warning : unsigned {
    WARNING_NOT_JOINED,
    WARNING_NO_PRELOAD,
    WARNING_SECOND_SERVER,
    WARNING_LISTEN_REFUSED,
    WARNING_UNRELATED_PROCESS,
    WARNING_LONG_LINE,
    WARNING_RELAY_DROPPED,
};

struct node_runtime {
    struct worker *worker;
    struct node_peer *peers; /* oldest first */
    struct node_server *servers;

    ev_io join_socket; /* accepts peers; see node_launch.c */
    struct {
        int fd, number; /* the primary's descriptor until the fork, or -1; its number in the child */
    } join_path, inherited_channel;
    bool has_joined, has_relayed;
    unsigned short major, minor, patch; /* Node's version; 0.0.0 until the preload reports it */

    struct worker_stats stats;
    struct worker_totals previous_totals; /* of the processes that reported before `reporter_pid` */
    pid_t reporter_pid;

    unsigned unacknowledged_count; /* connections handed off */
    bool is_draining, should_migrate;
    int external_signal;
    unsigned logged_warnings; /* a bit for each node_warning */

    /* Rate limit for the worker's messages */
    ev_timer throttle_timer;
    ev_tstamp window_start;
    size_t window_cost;
};

/* node.c */

extern const struct runtime_ops node_runtime_ops;

/* Logs each `warning` at most once per worker. */
PRINTF_LIKE(3)
void node_warn_once(struct node_runtime *node, enum node_warning warning, const char *format, ...);
void node_send_drain(struct node_peer *peer);
/* Returns a string such as "20.11.1", or JSON null if the version is unknown or `worker` is not a Node
 * worker. */
json_t *node_get_version(const struct worker *worker);

/* node_launch.c */
/* Appends a JSON array of the ports and paths that the primary holds for `worker`. */
void node_append_held_addresses(struct buffer *text, const struct worker *worker);

[[nodiscard]] int node_open_join_socket(struct node_runtime *node, struct inherited_fds *inherited_fds,
                                        struct error *err);
/* Takes ownership of `fd`. */
void node_watch_join_socket(struct node_runtime *node, int fd);
/* Whether `argv` runs the app in the process that drover spawns, with no wrapper. */
bool node_command_is_direct(const struct string_list *argv);
[[nodiscard]] int node_open_inherited_channel(struct node_runtime *node, struct inherited_fds *inherited_fds,
                                              struct error *err);
void node_prepare_spawn(struct worker *worker, struct spawn_options *spawn);

/* node_peer.c */

/* Takes ownership of `fd`. Returns nullptr at the peer limit or without memory. */
struct node_peer *node_peer_add(struct node_runtime *node, int fd, pid_t pid);
void node_peer_free(struct node_peer *peer);
/* Returns the process that represents the worker: the server, or else the last to join. May return
 * nullptr. */
struct node_peer *node_get_current_peer(const struct node_runtime *node);
/* Returns the current peer if it runs the preload, or nullptr. */
struct node_peer *node_get_preload_peer(const struct node_runtime *node);
/* Returns the watcher thread of the current peer, or nullptr. */
struct node_peer *node_get_watcher_peer(const struct node_runtime *node);
/* Reports the pid of the current peer as the worker's server pid. */
void node_update_server_pid(struct node_runtime *node);
/* Makes `peer` the server, unless another process is. Returns whether `peer` is the server. */
bool node_peer_acquire_server_role(struct node_peer *peer);
/* Sends a line of at most 255 bytes with `fd`, which may be -1 and which the caller keeps. */
PRINTF_LIKE(3) bool node_peer_send_line(struct node_peer *peer, int fd, const char *format, ...);
extern const struct snapshot_schema node_peer_schema;

/* node_messages.c */

/* `line` must be followed by a newline. Returns nullptr, or a description of the protocol violation. */
[[nodiscard]] const char *node_handle_line(struct node_peer *peer, const char *line, size_t size);
/* Returns the maximum size of a line that begins with the `size` bytes at `start`. */
size_t node_get_line_limit(const char *start, size_t size);
/* If the worker has relayed Socket.IO messages, notifies its siblings to stop waiting for its responses. */
void node_broadcast_exit(const struct node_runtime *node);
void node_acknowledge_handoff(struct node_runtime *node, bool is_accepted);

/* node_endpoint.c. `query` is a "queryServer" message. */

/* Like worker_listener_open. Fails with EADDRINUSE if the worker listens on an overlapping address. */
[[nodiscard]] int node_open_listener(struct worker *worker, const json_t *query,
                                     struct worker_listener **result, struct error *err);
/* Passes `fd`, which the worker has bound for `query`, to listener_adopt_socket. Takes ownership of `fd`. */
void node_adopt_socket(struct worker *worker, const json_t *query, int fd);
/* Returns the value of server.address(), or nullptr for a Unix socket. Node treats any port other than a
 * nonzero `requested_port` as a failure, so that is reported even under move_ports. */
json_t *node_describe_address(const struct address *address, json_int_t requested_port);

/* node_migration.c */

/* Takes ownership of `fd`, which may be -1. Returns whether the connection is accepted. An offer without an
 * "id" is from a worker that has already closed its descriptor, so it is never refused. */
bool node_receive_offer(struct node_peer *peer, const json_t *message, int fd);
/* Returns a copy of the descriptor that `message` names, or -1. The app may have closed it since. */
int node_copy_offered_fd(const struct node_peer *peer, const json_t *message);

/* node_cluster.c */

/* Handles a message whose "cmd" is "NODE_CLUSTER". */
void node_handle_cluster_message(struct node_peer *peer, const json_t *message);
void node_servers_free(struct node_runtime *node);
extern const struct snapshot_schema node_server_schema;
