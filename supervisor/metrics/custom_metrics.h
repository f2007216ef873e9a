/* The metrics and actions that a Node app defines with @pm2/io or tx2. worker/node/custom-metrics.js holds
 * them, and sends its whole report about once a second, so no snapshot stores them. */
#pragma once

#include "common/buffer.h"
#include "supervisor/core/worker.h"

constexpr size_t CUSTOM_METRIC_LIMIT = 256;
constexpr size_t CUSTOM_ACTION_LIMIT = 128;
constexpr size_t CUSTOM_ENTRY_SIZE_LIMIT = 512;

/* Replaces the worker's report with `json`, which is parsed only when it is read:
 * {"metrics": {NAME: {"value", "unit", "type", "historic"}},
 *  "actions": [{"action_name", "action_type", "arity"}]}. */
void custom_metrics_receive_report(struct worker *worker, const char *json, size_t size);
/* Returns a new reference to the report. Both members are empty if `worker` is nullptr or has sent no valid
 * report. Returns nullptr if allocation fails. */
json_t *custom_metrics_parse_report(const struct worker *worker);
/* Appends the numeric metrics of every app in the list `apps`, as Prometheus text. */
void custom_metrics_print(struct app *apps, struct buffer *text);
