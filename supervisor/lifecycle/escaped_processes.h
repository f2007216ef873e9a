/* Kills descendants that outlive their worker. SIGKILL to the process group ends most. A process that left
 * the group is reparented to the primary when its parent exits, and is recognized by a mark that it
 * inherited. */
#pragma once

#include "supervisor/base/spawn.h"
#include "supervisor/core/worker.h"

/* Adds the step that marks the worker's process. Without kill_orphans it sets no mark. */
void escaped_processes_set_mark(const struct worker *worker, struct spawn_options *spawn);
/* Call when a process has exited, since its children may have been reparented to the primary. With many
 * workers the scan is delayed, so that one serves many exits. */
void escaped_processes_schedule_scan(void);
/* Call just before `worker` is freed. Schedules a scan, and keeps the worker's name for its log lines. */
void escaped_processes_record_exit(const struct worker *worker);
/* If a scan is scheduled, kills and logs the marked children whose worker is gone. */
void escaped_processes_scan(void);
/* Whether the last scan killed any process, which may not have exited yet. */
bool escaped_processes_remain(void);
/* Returns a running descendant of `worker` whose parent has exited, or 0. */
pid_t escaped_processes_find_orphan(const struct worker *worker);
