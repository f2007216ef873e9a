#include "supervisor/lifecycle/worker_stop.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "supervisor/base/procfs.h"
#include "supervisor/base/stop_targets.h"
#include "supervisor/core/app_context.h"
#include "supervisor/core/events.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/lifecycle/waiters.h"
#include "supervisor/logger/logger.h"

/* Shows `text` in the event log and in the waiting commands. */
static void report_stop_event(const struct worker *worker, enum event_type type, const char *text)
{
    event_emit(type, worker->app, worker->model.slot, "%s", text);
    waiters_report_progress(worker->app, "slot %d %s", worker->model.slot, text);
}

void worker_report_kill(const struct worker *worker, const char *format, ...)
{
    AUTO_BUFFER struct buffer text = {};
    buffer_printf(&text, "(pid %d) ", worker->pid);
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    report_stop_event(worker, EVENT_KILL, buffer_get_text(&text));
}

/* A reaped leader's pid may belong to another process, so it has no targets. */
static void find_targets(const struct worker *worker, struct stop_targets *targets)
{
    *targets = (struct stop_targets){};
    if (!worker->is_reaped || ev_is_active(&worker->server_watcher))
        stop_targets_find(targets, worker->pid, worker->model.config->stop_signal);
}

/* Monitors the process behind a wrapper, so that the worker outlives the wrapper. */
static void watch_main_process(struct worker *worker, const struct stop_targets *targets)
{
    if (targets->awaited_count == 1)
        worker_report_server_pid(worker, targets->main_pid);
}

/* Searches for the targets if `targets` is nullptr. */
static void signal_main_process(struct worker *worker, const struct stop_targets *targets)
{
    struct stop_targets found_targets;
    if (!targets) {
        find_targets(worker, &found_targets);
        targets = &found_targets;
    }
    watch_main_process(worker, targets);
    /* Several main processes are awaited as a group. */
    worker->is_group_signalled = targets->awaited_count > 1;
    worker->is_group_signal_pending = !worker->is_group_signalled && worker->definition->config.kill_orphans;
    stop_targets_send_signals(targets);
}

/* `targets` is nullptr if they have not been searched. */
static void send_stop_signal(struct worker *worker, const struct stop_targets *targets)
{
    worker_enqueue_record(worker);
    const struct app_config *config = worker->model.config;
    if (worker->runtime->request_stop && worker->runtime->request_stop(worker))
        return;
    if (!config->treekill && !worker->is_server_known) {
        signal_main_process(worker, targets);
        return;
    }
    int signal = stop_signal_select(worker->pid, config->stop_signal);
    worker->is_group_signalled = config->treekill;
    if (worker->is_group_signalled)
        worker_signal_group(worker, signal);
    if (!worker->is_group_signalled ||
        (ev_is_active(&worker->server_watcher) && getpgid(worker->pid) != worker->leader_pid))
        worker_send_signal(worker, signal);
}

void worker_signal_remaining_processes(struct worker *worker)
{
    if (!worker->is_group_signal_pending)
        return;
    int signal = worker->model.config->stop_signal;
    worker->is_group_signal_pending = false;
    worker_enqueue_record(worker);
    worker->is_group_signalled = true;
    worker_signal_group(worker, signal == SETTING_AUTO ? SIGTERM : signal);
}

void worker_signal_idle_wrapper(struct worker *worker)
{
    if (!worker->is_group_signalled && procfs_count_children(worker->leader_pid) == 0)
        kill(worker->leader_pid, stop_signal_select(worker->leader_pid, worker->model.config->stop_signal));
}

static void handle_stop_command_failure(struct worker *worker, const char *description)
{
    AUTO_BUFFER struct buffer text = {};
    buffer_printf(&text, "(pid %d) gets its stop signal, since stop_command %s", worker->pid, description);
    report_stop_event(worker, EVENT_STOP, buffer_get_text(&text));
    send_stop_signal(worker, nullptr);
}

static void on_stop_command_exit(struct child_process *command, int status)
{
    struct worker *worker = CONTAINER_OF(command, struct worker, stop_command);
    worker_enqueue_record(worker);
    if (status == 0 || command->has_timed_out || worker->model.phase != PHASE_SIGNALLED ||
        worker->model.is_disconnected)
        return;
    char description[48];
    snprintf(description, sizeof description,
             WIFEXITED(status) ? "exited with code %d" : "was killed by signal %d",
             WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    handle_stop_command_failure(worker, description);
}

static void start_stop_command(struct worker *worker)
{
    struct error err;
    struct hook_command command = { .text = worker->model.config->stop_command,
                                    .definition = worker->definition,
                                    .worker = worker,
                                    .output_fd = logger_get_pipe_fd(),
                                    .timeout = worker_model_get_kill_timeout(&worker->model) };
    worker->stop_command.on_exit = on_stop_command_exit;
    if (hook_command_start(&worker->stop_command, &command, &err) < 0) {
        error_wrap(&err, "could not be started");
        handle_stop_command_failure(worker, err.text);
    }
}

void worker_request_exit(struct worker *worker)
{
    const char *stop_command = worker->model.config->stop_command;
    struct stop_targets targets = {};
    bool needs_targets = !worker->listeners || stop_command;
    if (needs_targets)
        find_targets(worker, &targets);
    /* A PM2 file's kill_timeout is the whole time until SIGKILL, as it is in PM2. */
    if (!worker->listeners && (targets.handler_count > 0 || stop_command) &&
        !worker->definition->is_from_pm2_file)
        worker_apply_event(worker, MODEL_EVENT_WORKER_FINISHING_JOB);
    if (!stop_command || worker->model.is_disconnected) {
        send_stop_signal(worker, needs_targets ? &targets : nullptr);
        return;
    }
    if (!worker->is_server_known)
        watch_main_process(worker, &targets);
    start_stop_command(worker);
}

json_t *worker_serialize_stop_command(const void *object)
{
    const struct worker *worker = object;
    return json_integer(child_process_is_running(&worker->stop_command) ? worker->stop_command.pid : 0);
}

int worker_deserialize_stop_command(void *object, const json_t *state, struct error *)
{
    struct worker *worker = object;
    pid_t pid = (pid_t)json_integer_value(state);
    if (pid <= 1) /* kill(-1) and kill(0) would signal unrelated processes. */
        return 0;
    worker->stop_command.on_exit = on_stop_command_exit;
    child_process_attach(&worker->stop_command, pid, worker_model_get_kill_timeout(&worker->model));
    ev_feed_signal_event(EV_DEFAULT, SIGCHLD); /* The command may have exited during the exec. */
    return 0;
}
