/* The handlers of the routes in api.c. */
#pragma once

#include "supervisor/dashboard/api_request.h"

/* api_reports.c */
api_handler api_get_status, api_get_apps, api_get_app, api_get_logs, api_get_releases, api_get_events;
/* Returns -ESRCH if the status `report` is of no running primary. */
[[nodiscard]] int api_require_primary(const json_t *report, struct error *err);

/* api_history.c */
api_handler api_get_series, api_get_crashes, api_get_stalls, api_get_job_runs;

/* api_operations.c */
api_handler api_reload_app, api_restart_app, api_stop_app, api_start_app, api_scale_app, api_roll_back_app,
    api_get_operations, api_get_operation;

/* Returns a new array of the last `limit` of `events` that match the parameter `kinds`, newest first. */
json_t *api_select_events(const struct api_request *request, const json_t *events, size_t limit);
