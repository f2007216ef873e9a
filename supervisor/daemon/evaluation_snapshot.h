/* The snapshot of an app's release evaluation (model/canary_policy.h). Both functions are for FIELD_CUSTOM of
 * struct app, after its generations. */
#pragma once

#include "supervisor/base/serialize.h"

json_t *evaluation_serialize(const void *object);
[[nodiscard]] int evaluation_deserialize(void *object, const json_t *json, struct error *err);
