/* Drains plain workers. Repeated scans check the accept queues of all draining workers. The connections of
 * each are checked by its tracer, or by the scans if it cannot be traced. */
#include "supervisor/core/primary.h"
#include "supervisor/runtime/plain/connection_scan.h"
#include "supervisor/runtime/plain/plain.h"
#include "supervisor/tracer/idle_rule.h"

constexpr msec_t MIN_SCAN_INTERVAL_MS = 10;
/* the interval is at least this multiple of the last scan's CPU time */
constexpr int INTERVAL_PER_CPU_TIME = 8;
constexpr int REQUIRED_IDLE_SCANS = 2; /* one scan can miss a connection that is being accepted */

static bool is_draining(const struct worker *worker)
{
    return worker->model.phase == PHASE_DRAINING && plain_get_runtime(worker)->is_draining;
}

static bool is_connection_busy(const struct worker *worker, const struct tcp_connection *connection)
{
    struct plain_runtime *plain = plain_get_runtime(worker);
    if (tracer_client_is_running(&plain->tracer))
        return false;
    struct connection_evidence evidence = { .phase = CONNECTION_UNOBSERVED };
    if (!connection->is_unix)
        idle_rule_add_tcp_evidence(&evidence, connection, clock_get_ms() - plain->drain_started_at,
                                   worker->model.config->drain_timeout);
    return idle_rule_evaluate(&evidence) == VERDICT_BUSY;
}

static void evaluate_drain(const struct scan_result *result);

static struct connection_scan drain_scan = { .includes_worker = is_draining,
                                             .is_connection_busy = is_connection_busy,
                                             .on_result = evaluate_drain };

static void evaluate_drain(const struct scan_result *result)
{
    struct worker *worker = result->worker;
    struct plain_runtime *plain = plain_get_runtime(worker);
    if (!is_draining(worker))
        return;
    bool is_access_denied = procfs_is_access_denied(worker->pid);
    if (result->connection_count > 0 || (result->is_incomplete && result->has_other_sockets) ||
        (is_access_denied && worker->listeners))
        tracer_client_start_drain(&plain->tracer);
    bool is_in_grace_period = drain_scan.started_at - plain->drain_started_at < DRAIN_GRACE_MS;
    if (result->has_busy_connection || ((result->is_incomplete || is_access_denied) && is_in_grace_period))
        plain->idle_scan_count = 0;
    else if (!tracer_client_is_running(&plain->tracer) || tracer_client_poll_idle(&plain->tracer))
        plain->idle_scan_count++;
    if (plain->idle_scan_count >= REQUIRED_IDLE_SCANS) {
        plain->is_draining = false;
        tracer_client_stop(&plain->tracer);
        worker_report_drained(worker);
    }
}

static bool is_any_worker_draining(void)
{
    FOR_EACH (app, apps_get_first())
        FOR_EACH (worker_model, app->model.workers)
            if (plain_get_runtime(worker_from_model(worker_model)) &&
                is_draining(worker_from_model(worker_model)))
                return true;
    return false;
}

static void on_scan_timer(struct ev_loop *loop, ev_timer *timer, int)
{
    bool is_complete = connection_scan_advance(&drain_scan, CONNECTION_SCAN_SLICE_US);
    if (is_complete && !is_any_worker_draining())
        return;
    msec_t delay =
        is_complete ? MAX(MIN_SCAN_INTERVAL_MS, INTERVAL_PER_CPU_TIME * drain_scan.cpu_time_us / 1000) : 0;
    ev_now_update(loop);
    ev_timer_set(timer, msec_to_seconds(delay), 0);
    ev_timer_start(loop, timer);
}

void plain_begin_drain(struct worker *worker, bool)
{
    static ev_timer scan_timer;
    struct plain_runtime *plain = plain_get_runtime(worker);
    if (!plain->is_draining)
        plain->drain_started_at = clock_get_ms();
    plain->is_draining = true;
    if (plain->tracer.is_observing)
        tracer_client_start_drain(&plain->tracer);
    if (!ev_is_active(&scan_timer) && !ev_is_pending(&scan_timer)) {
        ev_timer_init(&scan_timer, on_scan_timer, 0, 0);
        ev_timer_start(EV_DEFAULT, &scan_timer);
    }
}
