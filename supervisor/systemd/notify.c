#include "supervisor/systemd/notify.h"

#include <stdio.h>
#include <string.h>

#include "common/buffer.h"
#include "supervisor/base/systemd_protocol.h"
#include "supervisor/core/app.h"
#include "supervisor/core/primary.h"

constexpr int PINGS_PER_INTERVAL = 3;

static ev_timer extension_timer;

bool service_is_managed(void)
{
    return getenv("NOTIFY_SOCKET") != nullptr;
}

void service_notify_ready(void)
{
    systemd_notify(-1, "READY=1");
}

void service_notify_reloading(void)
{
    systemd_notify(-1, "RELOADING=1\nMONOTONIC_USEC=%lld", (long long)clock_get_usec(CLOCK_MONOTONIC));
}

void service_notify_stopping(void)
{
    systemd_notify(-1, "STOPPING=1");
}

void service_notify_status(void)
{
    static char previous_status[256];
    if (!service_is_managed())
        return;
    AUTO_BUFFER struct buffer summary = {};
    /* Not app_count_serving_workers, which changes with every stall: many times a second under load. */
    FOR_EACH (app, apps_get_first()) {
        int ready_count = 0;
        FOR_EACH (worker, app->model.workers)
            ready_count += worker->phase == PHASE_READY && !worker->is_spare;
        buffer_printf(&summary, "%s%s %s %d/%d", summary.length ? ", " : "", app->name,
                      app_state_get_name(app_get_state(app)), ready_count, app->model.worker_count);
    }
    const char *status = summary.length ? buffer_get_text(&summary) : "no apps";
    if (strncmp(previous_status, status, sizeof previous_status - 1) == 0)
        return;
    snprintf(previous_status, sizeof previous_status, "%s", status);
    systemd_notify(-1, "STATUS=%s", previous_status);
}

static void on_extension_timer(struct ev_loop *, ev_timer *timer, int)
{
    /* A stop is bounded by the apps' own timeouts, which may exceed the unit's. */
    if (primary.is_stopping)
        systemd_notify(-1, "EXTEND_TIMEOUT_USEC=%lld", (long long)(PINGS_PER_INTERVAL * timer->repeat * 1e6));
}

void service_start_timeout_extension(void)
{
    long long interval_us = systemd_get_env_number("WATCHDOG_USEC", "WATCHDOG_PID");
    if (interval_us <= 0)
        return;
    ev_timer_init(&extension_timer, on_extension_timer, 0, (double)interval_us / 1e6 / PINGS_PER_INTERVAL);
    ev_timer_start(EV_DEFAULT, &extension_timer);
}
