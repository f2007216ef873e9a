/* Evaluates a scenario run against its limits. docs/drills.md lists the keys of the result. */
#pragma once

#include "supervisor/lab/scenario_run.h"

/* Returns the scenario's result, or nullptr if allocation fails. Removes from `trace` the requests that a
 * closed port refused. `events` may be nullptr. */
json_t *verdict_evaluate(struct scenario_run *run, struct trace *trace, json_t *events);

/* The inputs of advice_generate. */
struct scenario_findings {
    struct load_summary all, baseline;
    int64_t lost_before_fault;
    int64_t allowed_loss_count; /* lost requests that the target worker had accepted */
    int64_t recovery_us;        /* -1 if the app did not recover */
    bool exceeds_loss_limit, exceeds_recovery_limit;
};

/* Appends to `advice` the changes that would make the scenario pass. */
void advice_generate(const struct scenario_run *run, const struct scenario_findings *findings,
                     json_t *advice);
