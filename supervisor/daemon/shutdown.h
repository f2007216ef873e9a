/* Stops all apps, and ends the event loop once their processes have exited. */
#pragma once

#include "supervisor/base/json.h"

/* These implement primary_stop and primary_check_finished. */
void shutdown_begin(int status);
void shutdown_check_finished(void);

int shutdown_get_exit_status(void);

/* A stop continues after a crash. These merge no key into a snapshot unless one is in progress. */
json_t *shutdown_serialize(void);
[[nodiscard]] int shutdown_deserialize(const json_t *state, struct error *err);
