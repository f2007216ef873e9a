/* The run history of scheduled jobs, persisted in the state directory so that it outlives the primary:
 * {"version": 1, "jobs": {APP: {"schedule", "due", "runs", "skipped", "missed", "last_run"}}}. */
#pragma once

#include "supervisor/base/json.h"

#define JOBS_FILE_NAME "jobs.json"

/* Reads the file. This blocks, so it runs once, before the loop starts. */
void job_history_load(void);
/* Returns a borrowed, mutable record, which is created empty if there is none; nullptr without memory. */
json_t *job_history_get_record(const char *app_name);
void job_history_remove_record(const char *app_name);
/* Has the logger write the file in the next loop iteration: once, however many records change until then. */
void job_history_schedule_save(void);
/* Performs a scheduled save now, for when the loop may not run again. */
void job_history_flush(void);
