/* Runs `drover drill`: selects the scenarios, runs them, and builds the report. */
#pragma once

#include "supervisor/lab/scenario_run.h"

constexpr int MAX_SCENARIO_RUNS = 100;
constexpr int NO_SEED = -1;

struct scenario_list {
    const struct scenario *items[MAX_SCENARIO_RUNS];
    size_t count;
    int seed;
};

/* Empty `names`, or "all", selects every applicable scenario. A name may be repeated. An unknown name
 * returns -EUSAGE. */
[[nodiscard]] int scenario_list_select(struct scenario_list *list, const struct string_list *names,
                                       bool is_live, struct error *err);
/* The same `seed` gives the same order on every machine. */
void scenario_list_shuffle(struct scenario_list *list, int seed);

/* Runs the scenarios against a fully serving target, and prints progress. After a failure, *report
 * contains the completed scenarios. */
[[nodiscard]] int drill_run(const struct drill *drill, const struct scenario_list *list, json_t **report,
                            struct error *err);
