#include "supervisor/core/app_observer.h"

static struct app_observer *observers;

void app_observer_register(struct app_observer *observer)
{
    LIST_ADD_LAST(observers, observer);
}

void app_notify_changed(struct app *app)
{
    FOR_EACH (observer, observers)
        if (observer->on_changed)
            observer->on_changed(app);
}

void app_notify_worker_exited(const struct worker *worker)
{
    FOR_EACH (observer, observers)
        if (observer->on_worker_exited)
            observer->on_worker_exited(worker);
}

void app_notify_worker_message(const struct worker *worker, const char *json, size_t size)
{
    FOR_EACH (observer, observers)
        if (observer->on_worker_message)
            observer->on_worker_message(worker, json, size);
}

void app_notify_removed(struct app *app)
{
    FOR_EACH (observer, observers)
        if (observer->on_removed)
            observer->on_removed(app);
}
