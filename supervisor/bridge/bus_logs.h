/* Follows the apps' log files, and publishes each new line as `log:out` or `log:err`. */
#pragma once

#include "supervisor/bridge/bus_events.h"

/* Follows exactly the files of `processes`. A file is read from its end, unless it was created since the
 * previous call. */
void bus_logs_update(const json_t *processes, event_publisher *publish);
void bus_logs_stop(void);
