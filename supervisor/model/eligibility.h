/* Decides which workers get new connections, for every dispatch mode. MODEL_EVENT_PASS_FINISHED stores the
 * result in each worker's is_eligible and served_slot. */
#pragma once

#include "supervisor/model/app_model.h"

/* Whether each client is tied to a slot, so that connections are neither rerouted nor balanced. */
bool model_has_slot_affinity(const struct app_model *model);
/* Without slot affinity, a worker that is not responsive is eligible only if no worker is responsive. */
bool worker_model_is_responsive(const struct worker_model *worker);
