/* The read-only network endpoints: `admin` (HTTP) and `agent` (HAProxy's agent check). */
#pragma once

#include <jansson.h>

#include "supervisor/config/config.h"

/* Opens, rebinds or closes the endpoints to match `config`. On failure, restores the previous addresses. */
int endpoints_configure(const struct primary_config *config, struct error *err);
void endpoints_stop(void);

json_t *endpoints_serialize(void);
[[nodiscard]] int endpoints_deserialize(const json_t *state, struct error *err);
