#include "supervisor/dispatch/balance.h"

#include "supervisor/core/runtime_ops.h"
#include "supervisor/dispatch/block_channel.h"
#include "supervisor/dispatch/dispatch_observer.h"
#include "supervisor/dispatch/handoff.h"
#include "supervisor/dispatch/migration.h"
#include "supervisor/model/canary_policy.h"
#include "supervisor/model/eligibility.h"

/* A worker may exceed the mean by this percentage, plus one connection, before any is migrated. */
constexpr uint64_t TOLERANCE_PERCENT = 10;
/* A plain worker's clients reconnect, and steering then gives the canary only its share of them. */
constexpr unsigned RECONNECTION_COUNT = 16;
/* One request moves this fraction of the canary's share, since its effect is seen only after a delay. */
constexpr uint64_t SHEDDING_STEP_COUNT = 4;

static bool can_migrate(const struct worker_model *model)
{
    const struct worker *worker = worker_from_model(model);
    return model->phase == PHASE_READY && !model->is_disconnected && !model->is_unresponsive &&
           worker->runtime->supports_migration && worker->listeners;
}

static void request_migration(struct worker *worker, uint64_t count)
{
    unsigned quota =
        count > 0 && worker->definition->config.migrate_connections ? migration_get_quota(worker) : 0;
    count = MIN(count, quota);
    if (count > 0 || worker->handoffs.is_migrating)
        worker->runtime->migrate_connections(worker, (unsigned)count);
    worker->handoffs.is_migrating = count > 0;
    worker_enqueue_record(worker);
}

static struct worker *find_canary_with_share(const struct app *app)
{
    const struct worker_model *canary = canary_find_ready(&app->model);
    return canary && canary_has_own_share(&app->model, canary) ? worker_from_model(canary) : nullptr;
}

static unsigned count_connections_to_shed(struct worker *worker, bool is_canary_full)
{
    if (!worker->runtime->supports_migration)
        return RECONNECTION_COUNT;
    uint64_t count = handoff_get_load(worker) * (uint64_t)worker->app->model.evaluation.canary_share /
                     (FULL_SHARE * SHEDDING_STEP_COUNT);
    unsigned quota = is_canary_full ? 0 : migration_get_quota(worker);
    return (unsigned)MIN(MAX(count, 1), quota);
}

void balance_update_canary_traffic(struct app *app)
{
    const struct worker *canary = find_canary_with_share(app);
    bool needs_traffic = canary && canary->model.is_eligible && canary_needs_traffic(&app->model);
    uint64_t total_load = 0;
    FOR_EACH (model, app->model.workers)
        total_load += handoff_get_load(worker_from_model(model));
    bool is_canary_full =
        canary && handoff_get_load(canary) >
                      howmany(total_load * (uint64_t)app->model.evaluation.canary_share, FULL_SHARE);
    FOR_EACH (model, app->model.workers) {
        struct worker *worker = worker_from_model(model);
        if (worker == canary || model->phase != PHASE_READY || model->is_disconnected)
            continue;
        unsigned count =
            needs_traffic && model->is_eligible ? count_connections_to_shed(worker, is_canary_full) : 0;
        if (count > 0 || worker->handoffs.is_shedding || worker->handoffs.is_migrating)
            worker->runtime->shed_active_connections(worker, count);
        worker->handoffs.is_shedding = count > 0;
        worker->handoffs.is_migrating = count > 0 && worker->runtime->supports_migration;
        worker_enqueue_record(worker);
    }
}

void balance_connections(struct app *app)
{
    if (find_canary_with_share(app))
        return;
    uint64_t total_load = 0, eligible_count = 0, min_load = UINT64_MAX;
    FOR_EACH (model, app->model.workers) {
        if (!can_migrate(model))
            continue;
        uint64_t load = handoff_get_load(worker_from_model(model));
        total_load += load;
        eligible_count += model->is_eligible;
        min_load = model->is_eligible ? MIN(min_load, load) : min_load;
    }
    if (eligible_count == 0 || !app->model.is_running)
        return;

    uint64_t mean_load = howmany(total_load, eligible_count), tolerance = mean_load * TOLERANCE_PERCENT / 100;
    bool is_any_underloaded = min_load + 2 * tolerance + 2 < mean_load;
    FOR_EACH (model, app->model.workers) {
        if (!can_migrate(model))
            continue;
        struct worker *worker = worker_from_model(model);
        uint64_t load = handoff_get_load(worker);
        if (!model->is_eligible)
            request_migration(worker, model->is_spare ? load : 0);
        else if (!model_has_slot_affinity(&app->model))
            request_migration(
                worker, load > mean_load + (is_any_underloaded ? 0 : tolerance + 1) ? load - mean_load : 0);
    }
}

/* The IPC channel is ordered, so a pong arrives after every connection that was returned before it. */
bool balance_cancel_migration(struct app *app)
{
    bool is_unconfirmed = false;
    FOR_EACH (model, app->model.workers) {
        struct worker *worker = worker_from_model(model);
        struct handoff_state *handoffs = &worker->handoffs;
        if (worker_model_is_stopping(model) || model->is_disconnected)
            continue;
        handoffs->is_cancelling_migration &= worker->liveness.ping_sent_at != 0;
        if (handoffs->is_migrating && !worker->liveness.ping_sent_at) {
            request_migration(worker, 0);
            dispatch_observer->on_ping_needed(worker);
            handoffs->is_cancelling_migration = true;
        }
        is_unconfirmed |=
            handoffs->is_migrating || handoffs->is_cancelling_migration || block_channel_is_migrating(worker);
    }
    return is_unconfirmed;
}
