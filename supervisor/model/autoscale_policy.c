#include "supervisor/model/autoscale_policy.h"

#include "supervisor/model/handlers.h"

constexpr double SCALE_UP_UTILIZATION = 0.75;
/* Applies to the utilization that the remaining workers would have, so a scale-down never causes a scale-up.
 */
constexpr double SCALE_DOWN_UTILIZATION = 0.45;
constexpr int SCALE_UP_AFTER_SECONDS = 2;
constexpr int SCALE_DOWN_AFTER_SECONDS = 10;

bool autoscale_is_enabled(const struct app_model *model)
{
    return model->stable.config->workers.min < model->stable.config->workers.max;
}

bool autoscale_needs_capacity(const struct app_model *model)
{
    return model->busy_seconds + 1 >= SCALE_UP_AFTER_SECONDS &&
           model->worker_count < model->stable.config->workers.max;
}

struct action model_on_load_sampled(struct app_model *model, const struct model_event *event, msec_t)
{
    if (!autoscale_is_enabled(model))
        return NO_ACTION;
    int count = model->worker_count;
    double load = event->load.total_utilization;
    /* With rejected code on disk a new worker might not start, and a stopped one could not be restored. */
    bool is_steady = model->is_running && !model_may_respawn_rejected_code(model) && count > 0 &&
                     model_is_converged(model);
    bool is_busy = is_steady && load > SCALE_UP_UTILIZATION * count;
    bool is_idle = is_steady && load < SCALE_DOWN_UTILIZATION * (count - 1);
    bool should_grow = is_busy && autoscale_needs_capacity(model) && event->load.has_capacity;
    model->busy_seconds = is_busy ? model->busy_seconds + 1 : 0;
    model->idle_seconds = is_idle ? model->idle_seconds + 1 : 0;
    bool should_shrink =
        model->idle_seconds >= SCALE_DOWN_AFTER_SECONDS && count > model->stable.config->workers.min;
    if (!should_grow && !should_shrink)
        return NO_ACTION;
    model->busy_seconds = model->idle_seconds = 0;
    return (struct action){ .type = ACTION_SCALE, .worker_count = should_grow ? count + 1 : count - 1 };
}
