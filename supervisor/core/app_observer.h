/* Notifies modules above lifecycle/ of changes to apps. */
#pragma once

#include "supervisor/core/worker.h"

/* A callback may be nullptr. */
struct app_observer {
    struct app_observer *next;
    /* The app was started or stopped, or its stable generation changed. */
    void (*on_changed)(struct app *app);
    /* All processes of `worker` have exited. It is still in its app's model, and is freed afterwards. */
    void (*on_worker_exited)(const struct worker *worker);
    /* A Node worker called process.send with the value `json`, which has not been validated. */
    void (*on_worker_message)(const struct worker *worker, const char *json, size_t size);
    /* The app has no workers or listeners, and is freed afterwards. */
    void (*on_removed)(struct app *app);
};

/* Observers are called in registration order. `observer` is not copied. */
void app_observer_register(struct app_observer *observer);

void app_notify_changed(struct app *app);
void app_notify_worker_exited(const struct worker *worker);
void app_notify_worker_message(const struct worker *worker, const char *json, size_t size);
void app_notify_removed(struct app *app);
