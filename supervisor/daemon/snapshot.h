/* The primary's complete state as one versioned JSON object, which crosses an upgrade. See base/serialize.h.
 */
#pragma once

#include "supervisor/base/json.h"

json_t *snapshot_serialize(void);
/* Whether this program can read `snapshot`. Touches no descriptor. */
[[nodiscard]] int snapshot_validate(const json_t *snapshot, struct error *err);
/* Replaces modules_start. After a failure the state is incomplete, and the loop must not run. */
[[nodiscard]] int snapshot_deserialize(const json_t *snapshot, struct error *err);
