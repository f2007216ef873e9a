/* Runs `drover compare`: selects topologies, measures them in interleaved rounds, and renders the report. */
#pragma once

#include "supervisor/lab/topology.h"

constexpr int MAX_WORKER_COUNTS = 12;
constexpr int MAX_COMPARED_WORKERS = 256;

struct comparison {
    struct benchmark_options options;
    int round_count;
    bool is_worker_count_selected[MAX_COMPARED_WORKERS +
                                  1]; /* indexed by worker count; at most MAX_WORKER_COUNTS are true */

    struct topology *topologies;
    size_t topology_count;
    json_t *notes;
};

/* Selects the topologies that the single app of `resolved_config` supports. Starts no process. */
[[nodiscard]] int comparison_select_topologies(struct comparison *comparison, const json_t *resolved_config,
                                               struct error *err);
/* Measures every topology and prints progress. Requires cleanup_process_start. */
[[nodiscard]] int comparison_run(struct comparison *comparison, json_t **report, struct error *err);
void comparison_deinit(struct comparison *comparison);

void compare_print(const json_t *report);
void compare_render_html(const json_t *report, struct buffer *out);
/* Appends the measurement conditions: rounds, duration, runtime and load. */
void compare_describe_conditions(struct buffer *text, const json_t *report);
/* Returns whether the comparison ran with --block-path. */
bool compare_has_block_measurements(const json_t *report);
/* Returns the {"median", "min", "max"} of `measurement` in a topology's report. */
const json_t *compare_get_statistics(const json_t *topology, enum measurement measurement);
