#include "supervisor/lifecycle/worker_process.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "supervisor/base/checkpoint.h"
#include "supervisor/base/child_watcher.h"
#include "supervisor/core/app_observer.h"
#include "supervisor/core/primary.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/dispatch/handoff.h"
#include "supervisor/dispatch/listener.h"
#include "supervisor/health/health.h"
#include "supervisor/lifecycle/escaped_processes.h"
#include "supervisor/lifecycle/failure.h"
#include "supervisor/lifecycle/worker_stop.h"
#include "supervisor/logger/logger.h"
#include "supervisor/metrics/app_metrics.h"
#include "supervisor/runtime/native/native.h"
#include "supervisor/runtime/node/node.h"
#include "supervisor/runtime/plain/connection_scan.h"
#include "supervisor/runtime/plain/plain.h"

/* How long a disconnected worker has to exit: a wrapper script exits shortly after its server. */
constexpr msec_t DISCONNECT_EXIT_TIMEOUT_MS = 1000;
/* The group is polled because its last process may not be a child of the primary. */
constexpr msec_t GROUP_POLL_INTERVAL_MS = 50;
/* A process that survives SIGKILL for this long is blocked in the kernel, and is no longer awaited. */
constexpr msec_t KILLED_EXIT_TIMEOUT_MS = 5000;

static const struct runtime_ops *const runtime_ops_by_type[] = { [RUNTIME_NATIVE] = &native_runtime_ops,
                                                                 [RUNTIME_NODE] = &node_runtime_ops,
                                                                 [RUNTIME_PLAIN] = &plain_runtime_ops };

static void on_exit_timer(struct ev_loop *loop, ev_timer *timer, int events);

struct worker *worker_new(struct app *app, int slot, const struct generation *generation)
{
    static const struct worker_stats empty_stats;
    struct worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return nullptr;
    worker->app = app;
    worker->definition = &generation->definition;
    worker->id = ++primary.last_worker_id;
    worker->started_epoch_ms = clock_get_usec(CLOCK_REALTIME) / 1000;
    worker->stats = &empty_stats;
    worker->runtime = runtime_ops_by_type[generation->definition.config.runtime];
    ev_init(&worker->exit_timer, on_exit_timer);
    app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_WORKER_ADDED,
                                                .worker = &worker->model,
                                                .slot = slot,
                                                .generation = generation_get_ref(generation) });
    return worker;
}

static void unwatch_server(struct worker *worker)
{
    if (!ev_is_active(&worker->server_watcher))
        return;
    ev_io_stop(EV_DEFAULT, &worker->server_watcher);
    close(worker->server_watcher.fd);
}

void worker_free(struct worker *worker)
{
    connection_scan_remove_worker(worker);
    worker_listeners_free(worker);
    if (worker->log)
        worker_log_close(worker);
    unwatch_server(worker);
    ev_timer_stop(EV_DEFAULT, &worker->exit_timer);
    child_watcher_stop(&worker->leader_watcher);
    worker_apply_event(worker, MODEL_EVENT_WORKER_REMOVED);
    checkpoint_remove_record(&worker->record);
    free(worker->listen_error);
    free(worker);
}

static void start_exit_timer(struct worker *worker, msec_t delay)
{
    worker->exit_timer.repeat = msec_to_seconds(delay);
    ev_timer_again(EV_DEFAULT, &worker->exit_timer);
}

/* Whether the other processes of the worker's group are killed with it, and awaited. */
static bool includes_process_group(const struct worker *worker)
{
    return worker->definition->config.kill_orphans || worker->is_group_signalled;
}

void worker_kill(struct worker *worker)
{
    if (includes_process_group(worker))
        worker_signal_group(worker, SIGKILL);
    else if (!worker->is_reaped)
        kill(worker->leader_pid, SIGKILL);
    if (ev_is_active(&worker->server_watcher))
        worker_send_signal(worker, SIGKILL);
}

static void update_slot_history(const struct worker *worker)
{
    struct slot_history *history = &worker->app->slot_histories[worker->model.slot];
    enum stop_reason reason = worker->model.stop_reason;
    worker_totals_add(&history->exited_totals, &worker->stats->totals);
    history->exited_cpu_us += worker->tree_cpu_us;
    history->last_exit_status = worker->exit_status;
    history->last_exit_epoch_ms = clock_get_usec(CLOCK_REALTIME) / 1000;
    if ((int)reason < RESTART_REASON_COUNT &&
        !worker->app->model.slots[worker->model.slot].is_respawn_disabled)
        history->restart_counts[reason]++;
}

static void kill_remaining_processes(struct worker *worker)
{
    pid_t orphan_pid = worker->model.phase == PHASE_SIGNALLED && !worker->is_orphan_reported &&
                               kill(-worker->leader_pid, 0) == 0
                           ? escaped_processes_find_orphan(worker)
                           : 0;
    if (orphan_pid) {
        worker->is_orphan_reported = true;
        worker_report_kill(worker, "exited and left process %d running; killed it with SIGKILL", orphan_pid);
    }
    worker_kill(worker);
}

