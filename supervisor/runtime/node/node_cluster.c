/* The primary's side of Node's cluster protocol: handles the messages that listen() and close() send. */
#include "supervisor/runtime/node/node.h"

#include <string.h>

#include "supervisor/core/primary.h"
#include "supervisor/dispatch/bind_policy.h"
#include "supervisor/dispatch/listen_socket.h"

static struct node_server *find_server(const struct node_runtime *node, int key)
{
    FOR_EACH (server, node->servers)
        if (server->key == key)
            return server;
    return nullptr;
}

static struct node_server *add_server(struct node_runtime *node, int key, const char *ticket_keys)
{
    struct node_server *server = calloc(1, sizeof *server);
    if (!server)
        return nullptr;
    server->key = key;
    if (ticket_keys && strlen(ticket_keys) == TICKET_KEYS_LENGTH &&
        strspn(ticket_keys, "0123456789abcdef") == TICKET_KEYS_LENGTH)
        memcpy(server->ticket_keys, ticket_keys, TICKET_KEYS_LENGTH);
    LIST_ADD_LAST(node->servers, server);
    return server;
}

void node_servers_free(struct node_runtime *node)
{
    while (node->servers) {
        struct node_server *server = node->servers;
        node->servers = server->next;
        free(server);
    }
}

const struct snapshot_schema node_server_schema = {
    SCHEMA_FIELDS(FIELD(struct node_server, key, "key", .is_required = true),
                  FIELD_STRING(struct node_server, ticket_keys, "tickets")),
};

/* Workers share ticket keys so that a TLS session can resume at any of them. Each generation creates new
 * keys, which limits their lifetime. */
static const char *find_sibling_ticket_keys(const struct worker_listener *requester)
{
    FOR_EACH (worker_model, requester->worker->app->model.workers) {
        const struct worker *worker = worker_from_model(worker_model);
        if (worker_model->generation != requester->worker->model.generation || !worker->runtime_state)
            continue;
        FOR_EACH (worker_listener, worker->listeners) {
            const struct node_server *server = find_server(worker->runtime_state, worker_listener->key);
            if (worker_listener->listener == requester->listener && server && server->ticket_keys[0])
                return server->ticket_keys;
        }
    }
    return nullptr;
}

/* Returns the socket for the handle of a server that listens synchronously, or a negative errno. The preload
 * does not accept from that handle, but a process that the app sends it to does. */
static int get_handle_fd(struct worker_listener *worker_listener, struct error *err)
{
    const struct listener *listener = worker_listener->listener;
    if (worker_listener_get_mode(worker_listener) != DISPATCH_ROUND_ROBIN)
        return worker_listener_acquire_fd(worker_listener, err);
    return (listener->fallback_socket ?: listener->sockets)->fd;
}

/* With the preload, the reply to a cluster worker's stream server has no socket: the worker finishes its
 * startup, and a socket is attached once it is eligible. */
static int send_listen_reply(struct node_peer *peer, struct channel *reply_channel, const json_t *query,
                             struct worker_listener *worker_listener, json_t *reply, struct error *err)
{
    bool is_datagram = worker_listener->listener->endpoint.is_datagram;
    bool is_synchronous = reply_channel != &peer->channel;
    bool sends_socket = is_datagram || is_synchronous ||
                        (peer->role == PEER_WITHOUT_PRELOAD &&
                         worker_listener->worker->definition->config.dispatch != DISPATCH_ROUND_ROBIN);
    int fd = is_synchronous ? get_handle_fd(worker_listener, err)
             : sends_socket ? worker_listener_acquire_fd(worker_listener, err)
                            : -1;
    if (sends_socket && fd < 0)
        return fd;

    const char *own_keys = json_get_string(json_object_get(query, "data"), "ticketKeys");
    const char *shared_keys = own_keys ? find_sibling_ticket_keys(worker_listener) : nullptr;
    if (!add_server(peer->node, worker_listener->key, shared_keys ? shared_keys : own_keys))
        return error_no_memory(err);
    if (shared_keys)
        json_object_set_new(reply, "data", json_pack("{ss}", "ticketKeys", shared_keys));
    json_object_set_new(reply, "key", json_sprintf("%d", worker_listener->key));
    json_object_set_new(
        reply, "sockname",
        node_describe_address(worker_listener_get_address(worker_listener), json_get_integer(query, "port")));

    AUTO_JSON json_t *message = sends_socket && !is_synchronous
                                    ? json_pack("{ss ss sO}", "cmd", "NODE_HANDLE", "type",
                                                is_datagram ? "dgram.Native" : "net.Native", "msg", reply)
                                    : json_incref(reply);
    if (message)
        channel_send_json(reply_channel, message, &fd, sends_socket);
    return 0;
}

static int open_server(struct node_peer *peer, struct channel *reply_channel, const json_t *query,
                       json_t *reply, struct error *err)
{
    struct worker_listener *worker_listener = nullptr;
    int result = node_open_listener(peer->node->worker, query, &worker_listener, err);
    if (result < 0 || !worker_listener)
        return result;
    if (find_server(peer->node, worker_listener->key))
        return error_set(err, EADDRINUSE, "it already listens on %s",
                         address_format(worker_listener_get_address(worker_listener)).text);
    result = send_listen_reply(peer, reply_channel, query, worker_listener, reply, err);
    if (result < 0)
        worker_listener_close(worker_listener);
    return result;
}

/* A process that only probed a port releases the server role for the next process. */
static void release_unused_server_role(struct node_peer *peer)
{
    if (!peer->node->servers && !peer->has_inherited_channel)
        peer->is_server = false;
}

