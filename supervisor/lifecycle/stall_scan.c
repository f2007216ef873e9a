#include "supervisor/lifecycle/stall_scan.h"

#include "supervisor/base/clock.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/runtime/plain/connection_scan.h"

constexpr msec_t MIN_SCAN_INTERVAL_MS = 250;
constexpr int INTERVAL_PER_CPU_TIME = 100; /* limits scanning to 1% of a core */

static bool is_any_scan_requested;

static bool is_scan_requested(const struct worker *worker)
{
    return worker->liveness.is_scan_requested;
}

/* Each accepted connection has a new inode. Where the connections are not visible, CPU time is the only
 * evidence of progress. */
static void record_accepts(struct worker *worker, const struct scan_result *result, bool is_visible)
{
    struct liveness *liveness = &worker->liveness;
    struct process_usage usage = {};
    if (!is_visible)
        procfs_get_tree_usage(worker->leader_pid, &usage);
    uint64_t checksum = is_visible ? result->inode_checksum : usage.cpu_us;
    if (checksum != liveness->scan_checksum && result->connection_count >= liveness->scan_connection_count)
        liveness->accepted_at = clock_get_ms();
    liveness->scan_checksum = checksum;
    liveness->scan_connection_count = result->connection_count;
}

static void record_result(const struct scan_result *result)
{
    struct worker *worker = result->worker;
    bool is_visible = !result->has_failed && !procfs_is_access_denied(worker->pid);
    worker->liveness.is_scan_requested = false;
    worker->liveness.scanned_at = clock_get_ms();
    if (!worker->runtime->supports_ping)
        record_accepts(worker, result, is_visible);
    bool has_open_connections = result->connection_count > result->peer_closed_count;
    /* A worker that has just made progress may be between two requests, or about to end its drain. One that a
     * signal has stopped completes none. */
    bool has_waiting_clients =
        (!is_visible || has_open_connections || worker->liveness.had_open_connections ||
         worker_get_stall_duration(worker) < MIN_SCAN_INTERVAL_MS) &&
        !procfs_is_stopped(worker->pid);
    worker->liveness.had_open_connections = has_open_connections;
    app_apply_event(worker->app, &(struct model_event){ .type = MODEL_EVENT_CLIENTS_SAMPLED,
                                                        .worker = &worker->model,
                                                        .has_waiting_clients = has_waiting_clients });
}

bool stall_scan_request(struct worker *worker)
{
    is_any_scan_requested = worker->liveness.is_scan_requested = true;
    return worker->liveness.scanned_at >= worker->liveness.unresponsive_since;
}

void stall_scan_advance(void)
{
    static struct connection_scan scan = { .includes_worker = is_scan_requested,
                                           .includes_all_runtimes = true,
                                           .on_result = record_result };
    msec_t interval = MAX(MIN_SCAN_INTERVAL_MS, INTERVAL_PER_CPU_TIME * scan.cpu_time_us / 1000);
    if (!scan.progress && (!is_any_scan_requested || clock_get_ms() - scan.started_at < interval))
        return;
    is_any_scan_requested = false;
    connection_scan_advance(&scan, CONNECTION_SCAN_SLICE_US);
}
