/* The callbacks through which lifecycle/ receives the worker_report_* calls of runtimes and health checks. */
#pragma once

#include "supervisor/core/worker.h"

/* Each member handles the worker_report_* function of the same name. None may be nullptr. */
struct worker_observer {
    void (*on_server_pid)(struct worker *worker, pid_t pid);
    void (*on_pong)(struct worker *worker);
    void (*on_stopping)(struct worker *worker);
    void (*on_disconnected)(struct worker *worker, const char *description);
    void (*on_unhealthy)(struct worker *worker, enum stop_reason reason, const char *description);
};

/* Must precede the first report. `observer` is not copied. */
void worker_observer_install(const struct worker_observer *observer);
