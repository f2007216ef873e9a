#include "supervisor/dispatch/connection_queue.h"

#include <string.h>

#include "supervisor/base/log.h"
#include "supervisor/base/scheduler_policy.h"
#include "supervisor/core/primary.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/dispatch/dispatch_observer.h"
#include "supervisor/dispatch/handoff.h"
#include "supervisor/dispatch/relay.h"
#include "supervisor/model/canary_policy.h"

constexpr size_t MAX_ACCEPTS_PER_ITERATION = 64;
/* Large, so that one blocked slot does not delay the clients of the others. */
constexpr size_t MAX_STICKY_QUEUE_LENGTH = 1024;
constexpr int RESERVED_FD_COUNT = 24; /* left free for the CLI and for respawns */
constexpr msec_t RETRY_INTERVAL_MS = 20;
constexpr msec_t LOG_INTERVAL_MS = 60000;
constexpr msec_t EXIT_AFTER_CLOSE_TIMEOUT_MS = 3000;

struct connection_queue {
    struct listener *listener;
    struct buffer connections; /* an array of struct queued_connection */
    size_t round_robin_index;
    int canary_credit; /* it gets a new connection for each FULL_SHARE */
    bool is_stopped, is_resource_limited, is_paused;
    msec_t warned_at;
    ev_idle dispatch_event; /* never started: it only receives ev_feed_event */
    ev_timer retry_timer;
};

unsigned connection_queue_get_length(const struct listener *listener)
{
    return (unsigned)(listener->queue->connections.length / sizeof(struct queued_connection));
}

const struct queued_connection *connection_queue_get_entries(const struct listener *listener)
{
    return (const struct queued_connection *)(void *)listener->queue->connections.data;
}

static bool is_sticky(const struct connection_queue *queue)
{
    return queue->listener->targets.sticky_slot_count > 0;
}

static size_t count_idle_targets(const struct listener *listener)
{
    size_t count, idle_count = 0;
    struct worker_listener *const *targets = targets_get_entries(listener, &count);
    for (size_t i = 0; i < count; i++)
        idle_count += handoff_is_idle(targets[i]->worker);
    return idle_count;
}

static bool can_take_new_connection(struct worker_listener *target)
{
    return handoff_is_idle(target->worker) && (worker_listener_get_mode(target) == DISPATCH_ROUND_ROBIN ||
                                               handoff_check_recent_pong(target->worker));
}

/* Returns the next round-robin target with no unacknowledged handoff, or nullptr. This limits a blocked
 * worker to one batch of connections. In other dispatch modes the connection has already been delayed, so
 * the target must also have sent a recent pong; if it has not, it is pinged and skipped. */
static struct worker_listener *select_round_robin_target(struct connection_queue *queue)
{
    size_t count;
    struct worker_listener *const *targets = targets_get_entries(queue->listener, &count);
    struct worker_listener *canary = targets_find_canary(queue->listener);
    if (canary && queue->canary_credit >= FULL_SHARE && can_take_new_connection(canary))
        return canary;
    for (size_t attempt = 0; attempt < count; attempt++) {
        struct worker_listener *target = targets[queue->round_robin_index++ % count];
        if (target != canary && can_take_new_connection(target))
            return target;
    }
    return nullptr;
}

static struct worker_listener *select_least_loaded_target(const struct listener *listener)
{
    size_t count;
    struct worker_listener *const *targets = targets_get_entries(listener, &count), *best = nullptr;
    const struct worker_listener *canary = targets_find_canary(listener);
    bool is_for_canary =
        canary && canary_needs_traffic(&listener->app->model) && handoff_has_no_overdue_ack(canary->worker);
    for (size_t i = 0; i < count; i++)
        if ((targets[i] == canary) == is_for_canary && handoff_has_no_overdue_ack(targets[i]->worker) &&
            (!best || handoff_get_load(targets[i]->worker) < handoff_get_load(best->worker)))
            best = targets[i];
    return best && handoff_has_capacity(best->worker) && handoff_check_recent_pong(best->worker) ? best
                                                                                                 : nullptr;
}

