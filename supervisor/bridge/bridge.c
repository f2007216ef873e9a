#include "supervisor/bridge/bridge.h"

#include <signal.h>
#include <sys/socket.h>

#include "supervisor/base/peer_access.h"
#include "supervisor/base/pm2_bridge_protocol.h"
#include "supervisor/bridge/bus.h"
#include "supervisor/bridge/frame.h"
#include "supervisor/bridge/operations.h"
#include "supervisor/bridge/primary_client.h"
#include "supervisor/bridge/rpc.h"
#include "supervisor/config/text.h"

constexpr msec_t IDLE_TIMEOUT_MS = 3000;
constexpr msec_t ACCEPT_BACKOFF_MS = 50;
constexpr size_t OUTPUT_LIMIT = 256 << 20;

static struct peer *peers;
static ev_io rpc_listener, pub_listener;
static ev_timer idle_timer, backoff_timer;

static void close_peer(struct peer *peer)
{
    if (peer->is_subscriber)
        bus_remove_subscriber(peer);
    operations_detach_peer(peer);
    channel_close(&peer->channel);
    LIST_UNLINK(peers, peer);
    free(peer);
    if (!peers)
        ev_timer_again(EV_DEFAULT, &idle_timer);
}

static size_t on_peer_data(struct channel *channel, const char *bytes, size_t size)
{
    struct peer *peer = CONTAINER_OF(channel, struct peer, channel);
    ssize_t consumed_size = peer->is_subscriber ? (ssize_t)size : rpc_handle_input(peer, bytes, size);
    if (consumed_size >= 0)
        return (size_t)consumed_size;
    close_peer(peer);
    return size;
}

static void on_peer_closed(struct channel *channel, int)
{
    close_peer(CONTAINER_OF(channel, struct peer, channel));
}

/* control_group can change while the bridge runs, so it is fetched for each peer that needs it. */
static bool is_authorized(int fd)
{
    if (peer_is_authorized(fd, (gid_t)-1))
        return true;
    AUTO_JSON json_t *report = nullptr;
    if (primary_fetch_report(false, &report, &(struct error){}) < 0)
        return false;
    const json_t *gid =
        json_object_get(json_object_get(json_object_get(report, "primary"), "settings"), "control_gid");
    return json_is_integer(gid) && peer_is_authorized(fd, (gid_t)json_integer_value(gid));
}

static void set_accepting(bool is_accepting)
{
    (is_accepting ? ev_io_start : ev_io_stop)(EV_DEFAULT, &rpc_listener);
    (is_accepting ? ev_io_start : ev_io_stop)(EV_DEFAULT, &pub_listener);
}

static void on_backoff_elapsed(struct ev_loop *, ev_timer *, int)
{
    set_accepting(true);
}

static void on_connection(struct ev_loop *loop, ev_io *listener, int)
{
    static const struct channel_options options = { .on_data = on_peer_data,
                                                    .on_closed = on_peer_closed,
                                                    .input_limit = FRAME_SIZE_LIMIT,
                                                    .output_limit = OUTPUT_LIMIT };
    AUTO_CLOSE int fd = accept4(listener->fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        set_accepting(false);
        ev_timer_init(&backoff_timer, on_backoff_elapsed, msec_to_seconds(ACCEPT_BACKOFF_MS), 0);
        ev_timer_start(loop, &backoff_timer);
    }
    if (fd < 0 || !is_authorized(fd))
        return;
    struct peer *peer = exit_if_null(malloc(sizeof *peer));
    *peer = (struct peer){ .next = peers, .is_subscriber = listener == &pub_listener };
    peers = peer;
    channel_open(&peer->channel, &options, take_fd(&fd));
    ev_timer_stop(loop, &idle_timer);
    if (peer->is_subscriber)
        bus_add_subscriber(peer);
}

/* A client that connects from now on waits in the backlog, until the primary has started the next bridge. */
static void on_idle_timeout(struct ev_loop *loop, ev_timer *, int)
{
    if (!operations_are_running())
        ev_break(loop, EVBREAK_ALL);
}

static void on_primary_exit(struct ev_loop *loop, ev_io *, int)
{
    bus_publish_shutdown();
    ev_break(loop, EVBREAK_ALL);
}

int bridge_main(void)
{
    signal(SIGPIPE, SIG_IGN);
    struct ev_loop *loop = ev_default_loop(EVFLAG_NOENV);
    if (!loop)
        return EXIT_FAILURE;
    static ev_io primary_watcher;
    ev_io_init(&primary_watcher, on_primary_exit, PM2_BRIDGE_PRIMARY_FD, EV_READ);
    ev_io_start(loop, &primary_watcher);
    ev_io_init(&rpc_listener, on_connection, PM2_BRIDGE_RPC_FD, EV_READ);
    ev_io_init(&pub_listener, on_connection, PM2_BRIDGE_PUB_FD, EV_READ);
    /* A client that subscribes and then makes a call gets the events of that call. */
    ev_set_priority(&pub_listener, 1);
    set_accepting(true);
    ev_timer_init(&idle_timer, on_idle_timeout, 0, msec_to_seconds(IDLE_TIMEOUT_MS));
    ev_timer_again(loop, &idle_timer);
    ev_run(loop, 0);
    while (peers)
        close_peer(peers);
    return 0;
}
