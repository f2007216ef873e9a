/* A process that reverts a drill's changes however the drill ends: normally, by Ctrl-C or by SIGKILL. Each
 * change is registered before it is made, and reverted when the drill's end of the socket pair closes. */
#pragma once

#include "supervisor/base/instance_paths.h"
#include "supervisor/lab/process_set.h"

/* Call before any thread starts. Afterwards, a fatal signal waits for the cleanup to finish. */
[[nodiscard]] int cleanup_process_start(struct error *err);
/* Returns a private temporary directory, which the cleanup process removes. */
const char *cleanup_get_temp_directory(void);

void cleanup_register_termination(const struct process_set *set);
/* The processes also receive SIGCONT after `timeout`, in case the drill itself is suspended. */
void cleanup_register_resume(const struct process_set *set, msec_t timeout);
/* Registers scaling the live `app` back to `count`. A `count` of 0 cancels the registration. */
void cleanup_register_scale(const struct instance_paths *paths, const char *app, int count);

/* Runs the cleanup and waits for it to finish. */
void cleanup_process_finish(void);
