/* Pings each worker's event loop, and reports a missing response as a stall and then as a hang. Its timer
 * also drives the other periodic work: every 100 ms while an app has traffic, and at least once a second
 * otherwise. */
#pragma once

#include "supervisor/core/worker.h"

/* Also installs the dispatch_observer. */
void watchdog_start(void);
/* Switches to fast ticks for a while. */
void watchdog_record_activity(struct app *app);
/* Handler for worker_report_pong. */
void watchdog_record_pong(struct worker *worker);
/* After a crash: pings every worker. None gets a handoff before its pong, which follows its responses to the
 * crashed primary's handoffs. */
void watchdog_resynchronize_workers(void);
