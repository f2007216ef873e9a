/* Gives a child process an app's context: its directory, user and environment. */
#pragma once

#include "supervisor/config/app_definition.h"

/* Switches to the user and groups of `definition`. */
[[nodiscard]] int app_context_set_user(const struct app_definition *definition, struct error *err);
/* Also sets the environment, the umask and the working directory. */
[[nodiscard]] int app_process_enter_context(const struct app_definition *definition, struct error *err);
