#include "supervisor/core/worker.h"

#include <signal.h>
#include <sys/pidfd.h>

#include "supervisor/base/checkpoint.h"
#include "supervisor/base/clock.h"
#include "supervisor/base/log.h"
#include "supervisor/core/worker_observer.h"

static const struct worker_observer *installed_observer;

void worker_observer_install(const struct worker_observer *observer)
{
    installed_observer = observer;
}

/* A process group's id is not reused while it has a member, and the worker is freed as soon as it has
 * none. */
int worker_signal_group(const struct worker *worker, int signal)
{
    /* A child that was just forked has no process group yet. */
    if (kill(-worker->leader_pid, signal) == 0 ||
        (!worker->is_reaped && kill(worker->leader_pid, signal) == 0))
        return 0;
    return -errno;
}

int worker_send_signal(struct worker *worker, int signal)
{
    if (ev_is_active(&worker->server_watcher))
        return pidfd_send_signal(worker->server_watcher.fd, signal, nullptr, 0) < 0 ? -errno : 0;
    if (worker->is_server_known && worker->pid == worker->leader_pid && !worker->is_reaped)
        return kill(worker->leader_pid, signal) < 0 ? -errno : 0;
    return worker_signal_group(worker, signal);
}

void workers_checkpoint_counters(void)
{
    FOR_EACH (app, apps_get_first()) {
        FOR_EACH (model, app->model.workers) {
            struct worker *worker = worker_from_model(model);
            uint64_t fingerprint =
                fingerprint_add(worker->tree_cpu_us, &worker->stats->totals, sizeof worker->stats->totals);
            if (fingerprint != worker->counters_fingerprint)
                checkpoint_mark_changed(&worker->record);
            worker->counters_fingerprint = fingerprint;
        }
    }
}

void worker_abort_startup(struct worker *worker)
{
    if (worker->model.phase != PHASE_STARTING)
        return;
    log_printf(LOG_WARNING, "%s[%d]: (pid %d) is killed, since the primary's crash interrupted its startup",
               worker->app->name, worker->model.slot, worker->pid);
    worker_signal_group(worker, SIGKILL);
}

bool worker_is_stalled(const struct worker *worker)
{
    return worker->model.is_unresponsive &&
           clock_get_ms() - worker->liveness.unresponsive_since >= STALL_THRESHOLD_MS;
}

msec_t worker_get_stall_duration(const struct worker *worker)
{
    const struct liveness *liveness = &worker->liveness;
    return worker->model.is_unresponsive
               ? clock_get_ms() - MAX(liveness->unresponsive_since, liveness->accepted_at)
               : 0;
}

bool worker_may_be_at_connection_limit(const struct worker *worker)
{
    /* Several scans, so that a worker that is only overloaded is seen to accept. */
    constexpr msec_t MIN_STALL_DURATION_MS = 1000;
    return worker->model.phase == PHASE_READY && worker->model.has_waiting_clients &&
           worker_get_stall_duration(worker) >= MIN_STALL_DURATION_MS;
}

const char *worker_get_state_name(const struct worker *worker)
{
    const struct worker_model *model = &worker->model;
    if (model->phase == PHASE_STARTING && !model->is_disconnected)
        return "starting";
    if (worker_model_is_stopping(model) || model->is_disconnected)
        return "draining";
    if (worker_is_stalled(worker))
        return "stalled";
    return model->is_spare && !model->is_eligible ? "spare" : "serving";
}

void worker_apply_event(struct worker *worker, enum model_event_type type)
{
    app_apply_event(worker->app, &(struct model_event){ .type = type, .worker = &worker->model });
}

void worker_report_ready(struct worker *worker)
{
    worker->has_reported_ready = true;
    worker_mark_dirty(worker);
}

void worker_report_healthy(struct worker *worker)
{
    if (!worker->is_healthy)
        worker_mark_dirty(worker);
    worker->is_healthy = true;
    worker_apply_event(worker, MODEL_EVENT_WORKER_HEALTHY);
}

void worker_report_drained(struct worker *worker)
{
    worker_apply_event(worker, MODEL_EVENT_WORKER_DRAINED);
}

void worker_report_drain_stalled(struct worker *worker)
{
    worker_apply_event(worker, MODEL_EVENT_WORKER_DRAIN_STALLED);
}

void worker_report_drain_progressed(struct worker *worker)
{
    worker_apply_event(worker, MODEL_EVENT_WORKER_DRAIN_PROGRESSED);
}

void worker_report_listening(struct worker *worker)
{
    worker_apply_event(worker, MODEL_EVENT_WORKER_LISTENING);
}

void worker_report_server_pid(struct worker *worker, pid_t pid)
{
    installed_observer->on_server_pid(worker, pid);
}

void worker_report_pong(struct worker *worker)
{
    installed_observer->on_pong(worker);
}

void worker_report_stopping(struct worker *worker)
{
    installed_observer->on_stopping(worker);
}

void worker_report_disconnected(struct worker *worker, const char *description)
{
    installed_observer->on_disconnected(worker, description);
}

void worker_report_unhealthy(struct worker *worker, enum stop_reason reason, const char *description)
{
    installed_observer->on_unhealthy(worker, reason, description);
}
