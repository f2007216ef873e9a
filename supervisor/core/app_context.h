/* Runs processes in an app's context: its directory, user and environment. */
#pragma once

#include "supervisor/base/child_process.h"
#include "supervisor/config/app_process.h"
#include "supervisor/core/worker.h"

/* A shell command that a setting names, such as stop_command. */
struct hook_command {
    const char *text;
    const struct app_definition *definition;
    const struct worker *worker; /* optional: sets DROVER_PID, DROVER_SLOT and DROVER_WORKER */
    int output_fd;               /* stdout and stderr; -1 is /dev/null */
    msec_t timeout;
};

/* Starts `command` under /bin/sh, as child_process_start does. */
[[nodiscard]] int hook_command_start(struct child_process *child, const struct hook_command *command,
                                     struct error *err);
