#include "supervisor/lifecycle/failure.h"

#include <string.h>
#include <sys/wait.h>

#include "supervisor/base/clock.h"
#include "supervisor/core/app_observer.h"
#include "supervisor/core/events.h"
#include "supervisor/health/health.h"
#include "supervisor/lifecycle/dependencies.h"
#include "supervisor/lifecycle/escaped_processes.h"
#include "supervisor/lifecycle/release_monitor.h"
#include "supervisor/lifecycle/startup_check.h"
#include "supervisor/lifecycle/waiters.h"
#include "supervisor/recorder/recorder.h"

static struct worker *get_failed_worker(const struct action *action)
{
    return action->worker ? worker_from_model(action->worker) : nullptr;
}

static void execute_rollback(struct app *app, const struct action *action, const char *description)
{
    int kept_count = 0;
    FOR_EACH (worker, app->model.workers)
        kept_count += worker->phase == PHASE_READY && worker->generation != action->generation.number;
    app->supervision.should_prune_listeners = true;

    AUTO_BUFFER struct buffer text = {};
    buffer_printf(&text, "reload %s: the new worker in slot %d %s",
                  action->stage == ROLLOUT_CANARY ? "rolled back" : "stopped", action->slot, description);
    if (kept_count > 0)
        buffer_printf(&text, "; %d old worker%s kept", kept_count, kept_count == 1 ? " is" : "s are");
    if (kept_count == 0 && action->generation.config->is_single_instance)
        waiters_add_follow_up(app, WAIT_FOR_RESTORE);
    release_monitor_record_rejection(app, action->generation.number);
    waiters_add_follow_up(app, WAIT_FOR_RELEASE_CHECK);
    event_emit(EVENT_ROLLBACK, app, NO_SLOT, "%s", buffer_get_text(&text));
    waiters_fail(app, WAIT_FOR_GENERATION, get_failed_worker(action), buffer_get_text(&text));
}

static void report_exit(struct app *app, const struct action *action, const char *description)
{
    const struct slot_model *slot = &app->model.slots[action->slot];
    app->slot_histories[action->slot].crash_count +=
        action->exit_class != EXIT_CLASS_COMPLETED && action->exit_class != EXIT_CLASS_REPEAT;
    if (action->exit_class == EXIT_CLASS_COMPLETED)
        event_emit(EVENT_EXIT, app, action->slot, "%s", description);
    else if (action->exit_class == EXIT_CLASS_FINAL)
        event_emit(EVENT_CRASH, app, action->slot, "%s", description);
    else if (action->exit_class == EXIT_CLASS_DAEMONIZED)
        event_emit(EVENT_ERRORED, app, action->slot, "%s", description);
    else if (action->exit_class == EXIT_CLASS_REPEAT)
        event_emit(EVENT_EXIT, app, action->slot, "%s; it runs again after restart_delay", description);
    else if (slot->is_respawn_disabled)
        event_emit(EVENT_ERRORED, app, action->slot,
                   "%s; giving up after %d failures in a row (max_restarts)", description,
                   slot->failure_count);
    else if (action->respawn_delay > 0)
        event_emit(EVENT_CRASH, app, action->slot, "%s; respawning in %lld ms", description,
                   (long long)action->respawn_delay);
    else
        event_emit(EVENT_CRASH, app, action->slot, "%s; respawning", description);
}

static void reject_release(struct app *app, const struct action *action, const char *description)
{
    bool is_restoring = app->model.rollout != ROLLOUT_NONE;
    AUTO_BUFFER struct buffer text = {};
    if (action->evidence.defect == DEFECT_CRASHES) {
        event_emit(EVENT_CRASH, app, action->slot, "%s", description);
        buffer_printf(&text, "the new release keeps crashing: the worker in slot %d %s", action->slot,
                      description);
    } else {
        buffer_printf(&text, "the new release %s", description);
    }
    buffer_puts(&text, is_restoring
                           ? "; restoring the previous release"
                           : "; the previous release is not restorable, since its files have changed");
    if (is_restoring || action->stage != ROLLOUT_NONE)
        release_monitor_record_rejection(app, action->generation.number);
    app_commit_config_source(app);
    app_notify_changed(app);
    event_emit(EVENT_ROLLBACK, app, NO_SLOT, "%s", buffer_get_text(&text));
    waiters_fail(app, WAIT_FOR_GENERATION, get_failed_worker(action), buffer_get_text(&text));
}

static void fail_start(struct app *app, const struct action *action, const char *description)
{
    struct worker *worker = get_failed_worker(action);
    AUTO_BUFFER struct buffer text = {};
    buffer_printf(&text, "cannot %s: the worker in slot %d %s",
                  action->was_ready ? "keep running" : "become ready", action->slot, description);
    if (worker && worker->is_reaped && worker->exit_status == 0 && !worker->listen_error &&
        action->exit_class != EXIT_CLASS_DAEMONIZED)
        buffer_puts(
            &text,
            ". A script that runs once needs autorestart = false; a server must stay in the foreground");
    waiters_fail(app, WAIT_FOR_RUNNING, worker, buffer_get_text(&text));
}

