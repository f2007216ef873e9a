/* Runs a reconciliation pass for each dirty app before the event loop blocks: samples the model's inputs,
 * executes the actions that reconcile returns, and updates dispatch. */
#pragma once

#include "supervisor/core/app.h"

void supervision_start(void);
/* Whether two of the app's workers may run in one slot under `config`. */
bool app_allows_overlap(const struct app *app, const struct app_config *config);
