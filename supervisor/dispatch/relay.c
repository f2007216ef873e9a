#include "supervisor/dispatch/relay.h"

#include "supervisor/base/serialize.h"
#include "supervisor/dispatch/worker_connect.h"

constexpr size_t CHUNK_SIZE = 16384;

/* One direction of a relay. Its watcher waits to read from `source_fd` or, while `target_fd` is full, to
 * write. */
struct flow {
    struct relay *relay;
    int source_fd, target_fd;
    ev_io watcher;
};

struct relay {
    struct relay *next;
    struct app *app;
    struct flow upstream, downstream;
    bool is_connected;
};

static struct relay *relays;

static void relay_free(struct relay *relay)
{
    worker_connect_finish(relay->app, relay->upstream.target_fd);
    ev_io_stop(EV_DEFAULT, &relay->upstream.watcher);
    ev_io_stop(EV_DEFAULT, &relay->downstream.watcher);
    close(relay->upstream.source_fd);
    close(relay->upstream.target_fd);
    LIST_UNLINK(relays, relay);
    if (!relay->app->model.is_running)
        app_mark_dirty(relay->app);
    free(relay);
}

static void watch_flow(struct flow *flow, int events)
{
    ev_io_stop(EV_DEFAULT, &flow->watcher);
    ev_io_set(&flow->watcher, events == EV_READ ? flow->source_fd : flow->target_fd, events);
    ev_io_start(EV_DEFAULT, &flow->watcher);
}

/* Bytes are read with MSG_PEEK until they are sent, so a relay has no buffer to bound or to serialize. */
static void on_ready(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct flow *flow = CONTAINER_OF(watcher, struct flow, watcher);
    struct relay *relay = flow->relay;
    if (events & EV_WRITE) {
        if (!relay->is_connected)
            worker_connect_finish(relay->app, relay->upstream.target_fd);
        relay->is_connected = true;
        watch_flow(flow, EV_READ);
        return;
    }
    char bytes[CHUNK_SIZE];
    ssize_t size = recv(flow->source_fd, bytes, sizeof bytes, MSG_PEEK | MSG_DONTWAIT);
    ssize_t sent = size > 0 ? send(flow->target_fd, bytes, (size_t)size, MSG_DONTWAIT | MSG_NOSIGNAL) : size;
    if (sent > 0) {
        recv(flow->source_fd, bytes, (size_t)sent, MSG_DONTWAIT);
    } else if (sent < 0 && errno == EAGAIN) {
        watch_flow(flow, size > 0 ? EV_WRITE : EV_READ);
    } else if (flow == &relay->upstream) {
        /* The response may still be in transit. */
        shutdown(flow->target_fd, SHUT_WR);
        ev_io_stop(loop, watcher);
    } else {
        relay_free(relay);
    }
}

static bool relay_open(struct app *app, int client, int server)
{
    struct relay *relay = malloc(sizeof *relay);
    if (!relay)
        return false;
    *relay = (struct relay){ relays, app, { relay, client, server }, { relay, server, client } };
    relays = relay;
    checkpoint_mark_changed(&app->record);
    ev_init(&relay->upstream.watcher, on_ready);
    ev_init(&relay->downstream.watcher, on_ready);
    watch_flow(&relay->upstream, EV_WRITE);
    watch_flow(&relay->downstream, EV_READ);
    return true;
}

bool relay_start(struct worker_listener *worker_listener, int client)
{
    /* Connects to the address that the client used, so that a remote client does not appear to come from
     * loopback. */
    struct address local;
    struct error err;
    int server = address_from_socket(client, &local) < 0
                     ? -1
                     : worker_connect_to_address(worker_listener, local, &err);
    if (server == -EHOSTUNREACH) {
        close(client);
        return true;
    }
    if (server < 0 || relay_open(worker_listener->worker->app, client, server))
        return server >= 0;
    worker_connect_finish(worker_listener->worker->app, server);
    close(server);
    return false;
}

bool relays_are_open(const struct app *app)
{
    FOR_EACH (relay, relays)
        if (relay->app == app)
            return true;
    return false;
}

void relays_close(const struct app *app)
{
    for (struct relay *relay = relays, *next; relay; relay = next) {
        next = relay->next;
        if (relay->app == app)
            relay_free(relay);
    }
}

json_t *relays_serialize(const struct app *app)
{
    json_t *state = json_array();
    FOR_EACH (relay, relays)
        if (relay->app == app)
            serialize_append(
                state, serialize_fds((int[]){ relay->upstream.source_fd, relay->upstream.target_fd }, 2));
    return state;
}

void relays_deserialize(struct app *app, const json_t *state)
{
    size_t i;
    json_t *fds;
    json_array_foreach (state, i, fds) {
        AUTO_CLOSE int client = deserialize_fd(json_array_get(fds, 0));
        AUTO_CLOSE int server = deserialize_fd(json_array_get(fds, 1));
        if (client >= 0 && server >= 0 && relay_open(app, client, server))
            client = server = -1;
    }
}
