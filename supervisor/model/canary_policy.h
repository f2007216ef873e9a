/* Evaluates a new release against the previous one: from its canary until the end of rollback_window. It also
 * sets the canary's share of the traffic. docs/canary.md gives the rules. */
#pragma once

#include "supervisor/model/app_model.h"

/* With fewer requests, a canary that passes is reported as not evaluated. */
constexpr int CANARY_MIN_RESPONSES = 10;
/* The share of all traffic, in the unit of release_evaluation.canary_share. */
constexpr int FULL_SHARE = 1000;
/* How long inconclusive evidence may extend a probation. It lets a request become unanswered. */
constexpr msec_t MAX_PROBATION_EXTENSION_MS = REQUEST_UNANSWERED_MS + 3000;

/* Whether a release is being evaluated, so that the model needs samples of the responses. */
bool evaluation_is_active(const struct app_model *model);
/* The responses of the new release's workers since each became ready. */
struct response_counts evaluation_get_new_responses(const struct app_model *model);
/* The responses of the previous release's workers, over their lifetime. */
struct response_counts evaluation_get_old_responses(const struct app_model *model);

/* Returns the ready canary, or nullptr. */
struct worker_model *canary_find_ready(const struct app_model *model);
/* Whether `worker` is a canary that gets evaluation.canary_share of the connections, not an equal share. */
bool canary_has_own_share(const struct app_model *model, const struct worker_model *worker);
/* Whether the canary has had less than its share of the requests. */
bool canary_needs_traffic(const struct app_model *model);
