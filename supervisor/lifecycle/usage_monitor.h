/* Samples the workers' resource usage for the model's recycling and autoscaling decisions. */
#pragma once

#include "supervisor/core/app.h"

/* Reads /proc only if `is_new_second`. */
void usage_monitor_sample(struct app *app, msec_t now, bool is_new_second);
