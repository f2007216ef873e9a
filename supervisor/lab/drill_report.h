/* Renders a drill's report as text, HTML or JUnit XML from its JSON, which docs/drills.md describes. */
#pragma once

#include "supervisor/lab/report_format.h"

/* Prints one line for a completed scenario. */
void drill_print_progress(const json_t *scenario);
void drill_print(const json_t *report);
void drill_render_html(const json_t *report, struct buffer *out);
void drill_render_junit(const json_t *report, struct buffer *out);

/* Shared by the renderers. */
int drill_count_failures(const json_t *report);
/* Appends, for example, "11 of 11 scenarios passed. Lost 0 of 25000 requests." */
void drill_describe_result(struct buffer *text, const json_t *report);
/* Appends, for example, "A private copy: 2 node workers, reuseport. GET /, ..." */
void drill_describe_conditions(struct buffer *text, const json_t *report);
/* Appends, for example, "3 reset, 1 timeout"; nothing if no request was lost. */
void drill_describe_loss_causes(struct buffer *text, const json_t *scenario);
/* Appends, for example, "100 other requests during the block of 500ms: p50 1.1ms, p99 6.0ms, max 7.2ms.",
 * between `prefix` and `suffix`; nothing if `scenario` had no block. */
void drill_describe_block(struct buffer *text, const json_t *scenario, const char *prefix,
                          const char *suffix);
/* Formats the limit on lost requests: a number, or "in flight". */
struct formatted_value drill_format_loss_limit(const json_t *scenario);
