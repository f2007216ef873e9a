/* drover's built-in metrics for the primary and its workers, defined in one table and printed as
 * Prometheus text. */
#pragma once

#include "common/buffer.h"

/* Call only after scrape_data_sample_processes has returned true. */
void builtin_metrics_print(struct buffer *text);
