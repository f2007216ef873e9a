/* Samples the responses and checks that the model needs for its verdict on a new release, and reports it. */
#pragma once

#include "supervisor/core/worker.h"

/* Updates every worker's response counts in the model, if a release is being evaluated. */
void canary_sample_responses(struct app *app);
void canary_sample_worker(struct worker *worker);
/* Samples and evaluates the app's new release, if it has one. This may roll the release back. */
void canary_check(struct app *app);
/* Call it after each reconciliation pass. Starts and stops the observation of plain workers, and the frequent
 * checks of a canary. */
void canary_update_monitoring(struct app *app);
/* Reports what was seen of the passed `canary` to the waiting operations. */
void canary_report_passed(const struct worker *canary);
