/* Decides when a worker has exceeded max_requests, max_uptime or max_memory. */
#pragma once

#include "supervisor/model/app_model.h"

/* Whether MODEL_EVENT_USAGE_SAMPLED can affect `worker`. Otherwise the sample need not be taken. */
bool recycle_needs_sample(const struct worker_model *worker);
