#include "supervisor/dispatch/stall_detector.h"

#include "supervisor/core/primary.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/dispatch/dispatch_observer.h"
#include "supervisor/dispatch/steering.h"

/* A loop that blocks just after a pong is detected within about two pong timeouts: 25 ms. */
constexpr msec_t FIRST_SAMPLE_DELAY_MS = 4;
constexpr int PONG_TIMEOUT_MS = 11;
constexpr int MAX_SAMPLE_INTERVAL_MS = 100;

static void schedule_sample(struct listen_socket *socket, msec_t delay)
{
    ev_timer_set(&socket->sample_timer, msec_to_seconds(delay), 0);
    ev_timer_start(EV_DEFAULT, &socket->sample_timer);
}

static void on_activity(struct ev_loop *loop, ev_io *watcher, int)
{
    struct listen_socket *socket = CONTAINER_OF(watcher, struct listen_socket, watcher);
    ev_io_stop(loop, watcher);
    dispatch_observer->on_activity(socket->listener->app);
    steering_record_activity(socket->listener);
    socket->sample_count = 0;
    schedule_sample(socket, socket->sampled_holder ? FIRST_SAMPLE_DELAY_MS : MAX_SAMPLE_INTERVAL_MS);
}

/* A plain worker cannot be pinged. It is unresponsive until its queue is empty, and stalled while the
 * queue does not shrink. */
static bool sample_queue(struct listen_socket *socket, struct worker *worker, unsigned queued_count)
{
    if (queued_count == 0 || queued_count < socket->last_queue_length)
        dispatch_observer->on_progress(worker, queued_count == 0);
    else if (socket->sample_count > 0)
        dispatch_observer->on_unresponsive(worker);
    return queued_count > 0;
}

/* A queue that plain workers share is evidence against all of them. */
static bool sample_shared_queue(struct listen_socket *socket, unsigned queued_count)
{
    bool should_resample = false;
    FOR_EACH_WORKER_LISTENER (worker_listener, socket->listener) {
        struct worker *worker = worker_listener->worker;
        if (worker_listener->socket == socket && !worker->runtime->supports_ping &&
            (worker->model.is_eligible || worker->model.is_unresponsive))
            should_resample = sample_queue(socket, worker, queued_count);
    }
    return should_resample;
}

static bool sample_loop(struct listen_socket *socket, struct worker *worker, unsigned queued_count)
{
    if (queued_count > 0 && worker->liveness.ping_sent_at &&
        clock_get_ms() - worker->liveness.ping_sent_at >= PONG_TIMEOUT_MS - 1) {
        dispatch_observer->on_unresponsive(worker);
    } else if (queued_count > 0) {
        socket->sample_count = 0;
        dispatch_observer->on_ping_needed(worker);
    }
    return queued_count > 0;
}

static void on_sample(struct ev_loop *loop, ev_timer *timer, int)
{
    struct listen_socket *socket = CONTAINER_OF(timer, struct listen_socket, sample_timer);
    struct worker *worker = socket->sampled_holder ? socket->sampled_holder->worker : nullptr;
    unsigned queued_count = worker || socket->is_shared ? socket_get_backlog(socket->fd).queued_count : 0;
    bool should_resample =
        worker ? (worker->runtime->supports_ping ? sample_loop : sample_queue)(socket, worker, queued_count)
               : sample_shared_queue(socket, queued_count);
    socket->last_queue_length = queued_count;
    socket->sample_count = MIN(socket->sample_count + 1, MAX_SAMPLE_INTERVAL_MS / PONG_TIMEOUT_MS);
    if (should_resample)
        schedule_sample(socket, (msec_t)socket->sample_count * PONG_TIMEOUT_MS);
    else
        ev_io_start(loop, &socket->watcher);
}

void stall_detector_watch_socket(struct listen_socket *socket)
{
    ev_io_init(&socket->watcher, on_activity, socket->fd, EV_READ);
    ev_init(&socket->sample_timer, on_sample);
    /* The first sample clears a plain worker that was unresponsive when the socket was reassigned. */
    socket->sample_count = 0;
    schedule_sample(socket, FIRST_SAMPLE_DELAY_MS);
}
