/* Finds releases in an app's release history, which is a file of its own. */
#pragma once

#include "supervisor/client/release_history.h"

/* Returns the id of the release that the generation `key` of `app` ran, or 0 if it is unknown. */
json_int_t release_lookup_id(const char *state_directory, const char *app, const char *key);
