#include "supervisor/lifecycle/dependencies.h"

#include "supervisor/base/json.h"
#include "supervisor/base/log.h"
#include "supervisor/core/app_observer.h"
#include "supervisor/core/daemon_ops.h"
#include "supervisor/core/events.h"
#include "supervisor/core/primary.h"
#include "supervisor/lifecycle/waiters.h"
#include "supervisor/model/dependency_policy.h"

/* A pending dependency can become satisfied by the passage of time, which causes no event. */
constexpr msec_t SAMPLE_INTERVAL_MS = 250;

static void on_sample_timer(struct ev_loop *, ev_timer *, int)
{
    if (apps_get_first())
        app_mark_dirty(apps_get_first());
}

static void schedule_next_sample(void)
{
    static ev_timer timer;
    if (ev_is_active(&timer) || ev_is_pending(&timer))
        return;
    ev_timer_init(&timer, on_sample_timer, msec_to_seconds(SAMPLE_INTERVAL_MS), 0);
    ev_timer_start(EV_DEFAULT, &timer);
}

static bool search_dependencies(struct app *app, const char *name, int64_t search_serial)
{
    if (!app || app->supervision.dependency_search_serial == search_serial)
        return false;
    app->supervision.dependency_search_serial = search_serial;
    const struct string_list *names = &app->model.stable.config->depends_on;
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->items[i], name) == 0 ||
            search_dependencies(app_find(names->items[i]), name, search_serial))
            return true;
    return false;
}

/* A file has no cycle, but apps from separate commands can form one, which must not cause a deadlock. */
static bool depends_transitively(struct app *app, const char *name)
{
    static int64_t last_search_serial;
    return search_dependencies(app, name, ++last_search_serial);
}

enum dependency_status dependencies_get_status(const struct app_config *config, struct buffer *description)
{
    static const char *const causes[] = { [DEPENDENCY_PENDING] = "is not ready",
                                          [DEPENDENCY_STOPPED] = "is not running",
                                          [DEPENDENCY_FAILING] = "keeps failing",
                                          [DEPENDENCY_ERRORED] = "has failed" };
    enum dependency_status worst_status = DEPENDENCY_SATISFIED;
    const char *worst_name = nullptr;
    for (size_t i = 0; i < config->depends_on.count; i++) {
        const char *name = config->depends_on.items[i];
        struct app *dependency = app_find(name);
        enum dependency_status status =
            dependency ? model_get_dependency_status(&dependency->model, clock_get_ms()) : DEPENDENCY_STOPPED;
        if (status == DEPENDENCY_PENDING && depends_transitively(dependency, config->name)) {
            buffer_printf(description, "depends_on has a cycle through %s", name);
            return DEPENDENCY_ERRORED;
        }
        if (status > worst_status) {
            worst_status = status;
            worst_name = name;
        }
    }
    if (worst_status == DEPENDENCY_PENDING)
        schedule_next_sample();
    if (worst_name)
        buffer_printf(description, "it depends on %s, which %s", worst_name, causes[worst_status]);
    return worst_status;
}

bool dependencies_has_dependents(const struct app *app)
{
    FOR_EACH (other, apps_get_first())
        if (other->model.workers && depends_transitively(other, app->name))
            return true;
    return false;
}

/* The search is transitive, because a task that has completed may lie between two servers. */
static bool has_stopping_dependents(struct app *app)
{
    FOR_EACH (other, apps_get_first())
        if (app_get_state(other) == APP_STOPPING && depends_transitively(other, app->name) &&
            !depends_transitively(app, other->name))
            return true;
    return false;
}

static bool are_peers(const struct app *app, const struct app *other)
{
    return app != other && json_equal(json_object_get(app->config_source, "file"),
                                      json_object_get(other->config_source, "file"));
}

void dependencies_sample_peers(struct app *app)
{
    if (app->model.was_ready)
        return;
    msec_t last_ready_at = 0;
    bool is_any_starting = false;
    FOR_EACH (peer, apps_get_first())
        if (are_peers(app, peer))
            last_ready_at = MAX(last_ready_at, peer->model.start.ready_at);
    FOR_EACH (peer, apps_get_first())
        is_any_starting |=
            are_peers(app, peer) && model_is_start_progressing(&peer->model, last_ready_at, clock_get_ms());
    app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_PEERS_SAMPLED,
                                                .peers_ready_at = is_any_starting ? NEVER : last_ready_at });
}

void dependencies_report_failed_start(struct app *app, const struct action *action, const char *description)
{
    if (action->type != ACTION_FAIL_START && action->type != ACTION_ABORT_START)
        return;
    AUTO_BUFFER struct buffer text = {};
    buffer_printf(&text, "%s: %s", action->type == ACTION_FAIL_START ? "not started yet" : "not started",
                  description);
    event_emit(action->type == ACTION_FAIL_START ? EVENT_START : EVENT_ERRORED, app, NO_SLOT, "%s",
               buffer_get_text(&text));
    waiters_fail(app, WAIT_FOR_RUNNING, nullptr, buffer_get_text(&text));
    if (action->type == ACTION_ABORT_START)
        app_notify_changed(app);
}

static void sample_dependencies(struct app *app)
{
    AUTO_BUFFER struct buffer description = {};
    struct model_event event = { .type = MODEL_EVENT_DEPENDENCIES_SAMPLED,
                                 .dependency_status =
                                     dependencies_get_status(app->model.stable.config, &description) };
    struct action action = app_apply_event(app, &event);
    dependencies_report_failed_start(app, &action, buffer_get_text(&description));
}

void dependencies_update(void)
{
    FOR_EACH (app, apps_get_first()) {
        if (app->model.start.stage == START_AWAITS_DEPENDENCIES)
            sample_dependencies(app);
        if (app->model.is_stop_pending && !has_stopping_dependents(app)) {
            app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_STOP });
            app_notify_changed(app);
        }
        if (!primary.is_stopping && model_has_essential_failure(&app->model)) {
            log_printf(LOG_ERR, "%s is essential and has given up; stopping all apps", app->name);
            primary_stop(EXIT_FAILURE);
        }
    }
}
