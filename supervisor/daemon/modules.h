/* Starts, stops, serializes and deserializes the primary's modules, from one ordered table. */
#pragma once

#include "supervisor/base/json.h"

/* Once per process, before modules_start or modules_deserialize. */
void modules_init(void);
/* `settings` is the "settings" object of a resolved config, or nullptr for the defaults. */
[[nodiscard]] int modules_start(const json_t *settings, struct error *err);
void modules_stop(void);

/* Adds each module's state to `snapshot`. A failure is recorded for serialize_has_failed. */
void modules_serialize(json_t *snapshot);
[[nodiscard]] int modules_deserialize(const json_t *snapshot, struct error *err);
/* For checkpoint_commit. */
void modules_write_records(void);