static void handle_query_server(struct node_peer *peer, struct channel *reply_channel, const json_t *query)
{
    struct node_runtime *node = peer->node;
    /* A TLS server crashes unless the reply contains its "data", even in an error reply. */
    AUTO_JSON json_t *reply =
        json_pack("{ss sI si sO?}", "cmd", "NODE_CLUSTER", "ack", json_get_integer(query, "seq"), "errno", 0,
                  "data", json_object_get(query, "data"));
    if (!reply)
        return;
    if (peer->role == PEER_WITHOUT_PRELOAD)
        node_warn_once(
            node, WARNING_NO_PRELOAD,
            "the preload is not running, so lossless draining, stall detection and request metrics "
            "are disabled");

    struct error err;
    /* EBUSY makes the preload bind the port directly, which must not happen under move_ports. */
    int result = bind_policy_allows_requested_addresses() ? -EBUSY : -EADDRINUSE;
    if (!node_peer_acquire_server_role(peer))
        node_warn_once(node, WARNING_SECOND_SERVER,
                       "process %d also listens, and its ports are not shared: run it as a separate app",
                       peer->pid);
    else if ((result = open_server(peer, reply_channel, query, reply, &err)) == 0)
        return;
    else if (result != -EBUSY && (result != -EACCES || !json_get_bool(query, "retriesWithSocket")))
        node_warn_once(node, WARNING_LISTEN_REFUSED, "cannot listen: %s", err.text);
    release_unused_server_role(peer);
    json_object_set_new(reply, "errno", json_integer(result));
    channel_send_json(reply_channel, reply, nullptr, 0);
}

/* The message has no key. Any server that has received its reply can take connections, so all are marked
 * as listening. */
static void handle_listening(struct node_peer *peer)
{
    FOR_EACH (worker_listener, peer->node->worker->listeners)
        if (!worker_listener->is_listening && find_server(peer->node, worker_listener->key))
            worker_listener_mark_listening(worker_listener);
}

static void handle_close(struct node_peer *peer, const char *key)
{
    struct node_runtime *node = peer->node;
    struct node_server *server = key ? find_server(node, (int)strtol(key, nullptr, 10)) : nullptr;
    if (!server)
        return;
    struct worker_listener *worker_listener = worker_listener_find(node->worker, server->key);
    LIST_UNLINK(node->servers, server);
    free(server);
    if (worker_listener)
        worker_listener_close(worker_listener);
    release_unused_server_role(peer);
}

static struct node_peer *find_preload_peer(const struct node_runtime *node, pid_t pid)
{
    FOR_EACH (peer, node->peers)
        if (peer->role == PEER_PRELOAD && peer->pid == pid)
            return peer;
    return nullptr;
}

static void send_held_addresses(struct node_peer *connection)
{
    const struct worker *worker = connection->node->worker;
    AUTO_BUFFER struct buffer addresses = {};
    node_append_held_addresses(&addresses, worker);
    node_peer_send_line(connection, -1, "{\"addresses\":%s,\"starting\":%d}", buffer_get_text(&addresses),
                        worker->model.phase == PHASE_STARTING);
}

/* `connection` is a temporary one, on which a process blocks until it has the reply. What the process has
 * sent on its IPC channel is handled first, so that a close() precedes the next listen(). */
static void handle_synchronous_request(struct node_peer *connection, const char *act, const json_t *message)
{
    struct node_runtime *node = connection->node;
    /* The IPC channel is the oldest connection of a process. Reading only an older peer bounds the recursion.
     */
    for (struct node_peer *peer = node->peers; peer != connection; peer = peer->next) {
        if (peer->pid == connection->pid) {
            /* A process that joined cannot write its "hello" until its event loop has run. */
            if (peer->role == PEER_WITHOUT_PRELOAD)
                peer->role = PEER_PRELOAD;
            channel_read_remaining(&peer->channel); /* may free `peer` */
            break;
        }
    }
    struct node_peer *process = find_preload_peer(node, connection->pid);
    if (process && strcmp(act, "queryServer") == 0)
        handle_query_server(process, &connection->channel, message);
    else if (strcmp(act, "queryHeldAddresses") == 0)
        send_held_addresses(connection);
    else
        node_peer_send_line(connection, -1, "{\"errno\":%d}", process ? 0 : -EBUSY);
}

void node_handle_cluster_message(struct node_peer *peer, const json_t *message)
{
    const char *act = json_get_string(message, "act");
    if (!act) {
        if (peer->is_server)
            node_acknowledge_handoff(peer->node, json_get_bool(message, "accepted"));
    } else if (json_get_bool(message, "synchronous") && peer->role == PEER_WITHOUT_PRELOAD) {
        handle_synchronous_request(peer, act, message);
    } else if (strcmp(act, "queryServer") == 0) {
        handle_query_server(peer, &peer->channel, message);
    } else if (strcmp(act, "listening") == 0 && peer->is_server) {
        handle_listening(peer);
    } else if (strcmp(act, "close") == 0 && peer->is_server) {
        handle_close(peer, json_get_string(message, "key"));
    } else if (strcmp(act, "exitedAfterDisconnect") == 0) {
        node_peer_send_line(peer, -1, "{\"cmd\":\"NODE_CLUSTER\",\"ack\":%" JSON_INTEGER_FORMAT "}",
                            json_get_integer(message, "seq"));
        if (peer->is_server)
            worker_report_stopping(peer->node->worker);
    }
}
