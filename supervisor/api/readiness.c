#include "supervisor/api/readiness.h"

#include <string.h>

#include "supervisor/core/primary.h"
#include "supervisor/health/health.h"

struct readiness readiness_get_counts(const struct app *app)
{
    enum app_state state = app_get_state(app);
    bool is_inactive = state == APP_STOPPING || state == APP_STOPPED || app->model.stable.config->schedule;
    struct readiness readiness = { .desired_count = is_inactive ? 0 : app->model.worker_count };
    /* Eligibility is not used, because a worker loses it briefly during every slow request. */
    FOR_EACH (model, app->model.workers)
        readiness.healthy_count += strcmp(worker_get_state_name(worker_from_model(model)), "serving") == 0 &&
                                   !health_get_failure(worker_from_model(model));
    return readiness;
}

int readiness_get_percent(const char *app_name, struct buffer *explanation)
{
    if (primary.is_stopping) {
        buffer_puts(explanation, "stopping\n");
        return 0;
    }
    int min_percent = 100;
    bool has_app = false;
    FOR_EACH (app, apps_get_first()) {
        struct readiness readiness =
            app_name && strcmp(app_name, app->name) != 0 ? (struct readiness){} : readiness_get_counts(app);
        if (readiness.desired_count == 0)
            continue;
        has_app = true;
        min_percent = MIN(min_percent, (100 * readiness.healthy_count + readiness.desired_count - 1) /
                                           readiness.desired_count);
        buffer_printf(explanation, "%s: %d of %d workers healthy\n", app->name, readiness.healthy_count,
                      readiness.desired_count);
    }
    if (!has_app)
        buffer_puts(explanation, app_name ? "no such app is running\n" : "no app is running\n");
    return has_app ? min_percent : 0;
}
