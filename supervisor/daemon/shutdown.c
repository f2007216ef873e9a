#include "supervisor/daemon/shutdown.h"

#include "supervisor/base/log.h"
#include "supervisor/core/primary.h"
#include "supervisor/dispatch/relay.h"
#include "supervisor/lifecycle/app_commands.h"
#include "supervisor/lifecycle/deploy_hooks.h"
#include "supervisor/lifecycle/escaped_processes.h"
#include "supervisor/lifecycle/supervision.h"
#include "supervisor/lifecycle/worker_process.h"
#include "supervisor/recorder/spool.h"
#include "supervisor/systemd/notify.h"

/* A relay may still buffer the end of a response after its worker has exited. */
constexpr msec_t RELAY_GRACE_MS = 1000;

static int exit_status;
static bool is_app_stop_requested;
static ev_timer shutdown_timer;

static void stop_apps(void)
{
    struct operation *operation = operation_new(nullptr, nullptr);
    FOR_EACH (app, operation ? apps_get_first() : nullptr)
        app_stop(app, operation);
    is_app_stop_requested = operation != nullptr;
    if (operation)
        operation_submit(operation);
}

static void on_shutdown_timer(struct ev_loop *loop, ev_timer *timer, int)
{
    if (!is_app_stop_requested)
        stop_apps();
    else
        FOR_EACH (app, apps_get_first())
            if (!app->model.workers)
                relays_close(app);
    timer->repeat = msec_to_seconds(RELAY_GRACE_MS);
    ev_timer_again(loop, timer);
    shutdown_check_finished();
}

static void kill_workers(void)
{
    FOR_EACH (app, apps_get_first()) {
        relays_close(app);
        app_kill_workers(app);
    }
}

void shutdown_begin(int status)
{
    if (primary.is_stopping) {
        log_printf(LOG_NOTICE, "stopping immediately");
        stop_apps();
        kill_workers();
        return;
    }
    primary.is_stopping = true;
    exit_status = status;
    checkpoint_mark_changed(&checkpoint_root);
    service_notify_stopping();
    msec_t delay = status == 0 ? primary.settings.config.shutdown_delay : 0;
    if (delay > 0)
        log_printf(LOG_NOTICE, "no longer ready; serving for another %g s (shutdown_delay)",
                   msec_to_seconds(delay));
    ev_timer_init(&shutdown_timer, on_shutdown_timer, msec_to_seconds(delay), 0);
    ev_timer_start(EV_DEFAULT, &shutdown_timer);
}

static bool has_app_ended(const struct app *app)
{
    const struct app_config *config = app->model.stable.config;
    enum app_state state = app_get_state(app);
    return (state == APP_ERRORED || (state == APP_STOPPED && app->model.is_running)) &&
           !config->cron_restart && config->watch.count == 0;
}

void shutdown_check_finished(void)
{
    bool are_all_exited = !escaped_processes_remain() && !deploy_hooks_are_pending(),
         are_all_ended = primary.is_foreground && apps_get_first(), is_any_errored = false;
    FOR_EACH (app, apps_get_first()) {
        are_all_exited &= !app->model.workers && !app->waiters && !relays_are_open(app);
        are_all_ended &= has_app_ended(app);
        is_any_errored |= app->model.is_errored;
    }
    if (is_app_stop_requested && are_all_exited && spool_finish())
        ev_break(EV_DEFAULT, EVBREAK_ALL);
    else if (are_all_ended && !primary.is_stopping && operations_count_pending() == 0)
        shutdown_begin(is_any_errored);
}

int shutdown_get_exit_status(void)
{
    return exit_status;
}

json_t *shutdown_serialize(void)
{
    return primary.is_stopping ? json_pack("{si}", "stop_status", exit_status) : json_object();
}

int shutdown_deserialize(const json_t *state, struct error *)
{
    if (json_object_get(state, "stop_status"))
        shutdown_begin((int)json_get_integer(state, "stop_status"));
    return 0;
}
