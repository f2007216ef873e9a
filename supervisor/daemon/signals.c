#include "supervisor/daemon/signals.h"

#include <signal.h>

#include "supervisor/base/child_watcher.h"
#include "supervisor/core/daemon_ops.h"
#include "supervisor/core/primary.h"
#include "supervisor/lifecycle/app_commands.h"
#include "supervisor/lifecycle/escaped_processes.h"
#include "supervisor/lifecycle/worker_process.h"
#include "supervisor/logger/logger.h"
#include "supervisor/systemd/notify.h"

static const int handled_signals[] = { SIGTERM, SIGINT,  SIGQUIT, SIGHUP, SIGTTIN,
                                       SIGTTOU, SIGUSR1, SIGUSR2, SIGCHLD };

static void on_reload_done(void *, const char *failure)
{
    if (failure)
        log_printf(LOG_ERR, "%s", failure);
    service_notify_ready();
}

static void log_progress(void *, const char *text)
{
    log_printf(LOG_INFO, "%s", text);
}

static void reload_all_apps(void)
{
    static const struct operation_observer observer = { log_progress, on_reload_done };
    struct operation *operation = primary.is_stopping ? nullptr : operation_new(&observer, nullptr);
    if (!operation)
        return;
    service_notify_reloading();
    apps_resolve_and_apply(nullptr, 0, UPDATE_RELOAD, nullptr, operation);
    operation_submit(operation);
}

static bool runs_one_process(const struct app_model *model, const struct app_config *config)
{
    return config->is_single_instance || (config->overlap == TOGGLE_OFF && model->worker_count == 1);
}

/* A signal names no app, so it does not start a second process of an app that may not tolerate one. */
static bool is_scaled_by_signal(const struct app_model *model)
{
    return model->is_running && !model->stable.config->schedule &&
           !runs_one_process(model, model->stable.config) &&
           !runs_one_process(model, model_get_target_generation(model).config);
}

static void scale_all_apps(int delta)
{
    struct operation *operation = operation_new(nullptr, nullptr);
    FOR_EACH (app, operation ? apps_get_first() : nullptr)
        if (is_scaled_by_signal(&app->model) && app->model.worker_count + delta > 0)
            app_scale(app, app->model.worker_count + delta, operation);
    if (operation)
        operation_submit(operation);
}

/* A signal to every process of drover arrives both directly and through the init process, and counts once. */
static void handle_stop_signal(bool is_forwarded)
{
    static int counts[2];
    if (++counts[is_forwarded] > counts[!is_forwarded])
        primary_stop(0);
}

static void handle_signal(int signal_number, bool is_forwarded)
{
    switch (signal_number) {
    case SIGHUP:
        reload_all_apps();
        break;
    case SIGTTIN:
    case SIGTTOU:
        scale_all_apps(signal_number == SIGTTIN ? +1 : -1);
        break;
    case SIGUSR1:
    case SIGUSR2:
        logger_reopen_files();
        break;
    default:
        handle_stop_signal(is_forwarded);
    }
}

static void on_forwarded_signal(int signal_number)
{
    handle_signal(signal_number, true);
}

/* The child may be a reparented descendant, and the last process of a worker's group. */
static void handle_any_exit(void)
{
    escaped_processes_schedule_scan();
    FOR_EACH (app, apps_get_first())
        for (struct worker_model *model = app->model.workers, *next; model; model = next) {
            next = model->next;
            worker_free_if_exited(worker_from_model(model));
        }
}

/* The init process sends SIGCHLD for every notification. */
static void on_signal(struct ev_loop *, ev_signal *watcher, int)
{
    if (watcher->signum != SIGCHLD)
        handle_signal(watcher->signum, false);
    else if (child_watchers_dispatch(on_forwarded_signal))
        handle_any_exit();
}

void signals_start(void)
{
    static ev_signal signal_watchers[countof(handled_signals)];
    for (size_t i = 0; i < countof(handled_signals); i++) {
        ev_signal_init(&signal_watchers[i], on_signal, handled_signals[i]);
        ev_signal_start(EV_DEFAULT, &signal_watchers[i]);
    }
    /* The previous primary may have delayed a scan. */
    escaped_processes_schedule_scan();
}

sigset_t signals_get_handled(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < countof(handled_signals); i++)
        sigaddset(&signals, handled_signals[i]);
    return signals;
}

bool signals_is_stop_signal(int signal_number)
{
    return signal_number == SIGTERM || signal_number == SIGINT || signal_number == SIGQUIT;
}

void signals_set_blocked(bool is_blocked)
{
    sigset_t mask;
    (is_blocked ? sigfillset : sigemptyset)(&mask);
    sigprocmask(SIG_SETMASK, &mask, nullptr);
}
