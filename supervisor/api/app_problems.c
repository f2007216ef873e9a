#include "supervisor/api/app_problems.h"

#include "supervisor/base/clock.h"

constexpr int MIN_CRASH_LOOP_FAILURES = 2;

static bool has_stalled_worker(const struct app *app)
{
    FOR_EACH (worker, app->model.workers)
        if (worker->phase == PHASE_READY && worker_is_stalled(worker_from_model(worker)))
            return true;
    return false;
}

/* A slot keeps its failure_count until its next failure, so the loop ends at a worker's stable_uptime. */
static bool has_crash_loop(const struct app *app)
{
    const struct app_model *model = &app->model;
    const struct worker_model *worker = model->workers;
    for (int slot = 0; slot < MIN(model_get_slot_count(model), model->slot_capacity); slot++) {
        bool is_stable = false;
        for (; worker && worker->slot == slot; worker = worker->next)
            is_stable |= worker->phase == PHASE_READY && worker->replace_reason == STOP_REASON_NONE &&
                         clock_get_ms() - worker->started_at >= worker->config->stable_uptime;
        if (!is_stable && !model->slots[slot].is_respawn_disabled &&
            model->slots[slot].failure_count >= MIN_CRASH_LOOP_FAILURES)
            return true;
    }
    return false;
}

static bool has_failed_slot(const struct app *app)
{
    const struct app_model *model = &app->model;
    for (int slot = 0; model->is_errored && slot < model->worker_count; slot++)
        if (model->slots[slot].is_respawn_disabled && model->slots[slot].failure_count > 0)
            return true;
    return false;
}

bool listener_is_unserved(const struct listener *listener)
{
    const struct app_model *model = &listener->app->model;
    if (!model_is_active(model) || model->stable.config->schedule || listener->superseded_at ||
        listener->slot >= model->worker_count || !listener_has_fixed_address(listener))
        return false;
    FOR_EACH_GROUP_LISTENER (peer, listener)
        FOR_EACH_WORKER_LISTENER (worker_listener, peer)
            if ((worker_listener->is_listening || peer->endpoint.is_datagram) &&
                !worker_listener->worker->model.is_disconnected)
                return false;
    return true;
}

/* While an app starts or reloads, its state already says that a port may be unserved. */
static bool has_unserved_port(const struct app *app)
{
    FOR_EACH (listener, app->listeners)
        if (listener_is_unserved(listener))
            return app_get_state(app) != APP_STARTING && app_get_state(app) != APP_RELOADING;
    return false;
}

static const struct {
    const char *name;
    bool (*is_present)(const struct app *app);
} problems[] = {
    { "stalled", has_stalled_worker },
    { "crash_loop", has_crash_loop },
    { "failed_slot", has_failed_slot },
    { "unserved_port", has_unserved_port },
};

json_t *app_list_problems(const struct app *app)
{
    AUTO_JSON json_t *names = json_array();
    if (!model_is_active(&app->model) || app->model.stable.config->schedule)
        return json_incref(names);
    for (size_t i = 0; i < countof(problems); i++)
        if (problems[i].is_present(app) && json_array_append_new(names, json_string(problems[i].name)) < 0)
            return nullptr;
    return json_incref(names);
}
