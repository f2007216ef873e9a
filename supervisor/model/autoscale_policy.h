/* Decides when an app with workers = MIN..MAX gains or loses one worker. */
#pragma once

#include "supervisor/model/app_model.h"

bool autoscale_is_enabled(const struct app_model *model);
/* Whether the next MODEL_EVENT_LOAD_SAMPLED can add a worker, and so needs load.has_capacity. */
bool autoscale_needs_capacity(const struct app_model *model);
