#include "supervisor/dispatch/migration.h"

#include <poll.h>

#include "supervisor/base/log.h"
#include "supervisor/core/primary.h"
#include "supervisor/dispatch/connection_queue.h"
#include "supervisor/dispatch/handoff.h"

constexpr int MAX_QUOTA = 256;
constexpr int PROBED_FD_COUNT = 1024;
constexpr int RESERVED_FD_COUNT = 32; /* left free for the CLI and for respawns */
constexpr msec_t LOG_INTERVAL_MS = 60000;

/* Returns a lower bound. The kernel allocates the lowest free descriptor, so only the highest are probed. */
static int count_free_fds(void)
{
    struct pollfd probes[PROBED_FD_COUNT];
    int probe_count = MIN(primary.fd_limit, PROBED_FD_COUNT), free_count = 0;
    for (int i = 0; i < probe_count; i++)
        probes[i] = (struct pollfd){ .fd = primary.fd_limit - 1 - i };
    poll(probes, (nfds_t)probe_count, 0);
    for (int i = 0; i < probe_count; i++)
        free_count += (probes[i].revents & POLLNVAL) != 0;
    return free_count;
}

static int64_t count_queued_connections(const struct app *app)
{
    int64_t count = 0;
    FOR_EACH (listener, app->listeners)
        count += connection_queue_get_length(listener);
    return count;
}

static int64_t get_queue_capacity(const struct app *app)
{
    return (int64_t)primary.fd_limit / 4 * 3 - count_queued_connections(app);
}

/* Draining workers get the queue's capacity in slot order. If they shared it, none might finish its drain,
 * and so no replacement would start and empty the queue. */
static int64_t count_preceding_connections(const struct worker *worker)
{
    int64_t count = 0;
    for (const struct worker_model *model = worker->app->model.workers; model != &worker->model;
         model = model->next)
        if (model->phase == PHASE_DRAINING)
            count += (int64_t)MIN(worker_from_model(model)->stats->connections, INT32_MAX) +
                     worker_from_model(model)->handoffs.unused_quota;
    return count;
}

bool migration_has_successor(const struct worker *worker)
{
    return worker->should_migrate && app_count_serving_workers(worker->app) > 0;
}

static void warn_of_fd_limit(struct worker *worker, const char *consequence)
{
    msec_t *warned_at = &worker->handoffs.fd_limit_warned_at;
    if (*warned_at && clock_get_ms() - *warned_at < LOG_INTERVAL_MS)
        return;
    *warned_at = clock_get_ms();
    log_printf(LOG_WARNING, "%s[%d]: idle connections %s: the primary is near its limit of %d open files",
               worker->app->name, worker->model.slot, consequence, primary.fd_limit);
}

static int64_t get_worker_capacity(const struct worker *worker)
{
    int free_count = count_free_fds();
    int64_t usable_count = free_count - RESERVED_FD_COUNT, capacity = get_queue_capacity(worker->app);
    if (free_count < PROBED_FD_COUNT)
        capacity = MIN(capacity, usable_count);
    capacity -= count_preceding_connections(worker);
    /* Connections pass through a short queue at once, so they use none of the reserved capacity. */
    if (app_count_serving_workers(worker->app) > 0)
        capacity = MAX(capacity, (int64_t)HANDOFF_BATCH_SIZE - count_queued_connections(worker->app));
    return MIN(capacity, usable_count);
}

unsigned migration_get_quota(struct worker *worker)
{
    int64_t capacity = get_worker_capacity(worker);
    if (capacity <= 0)
        warn_of_fd_limit(worker, "cannot migrate yet, and may time out");
    /* Every sibling may use its quota at the same time. */
    int64_t share = howmany(MAX(capacity, 0), MAX(worker->app->model.worker_count, 1));
    return worker->handoffs.unused_quota = (unsigned)MIN(share, MAX_QUOTA);
}

bool migration_should_refuse(struct worker *worker)
{
    /* With no serving worker, the queue cannot shrink until the first slot's drain ends. */
    bool can_queue_shrink = app_count_serving_workers(worker->app) > 0 ||
                            worker->model.phase != PHASE_DRAINING || worker->model.slot > 0;
    return can_queue_shrink && get_worker_capacity(worker) <= 0;
}

void migration_receive(struct worker *worker, int listener_key, int fd, enum migration_cause cause)
{
    worker->handoffs.unused_quota -= worker->handoffs.unused_quota > 0;
    if (get_queue_capacity(worker->app) <= 0 || fd >= primary.fd_limit - RESERVED_FD_COUNT / 2) {
        warn_of_fd_limit(worker, "are closed instead of migrated");
        close(fd);
    } else if (handoff_requeue_migrated(worker, listener_key, fd)) {
        struct slot_history *history = &worker->app->slot_histories[worker->model.slot];
        history->migration_count++;
        history->blocked_migration_count += cause == MIGRATION_LOOP_BLOCKED;
        worker_enqueue_record(worker);
    }
}
