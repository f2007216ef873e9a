/* Makes a deployed app run from its release directory. */
#pragma once

#include "supervisor/config/raw_settings.h"

/* Replaces the absolute `cwd` of `app`, and each path in it that the command, the interpreter or
 * PM2_SERVE_PATH names. Other paths, such as those of logs and sockets, must be the same in all releases. */
void release_directory_apply(struct raw_settings *app, struct raw_setting *cwd,
                             const char *release_directory);