static struct worker_listener *select_sticky_target(const struct listener *listener, int fd)
{
    struct address client = { .length = sizeof client.local };
    getpeername(fd, &client.any, &client.length);
    struct worker_listener *target =
        targets_find_by_slot(listener, listener->targets.bucket_owners[sticky_get_bucket(&client)]);
    return target && handoff_has_capacity(target->worker) ? target : nullptr;
}

/* Sends up to `max_batch_size` of the `count` connections, from the first on, to one worker. Returns how
 * many. */
static size_t dispatch_batch(struct connection_queue *queue, const struct queued_connection *connections,
                             size_t count, size_t max_batch_size)
{
    struct worker_listener *target = is_sticky(queue) ? select_sticky_target(queue->listener, connections->fd)
                                     : connections->is_migrated ? select_least_loaded_target(queue->listener)
                                                                : select_round_robin_target(queue);
    if (!target)
        return 0;
    const struct worker_listener *canary =
        connections->is_migrated ? nullptr : targets_find_canary(queue->listener);
    if (canary)
        queue->canary_credit = MIN(queue->canary_credit, FULL_SHARE * 2) +
                               canary->worker->app->model.evaluation.canary_share -
                               (target == canary ? FULL_SHARE : 0);
    if (worker_listener_accepts_directly(target))
        return relay_start(target, connections->fd);
    int fds[HANDOFF_BATCH_SIZE] = { connections->fd };
    size_t batch_size = 1;
    for (; !is_sticky(queue) && !connections->is_migrated && batch_size < MIN(count, max_batch_size) &&
           !connections[batch_size].is_migrated;
         batch_size++)
        fds[batch_size] = connections[batch_size].fd;
    return handoff_send(target, fds, batch_size, connections->is_migrated);
}

static void dispatch_matching(struct connection_queue *queue, bool is_migrated)
{
    struct queued_connection *connections = (struct queued_connection *)(void *)queue->connections.data;
    size_t count = connection_queue_get_length(queue->listener), kept_count = 0;
    if (count == 0)
        return;
    size_t count_per_target = howmany(count, MAX(count_idle_targets(queue->listener), 1));
    for (size_t i = 0; i < count;) {
        size_t sent_count =
            connections[i].is_migrated == is_migrated
                ? dispatch_batch(queue, connections + i, count - i, MIN(count_per_target, HANDOFF_BATCH_SIZE))
                : 0;
        if (sent_count == 0)
            connections[kept_count++] = connections[i++];
        i += sent_count;
    }
    queue->connections.length = kept_count * sizeof *connections;
}

/* Whether every worker has closed its server at `listener`, and one that ran at that time is still running.
 */
static bool is_closed_by_running_worker(const struct listener *listener)
{
    FOR_EACH (worker_model,
              listener->closed_at && !listener->workers ? listener->app->model.workers : nullptr)
        if (worker_model->started_at <= listener->closed_at && !worker_model->is_disconnected &&
            !worker_model_is_stopping(worker_model))
            return true;
    return false;
}

static bool is_awaiting_worker_exit(const struct listener *listener)
{
    return is_closed_by_running_worker(listener) &&
           clock_get_ms() - listener->closed_at < EXIT_AFTER_CLOSE_TIMEOUT_MS;
}

/* A server that closes migrates its idle connections, which then wait for the worker's replacement. If the
 * worker does not exit they are closed, as they are without drover. One that has a request keeps waiting. */
