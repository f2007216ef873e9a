#include "supervisor/lifecycle/app_lifetime.h"

#include "supervisor/core/app_observer.h"
#include "supervisor/dispatch/listener.h"
#include "supervisor/dispatch/relay.h"
#include "supervisor/metrics/app_metrics.h"

void app_free(struct app *app)
{
    relays_close(app);
    while (app->listeners)
        listener_free(app->listeners);
    app_notify_removed(app);
    app_metrics_free(app);
    app_free_record(app);
}
