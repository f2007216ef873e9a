#include "supervisor/model/dependency_policy.h"

#include "supervisor/model/handlers.h"

constexpr msec_t FIRST_PRE_DEPLOY_BACKOFF_MS = 1000;
constexpr int MAX_PRE_DEPLOY_BACKOFF_DOUBLINGS = 4;

/* How long a program that is ready only by min_uptime may still turn out to be a server. */
constexpr msec_t LATE_LISTEN_TIMEOUT_MS = 5000;

static bool has_readiness_signal(const struct app_model *model)
{
    const struct app_config *config = model->stable.config;
    return config->schedule || config->wait_ready || app_config_has_health_check(config) ||
           model->slots[0].has_listened;
}

static bool may_still_listen(const struct app_model *model, msec_t now)
{
    return model->workers && !has_readiness_signal(model) &&
           now - model->start.first_spawn_at <
               MIN(LATE_LISTEN_TIMEOUT_MS, model->stable.config->stable_uptime);
}

/* A program that is not respawned after a success, and gives no sign of readiness, is a one-shot task. */
static bool is_task(const struct app_model *model)
{
    const struct app_config *config = model->stable.config;
    bool ends_on_success = !config->autorestart;
    for (size_t i = 0; i < config->stop_exit_codes.count; i++)
        ends_on_success |= config->stop_exit_codes.items[i] == 0;
    return ends_on_success && !has_readiness_signal(model);
}

enum dependency_status model_get_dependency_status(const struct app_model *model, msec_t now)
{
    if (!model_is_active(model) && model->is_errored)
        return DEPENDENCY_ERRORED;
    if (!model->is_running || model->is_stop_pending)
        return DEPENDENCY_STOPPED;
    if (!model_is_active(model) ||
        (model_is_converged(model) && !is_task(model) && !may_still_listen(model, now)))
        return DEPENDENCY_SATISFIED;
    return model->start.has_failed ? DEPENDENCY_FAILING : DEPENDENCY_PENDING;
}

bool model_is_pre_deploy_due(const struct app_model *model, msec_t now)
{
    return model->start.stage == START_AWAITS_PRE_DEPLOY && now >= model->start.pre_deploy_due_at;
}

bool model_is_post_deploy_due(const struct app_model *model)
{
    return model->start.is_post_deploy_pending && model->stable.config->post_deploy && model->is_running &&
           !model->is_stop_pending && !model->is_errored && model_is_converged(model);
}

bool model_must_defer_update(const struct app_model *model, const struct app_config *config)
{
    return model_is_active(model) && model->start.stage == START_RELEASED &&
           (config->pre_deploy || config->depends_on.count > 0);
}

bool model_has_essential_failure(const struct app_model *model)
{
    return model->stable.config->essential && model_get_state(model) == APP_ERRORED;
}

bool model_is_start_progressing(const struct app_model *peer, msec_t last_ready_at, msec_t now)
{
    return model_is_active(peer) && (!peer->was_ready || may_still_listen(peer, now)) &&
           !peer->stable.config->schedule && peer->worker_count > 0 &&
           peer->start.stage != START_AWAITS_DEPENDENCIES && !peer->start.has_failed &&
           peer->start.failed_attempt_started_at <= last_ready_at;
}

void model_begin_start(struct app_model *model, const struct model_event *event, bool is_restart)
{
    const struct app_config *config = event->generation.config;
    bool is_first_start = !is_restart || model->start.stage != START_RELEASED;
    model->is_stop_pending = false;
    model->start =
        (struct start_model){ .skips_pre_deploy = event->skips_pre_deploy,
                              .is_post_deploy_pending = config->post_deploy && !event->is_rollback };
    if (is_first_start && config->depends_on.count > 0)
        model->start.stage = START_AWAITS_DEPENDENCIES;
    else if (is_first_start && config->pre_deploy && !event->skips_pre_deploy)
        model->start.stage = START_AWAITS_PRE_DEPLOY;
}

static struct action fail_start(struct app_model *model, bool should_retry, msec_t now)
{
    model->start.has_failed = true;
    if (should_retry)
        return (struct action){ .type = ACTION_FAIL_START };
    model->is_errored = true;
    model_stop(model, now);
    return (struct action){ .type = ACTION_ABORT_START };
}

struct action model_on_dependencies_sampled(struct app_model *model, const struct model_event *event,
                                            msec_t now)
{
    if (model->start.stage != START_AWAITS_DEPENDENCIES || event->dependency_status == DEPENDENCY_PENDING)
        return NO_ACTION;
    if (event->dependency_status != DEPENDENCY_SATISFIED) {
        /* With retries_start the app keeps waiting, and the failure is reported once. */
        bool should_retry = model->retries_start && event->dependency_status != DEPENDENCY_ERRORED;
        return should_retry && model->start.has_failed ? NO_ACTION : fail_start(model, should_retry, now);
    }
    model->start.has_failed = false;
    model->start.stage = model->stable.config->pre_deploy && !model->start.skips_pre_deploy
                             ? START_AWAITS_PRE_DEPLOY
                             : START_RELEASED;
    return RECONCILE_ACTION;
}

struct action model_on_post_deploy_started(struct app_model *model, const struct model_event *, msec_t)
{
    model->start.is_post_deploy_pending = false;
    return NO_ACTION;
}

struct action model_on_peers_sampled(struct app_model *model, const struct model_event *event, msec_t)
{
    model->start.peers_ready_at = event->peers_ready_at;
    return NO_ACTION;
}

struct action model_on_pre_deploy_finished(struct app_model *model, const struct model_event *event,
                                           msec_t now)
{
    struct start_model *start = &model->start;
    if (start->stage != START_AWAITS_PRE_DEPLOY || event->generation.number != model->stable.number)
        return RECONCILE_ACTION;
    if (event->exit_status == 0) {
        start->stage = START_RELEASED;
        start->has_failed = false;
        return RECONCILE_ACTION;
    }
    int doublings = MIN(start->pre_deploy_failure_count, MAX_PRE_DEPLOY_BACKOFF_DOUBLINGS);
    int max_restarts = model->stable.config->max_restarts;
    start->pre_deploy_due_at = now + MIN(FIRST_PRE_DEPLOY_BACKOFF_MS << doublings, MAX_BACKOFF_MS);
    start->pre_deploy_failure_count++;
    return fail_start(
        model, model->retries_start && (max_restarts == 0 || start->pre_deploy_failure_count <= max_restarts),
        now);
}