static void close_idle_connections(struct connection_queue *queue)
{
    const struct listener *listener = queue->listener;
    if (connection_queue_get_length(listener) == 0 || !is_closed_by_running_worker(listener))
        return;
    if (is_awaiting_worker_exit(listener)) {
        ev_timer_again(EV_DEFAULT, &queue->retry_timer);
        return;
    }
    struct queued_connection *connections = (struct queued_connection *)(void *)queue->connections.data;
    size_t kept_count = 0;
    for (size_t i = 0; i < connection_queue_get_length(listener); i++) {
        if (connections[i].is_migrated && recv(connections[i].fd, &(char){}, 1, MSG_PEEK | MSG_DONTWAIT) <= 0)
            close(connections[i].fd);
        else
            connections[kept_count++] = connections[i];
    }
    queue->connections.length = kept_count * sizeof *connections;
}

/* New connections go first, since they need an idle worker. Its handoff window then still has capacity for
 * migrated ones. */
static void dispatch_all(struct connection_queue *queue)
{
    if (!listener_has_targets(queue->listener)) {
        close_idle_connections(queue);
        return;
    }
    dispatch_matching(queue, false);
    dispatch_matching(queue, true);
    if (connection_queue_get_length(queue->listener) > 0 && !ev_is_active(&queue->retry_timer))
        ev_timer_again(EV_DEFAULT, &queue->retry_timer);
}

/* Connections stay in the kernel's accept queue until a worker can take them: there they use no
 * descriptor. */
static size_t get_accept_capacity(const struct connection_queue *queue)
{
    const struct listener *listener = queue->listener;
    size_t limit =
        is_sticky(queue) ? MAX_STICKY_QUEUE_LENGTH : count_idle_targets(listener) * HANDOFF_BATCH_SIZE;
    size_t new_count = 0;
    for (unsigned i = 0; i < connection_queue_get_length(listener); i++)
        new_count += !connection_queue_get_entries(listener)[i].is_migrated;
    return queue->is_stopped || queue->is_resource_limited || limit <= new_count
               ? 0
               : MIN(limit - new_count, MAX_ACCEPTS_PER_ITERATION);
}

static void set_accept_paused(struct connection_queue *queue, bool is_paused)
{
    if (queue->is_paused == is_paused)
        return;
    queue->is_paused = is_paused;
    FOR_EACH (socket, queue->listener->sockets)
        if (socket->role == SOCKET_ROLE_ACCEPTED)
            (is_paused ? ev_io_stop : ev_io_start)(EV_DEFAULT, &socket->watcher);
    if (is_paused && !ev_is_active(&queue->retry_timer))
        ev_timer_again(EV_DEFAULT, &queue->retry_timer);
}

static void record_resource_limit(struct connection_queue *queue, int code)
{
    queue->is_resource_limited = true;
    if (queue->warned_at && clock_get_ms() - queue->warned_at < LOG_INTERVAL_MS)
        return;
    queue->warned_at = clock_get_ms();
    log_printf(LOG_WARNING, "%s: connections on %s wait in the queue: %s", queue->listener->app->name,
               address_format(&queue->listener->bound_address).text, strerror(code));
}

/* The kernel allocates the lowest free descriptor, so a high one shows that few are left. */
static void accept_connections(struct listen_socket *socket, size_t capacity)
{
    struct connection_queue *queue = socket->listener->queue;
    for (; capacity > 0 && !queue->is_resource_limited &&
           buffer_reserve(&queue->connections, sizeof(struct queued_connection));
         capacity--) {
        int fd = transaction_accept(socket->fd, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM))
            record_resource_limit(queue, errno);
        if (fd < 0)
            return;
        buffer_append(&queue->connections, &(struct queued_connection){ .fd = fd },
                      sizeof(struct queued_connection));
        scheduler_record_connection();
        if (fd >= primary.fd_limit - RESERVED_FD_COUNT)
            record_resource_limit(queue, EMFILE);
    }
    if (queue->connections.has_failed)
        record_resource_limit(queue, ENOMEM);
    queue->connections.has_failed = false;
}

