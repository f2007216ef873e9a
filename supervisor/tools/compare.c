/* `drover compare`: parses the flags, runs the comparison and writes the reports. */
#include "supervisor/lab/compare.h"
#include "supervisor/base/resource_limits.h"
#include "supervisor/base/terminal.h"
#include "supervisor/config/settings.h"
#include "supervisor/lab/cleanup_process.h"
#include "supervisor/lab/haproxy.h"
#include "supervisor/lab/isolated_instance.h"
#include "supervisor/lab/options.h"
#include "supervisor/tools/tools.h"

constexpr int DEFAULT_ROUND_COUNT = 3;
constexpr msec_t DEFAULT_DURATION_MS = 2000;
constexpr msec_t MAX_DURATION_MS = 60000;

/* Selects 1, 2, 4 and so on, up to the number of cores. `counts` is indexed by worker count. */
static void set_default_worker_counts(bool *counts)
{
    struct resource_limits resources;
    resource_limits_read("", &resources);
    int max_workers = MIN(MAX(resources.cpu_count, 2), MAX_COMPARED_WORKERS);
    for (int workers = 1; workers < max_workers; workers *= 2)
        counts[workers] = true;
    counts[max_workers] = true;
}

static int parse_worker_counts(const struct invocation *invocation, bool *counts, struct error *err)
{
    AUTO_STRING_LIST struct string_list values = {};
    lab_parse_list_flag(invocation, "workers", &values);
    if (!invocation_get_flag(invocation, "workers"))
        set_default_worker_counts(counts);
    else if (values.count == 0 || values.count > MAX_WORKER_COUNTS)
        return error_set(err, EUSAGE, "--workers takes from 1 to %d numbers, such as 1,2,4",
                         MAX_WORKER_COUNTS);
    for (size_t i = 0; i < values.count; i++) {
        struct worker_range range;
        if (parse_workers(values.items[i], &range, err) < 0 || range.min != range.max ||
            range.max > MAX_COMPARED_WORKERS)
            return error_set(err, EUSAGE, "--workers: \"%.80s\" is not a number from 1 to %d",
                             values.items[i], MAX_COMPARED_WORKERS);
        counts[range.max] = true;
    }
    return 0;
}

static int parse_comparison_flags(const struct invocation *invocation, struct comparison *comparison,
                                  struct error *err)
{
    if (parse_worker_counts(invocation, comparison->is_worker_count_selected, err) < 0 ||
        lab_parse_number_flag(invocation, "rounds", 2, MAX_ROUNDS, &comparison->round_count, err) < 0 ||
        lab_parse_path_flag(invocation, "block-path", &comparison->options.block_path, err) < 0 ||
        lab_parse_duration_flag(invocation, "duration", &comparison->options.duration, err) < 0)
        return -err->code;
    if (comparison->options.duration > MAX_DURATION_MS)
        return error_set(err, EUSAGE, "--duration is at most 1m; for more samples, add --rounds");
    return 0;
}

int tool_run_compare(const struct invocation *invocation, struct error *err)
{
    AUTO_LAB_OPTIONS struct lab_options options = {};
    __attribute__((cleanup(comparison_deinit))) struct comparison comparison = {
        .options.duration = DEFAULT_DURATION_MS,
        .round_count = DEFAULT_ROUND_COUNT,
    };
    if (lab_options_read(invocation, &options, err) < 0 ||
        parse_comparison_flags(invocation, &comparison, err) < 0)
        return -err->code;
    char haproxy[PATH_MAX];
    comparison.options.haproxy_path =
        haproxy_find(invocation_get_flag(invocation, "haproxy"), haproxy) ? haproxy : nullptr;
    comparison.options.load = options.load;
    comparison.options.requested_address = options.requested_address;

    AUTO_JSON json_t *resolved_config = nullptr, *report = nullptr;
    if (isolated_instance_select_app(invocation, &resolved_config, err) < 0 ||
        comparison_select_topologies(&comparison, resolved_config, err) < 0 ||
        lab_confirm_isolated_instance(invocation, resolved_config, err) < 0 || cleanup_process_start(err) < 0)
        return -err->code;
    int status = comparison_run(&comparison, &report, err);
    cleanup_process_finish();
    if (status < 0)
        return status;
    if (invocation_get_flag(invocation, "json"))
        terminal_print_json(report);
    else
        compare_print(report);
    fflush(stdout);
    return lab_write_output(invocation, "html", report, compare_render_html, err);
}