void worker_free_if_exited(struct worker *worker)
{
    const struct worker_model *model = &worker->model;
    if (!worker->is_reaped)
        return;
    if (model->phase == PHASE_SIGNALLED && !ev_is_active(&worker->server_watcher))
        worker_signal_remaining_processes(worker);
    if (worker->stop_command.pid) {
        start_exit_timer(worker, GROUP_POLL_INTERVAL_MS);
        return;
    }
    /* A remaining process that received no stop signal would not exit, so it is killed. */
    if (model->phase != PHASE_SIGNALLED ||
        (!worker->is_group_signalled && !ev_is_active(&worker->server_watcher)))
        kill_remaining_processes(worker);
    bool has_processes = (includes_process_group(worker) && kill(-worker->leader_pid, 0) == 0) ||
                         ev_is_active(&worker->server_watcher);
    if (has_processes &&
        (model->phase != PHASE_KILLED || clock_get_ms() - model->phase_started_at < KILLED_EXIT_TIMEOUT_MS)) {
        start_exit_timer(worker, GROUP_POLL_INTERVAL_MS);
        return;
    }
    health_stop_probes(worker);
    if (worker->runtime->on_exited)
        worker->runtime->on_exited(worker);
    diagnostic_requests_cancel(worker);
    action_calls_cancel(worker);
    handoff_reclaim_all(worker);
    app_notify_worker_exited(worker);
    update_slot_history(worker);
    app_metrics_remove_worker(worker);
    worker->runtime->close(worker);
    escaped_processes_record_exit(worker);
    worker_free(worker);
}

static void on_leader_exit(struct ev_loop *, ev_child *watcher, int)
{
    struct worker *worker = CONTAINER_OF(watcher, struct worker, leader_watcher);
    child_watcher_stop(watcher);
    worker->is_reaped = true;
    worker->exit_status = watcher->rstatus;
    worker_enqueue_record(worker);
    if (worker->model.phase == PHASE_SIGNALLED && WIFSIGNALED(watcher->rstatus) &&
        WTERMSIG(watcher->rstatus) == SIGKILL)
        worker_report_kill(worker, "was killed by SIGKILL while it was stopping");
    failure_handle_exit(worker);
    worker_free_if_exited(worker);
}

static void on_exit_timer(struct ev_loop *loop, ev_timer *timer, int)
{
    struct worker *worker = CONTAINER_OF(timer, struct worker, exit_timer);
    ev_timer_stop(loop, timer);
    if (!worker_model_is_stopping(&worker->model))
        failure_handle_overdue_exit(worker);
    else if (worker->model.phase == PHASE_SIGNALLED && !worker->is_reaped && !worker->is_server_known)
        worker_signal_idle_wrapper(worker);
    worker_free_if_exited(worker);
}

void worker_watch_leader(struct worker *worker)
{
    ev_child_init(&worker->leader_watcher, on_leader_exit, worker->leader_pid, 0);
    if (!worker->is_reaped)
        child_watcher_start(&worker->leader_watcher);
    if (worker->model.is_disconnected)
        start_exit_timer(worker, worker->is_reaped ? GROUP_POLL_INTERVAL_MS : DISCONNECT_EXIT_TIMEOUT_MS);
}

static void on_server_exit(struct ev_loop *, ev_io *watcher, int)
{
    struct worker *worker = CONTAINER_OF(watcher, struct worker, server_watcher);
    unwatch_server(worker);
    worker->is_server_known = false;
    worker->pid = worker->leader_pid;
    worker_enqueue_record(worker);
    /* A server process that never listened was an intermediate step, as in `migrate && serve`. */
    FOR_EACH (worker_listener, worker->listeners)
        if (worker_listener->is_listening && listener_has_fixed_address(worker_listener->listener))
            worker_report_disconnected(worker, nullptr);
    if (worker->model.phase == PHASE_SIGNALLED)
        start_exit_timer(worker, DISCONNECT_EXIT_TIMEOUT_MS);
    worker_free_if_exited(worker);
}

void worker_set_server_pid(struct worker *worker, pid_t pid)
{
    if (worker->is_server_known && worker->pid == pid &&
        (pid == worker->leader_pid || ev_is_active(&worker->server_watcher)))
        return;
    int fd = pid == worker->leader_pid ? -1 : pidfd_open(pid, 0);
    if (pid != worker->leader_pid && fd < 0)
        return;
    unwatch_server(worker);
    worker->pid = pid;
    worker->is_server_known = true;
    worker_enqueue_record(worker);
    ev_io_init(&worker->server_watcher, on_server_exit, fd, EV_READ);
    if (fd >= 0)
        ev_io_start(EV_DEFAULT, &worker->server_watcher);
    worker_log_register_process(worker);
}

void worker_handle_disconnect(struct worker *worker, const char *description)
{
    if (worker->model.is_disconnected)
        return;
    worker_apply_event(worker, MODEL_EVENT_WORKER_DISCONNECTED);
    if (description)
        log_printf(LOG_WARNING, "%s[%d]: %s", worker->app->name, worker->model.slot, description);
    start_exit_timer(worker, DISCONNECT_EXIT_TIMEOUT_MS);
}