void failure_execute_action(struct app *app, const struct action *action, const char *description)
{
    recorder_record_failure(app, action, description);
    switch (action->type) {
    case ACTION_ROLL_BACK:
        execute_rollback(app, action, description);
        break;
    case ACTION_REJECT_RELEASE:
        reject_release(app, action, description);
        break;
    case ACTION_REPORT_EXIT:
        report_exit(app, action, description);
        break;
    case ACTION_FAIL_START:
        report_exit(app, action, description);
        fail_start(app, action, description);
        break;
    case ACTION_ABORT_START:
        report_exit(app, action, description);
        fail_start(app, action, description);
        app_notify_changed(app);
        event_emit(EVENT_ERRORED, app, NO_SLOT, "stopped, since it has never become ready");
        break;
    case ACTION_REPORT_REPLACEMENT:
        event_emit(EVENT_HANG, app, action->worker->slot, "%s; %s", description,
                   model_may_respawn_rejected_code(&app->model)
                       ? "kept, since it may hold the only good release"
                       : "replacing it");
        break;
    default:
        break;
    }
}

static void handle_worker_event(struct worker *worker, struct model_event event, const char *description)
{
    event.worker = &worker->model;
    dependencies_sample_peers(worker->app);
    struct action action = app_apply_event(worker->app, &event);
    failure_execute_action(worker->app, &action, description);
}

void failure_handle_exit(struct worker *worker)
{
    int status = worker->exit_status;
    AUTO_BUFFER struct buffer description = {};
    buffer_printf(&description, "(pid %d) ", worker->pid);
    if (WIFSIGNALED(status) && sigabbrev_np(WTERMSIG(status)))
        buffer_printf(&description, "was killed by SIG%s (signal %d)", sigabbrev_np(WTERMSIG(status)),
                      WTERMSIG(status));
    else if (WIFSIGNALED(status))
        buffer_printf(&description, "was killed by signal %d", WTERMSIG(status));
    else
        buffer_printf(&description, "exited with code %d", WEXITSTATUS(status));
    if (worker->listen_error && worker->model.phase == PHASE_STARTING)
        buffer_printf(&description, ", after it could not %s", worker->listen_error);
    pid_t daemon_pid = model_is_daemonizing_exit(&worker->app->model, &worker->model, status, clock_get_ms())
                           ? escaped_processes_find_orphan(worker)
                           : 0;
    if (daemon_pid)
        buffer_printf(&description,
                      " and left process %d in the background: it daemonizes. Run it in the foreground, with "
                      "an option such as --foreground or nginx's \"daemon off;\", and without \"&\"",
                      daemon_pid);
    handle_worker_event(worker,
                        (struct model_event){ .type = MODEL_EVENT_WORKER_EXITED,
                                              .exit_status = status,
                                              .has_descendants = daemon_pid != 0 },
                        buffer_get_text(&description));
}

void failure_handle_overdue_exit(struct worker *worker)
{
    handle_worker_event(worker, (struct model_event){ .type = MODEL_EVENT_WORKER_EXIT_OVERDUE },
                        "lost its server or its IPC channel, but did not exit");
}

void failure_handle_stopping(struct worker *worker)
{
    handle_worker_event(worker, (struct model_event){ .type = MODEL_EVENT_WORKER_STOPPING },
                        "is stopping without a stop request");
}

void failure_handle_misleading_probe(struct worker *worker)
{
    handle_worker_event(worker, (struct model_event){ .type = MODEL_EVENT_WORKER_STOPPING },
                        "listens on another port, apparently because it found the app's port in use");
}

void failure_handle_ready_timeout(struct worker *worker)
{
    AUTO_BUFFER struct buffer description = {};
    buffer_printf(&description, "was not ready within %g s (ready_timeout): ",
                  msec_to_seconds(worker->model.config->ready_timeout));
    startup_describe_pending(worker, &description);
    handle_worker_event(worker, (struct model_event){ .type = MODEL_EVENT_WORKER_NOT_READY },
                        buffer_get_text(&description));
}

void failure_handle_unhealthy(struct worker *worker, enum stop_reason reason, const char *details)
{
    AUTO_BUFFER struct buffer description = {};
    buffer_printf(&description, "%s%s: %s", reason == STOP_REASON_HANG ? "hangs" : "fails ",
                  reason == STOP_REASON_HANG ? "" : health_get_setting_key(worker), details);
    handle_worker_event(worker,
                        (struct model_event){ .type = MODEL_EVENT_WORKER_UNHEALTHY, .reason = reason },
                        buffer_get_text(&description));
}

void failure_handle_spawn_error(struct app *app, int slot, struct generation_ref generation,
                                const char *message)
{
    AUTO_BUFFER struct buffer description = {};
    buffer_printf(&description, "could not be started: %s", message);
    struct action action = app_apply_event(
        app,
        &(struct model_event){ .type = MODEL_EVENT_SPAWN_FAILED, .slot = slot, .generation = generation });
    failure_execute_action(app, &action, buffer_get_text(&description));
}
