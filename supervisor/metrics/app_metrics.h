/* Metrics that apps define themselves, merged over their workers. */
#pragma once

#include "common/buffer.h"
#include "supervisor/core/worker.h"

/* `json` is the worker's complete current set, in the format of prom-client's getMetricsAsJSON:
 * [{"name", "help", "type", "aggregator", "values": [{"value", "labels", "metricName"}]}].
 * Runtimes call this with the response to request_metrics, and once more at the end of a drain. */
void app_metrics_receive_report(struct worker *worker, const char *json, size_t size);
/* Call when `worker` has exited. Its counts remain in the app's totals, and its gauges are removed. */
void app_metrics_remove_worker(struct worker *worker);
void app_metrics_free(struct app *app);

/* Appends the merged metrics of every app in the list `apps`, as Prometheus text. */
void app_metrics_print(struct app *apps, struct buffer *text);
/* Returns the number of reported series that were dropped for being invalid or over a limit. */
uint64_t app_metrics_get_dropped_count(const struct app *app);

/* The state includes the samples of the app's workers, which must be restored before
 * app_metrics_deserialize. */
json_t *app_metrics_serialize(const struct app *app);
void app_metrics_deserialize(struct app *app, const json_t *state);
