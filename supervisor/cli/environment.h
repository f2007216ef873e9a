/* Extracts and prints an app's environment from a status report. Values may be secrets, so they are shown
 * only on request. */
#pragma once

#include "supervisor/base/json.h"

#define SHOW_ENV_FLAG { "show-env", .help = "Include the environment, with its values." }

/* Returns a new {NAME: VALUE} object from a report's "definition". */
json_t *environment_from_definition(const json_t *definition);
/* Prints one "NAME: VALUE" line per variable. */
void environment_print(json_t *variables, const char *indent);