static void on_connection(struct ev_loop *, ev_io *watcher, int)
{
    struct listen_socket *socket = CONTAINER_OF(watcher, struct listen_socket, watcher);
    struct connection_queue *queue = socket->listener->queue;
    size_t capacity = get_accept_capacity(queue);
    accept_connections(socket, capacity);
    dispatch_all(queue);
    dispatch_observer->on_activity(socket->listener->app);
    if (capacity == 0)
        set_accept_paused(queue, true);
}

static void process_queue(struct connection_queue *queue)
{
    dispatch_all(queue);
    if (queue->is_paused && get_accept_capacity(queue) > 0)
        set_accept_paused(queue, false);
}

static void on_dispatch_event(struct ev_loop *, ev_idle *watcher, int)
{
    process_queue(CONTAINER_OF(watcher, struct connection_queue, dispatch_event));
}

static void on_retry_timer(struct ev_loop *loop, ev_timer *timer, int)
{
    struct connection_queue *queue = CONTAINER_OF(timer, struct connection_queue, retry_timer);
    queue->is_resource_limited =
        queue->is_resource_limited && connection_queue_get_length(queue->listener) > 0;
    bool awaits_exit = is_awaiting_worker_exit(queue->listener);
    process_queue(queue);
    if ((!listener_has_targets(queue->listener) && !awaits_exit) ||
        (!queue->is_paused && connection_queue_get_length(queue->listener) == 0))
        ev_timer_stop(loop, timer);
}

void connection_queue_schedule_dispatch(struct listener *listener)
{
    ev_feed_event(EV_DEFAULT, &listener->queue->dispatch_event, EV_CUSTOM);
}

void connection_queue_push(struct listener *listener, struct queued_connection connection)
{
    struct buffer *connections = &listener->queue->connections;
    fd_set_flags(connection.fd, FD_CONNECTION | (connection.is_migrated ? FD_MIGRATED : 0));
    buffer_append(connections, &connection, sizeof connection);
    if (connections->has_failed)
        close(connection.fd);
    connections->has_failed = false;
    connection_queue_schedule_dispatch(listener);
}

int connection_queue_pop(struct listener *listener)
{
    unsigned count = connection_queue_get_length(listener);
    if (count == 0)
        return -1;
    listener->queue->connections.length -= sizeof(struct queued_connection);
    return connection_queue_get_entries(listener)[count - 1].fd;
}

void connection_queue_watch_socket(struct listen_socket *socket)
{
    struct connection_queue *queue = socket->listener->queue;
    ev_io_init(&socket->watcher, on_connection, socket->fd, EV_READ);
    if (!queue->is_paused)
        ev_io_start(EV_DEFAULT, &socket->watcher);
}

bool connection_queue_stop_accepting(struct listener *listener)
{
    listener->queue->is_stopped = true;
    return connection_queue_get_length(listener) > 0;
}

void connection_queue_resume_accepting(struct listener *listener)
{
    listener->queue->is_stopped = false;
}

void connection_queue_update(struct listener *listener)
{
    targets_update(listener);
    listener->queue->is_resource_limited = false;
    process_queue(listener->queue);
}

int connection_queue_init(struct listener *listener)
{
    struct connection_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return -ENOMEM;
    queue->listener = listener;
    ev_idle_init(&queue->dispatch_event, on_dispatch_event);
    ev_timer_init(&queue->retry_timer, on_retry_timer, 0, msec_to_seconds(RETRY_INTERVAL_MS));
    listener->queue = queue;
    return 0;
}

void connection_queue_deinit(struct listener *listener)
{
    struct connection_queue *queue = listener->queue;
    for (int fd; (fd = connection_queue_pop(listener)) >= 0;)
        close(fd);
    ev_idle_stop(EV_DEFAULT, &queue->dispatch_event);
    ev_timer_stop(EV_DEFAULT, &queue->retry_timer);
    buffer_free(&queue->connections);
    free(queue);
}
