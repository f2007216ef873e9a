#include "supervisor/lab/compare.h"

#include "supervisor/base/resource_limits.h"
#include "supervisor/config/config_source.h"
#include "supervisor/lab/haproxy.h"
#include "supervisor/lab/isolated_instance.h"
#include "supervisor/lab/options.h"
#include "supervisor/lab/ranking.h"

static bool is_single_instance(const json_t *resolved_config)
{
    return json_get_bool(json_array_get(json_object_get(resolved_config, "apps"), 0), "single_instance");
}

/* The source is resolved again, so that each topology gets the defaults and validation of `drover run`. */
static int resolve_topology_config(const json_t *resolved_config, enum topology_type type, int worker_count,
                                   json_t **result, struct error *err)
{
    bool is_cluster = type != TOPOLOGY_SINGLE && type != TOPOLOGY_REPLICAS;
    char count[16];
    snprintf(count, sizeof count, "%d", is_cluster ? worker_count : 1);
    AUTO_JSON json_t *source = json_deep_copy(json_object_get(resolved_config, "source")),
                     *new_config = nullptr;
    bool sets_count = is_cluster || !is_single_instance(resolved_config);
    if ((sets_count && (config_source_override(source, "workers", count, err) < 0 ||
                        config_source_override(source, "spares", "0", err) < 0)) ||
        config_source_override(source, "port_per_worker", "false", err) < 0 ||
        (is_cluster && config_source_override(source, "dispatch", topology_type_names[type], err) < 0) ||
        config_source_resolve(source, &new_config, err) < 0)
        return -err->code;
    AUTO_TARGET_APP struct target_app target = {};
    if (isolated_instance_init(&target, new_config, err) < 0)
        return -err->code;
    if (type == TOPOLOGY_ROUND_ROBIN && target.definition.config.runtime == RUNTIME_PLAIN)
        return error_set(err, ENOTSUP, "a plain program cannot be handed connections");
    *result = json_incref(new_config);
    return 0;
}

static bool is_topology_selected(const struct comparison *comparison, enum topology_type type,
                                 int worker_count)
{
    if (type == TOPOLOGY_SINGLE)
        return worker_count == 1;
    return comparison->is_worker_count_selected[worker_count] &&
           (type == TOPOLOGY_REPLICAS ? comparison->options.haproxy_path != nullptr : worker_count > 1);
}

static void report_note(struct comparison *comparison, const char *text)
{
    lab_print_progress("%s\n", text);
    report_add_message(comparison->notes, "%s", text);
}

int comparison_select_topologies(struct comparison *comparison, const json_t *resolved_config,
                                 struct error *err)
{
    comparison->notes = json_array();
    comparison->topologies =
        calloc(MAX_WORKER_COUNTS * TOPOLOGY_TYPE_COUNT + 1, sizeof *comparison->topologies);
    if (!comparison->topologies)
        return error_no_memory(err);
    if (!comparison->options.haproxy_path)
        report_note(comparison, HAPROXY_MISSING_MESSAGE);
    if (is_single_instance(resolved_config))
        report_note(
            comparison,
            "This is a single-instance app. Every topology but `single` runs several copies, which is "
            "safe only if it keeps no state in memory or in a local file.");
    bool is_unsupported[TOPOLOGY_TYPE_COUNT] = {};
    for (int worker_count = 1; worker_count <= MAX_COMPARED_WORKERS; worker_count++) {
        for (enum topology_type type = 0; type < TOPOLOGY_TYPE_COUNT; type++) {
            if (is_unsupported[type] || !is_topology_selected(comparison, type, worker_count))
                continue;
            struct topology *topology = &comparison->topologies[comparison->topology_count];
            *topology = (struct topology){ type, worker_count };
            is_unsupported[type] = resolve_topology_config(resolved_config, type, worker_count,
                                                           &topology->resolved_config, err) < 0;
            if (is_unsupported[type] && type == TOPOLOGY_SINGLE)
                return -err->code;
            if (is_unsupported[type]) {
                error_wrap(err, "%s is left out", topology_type_names[type]);
                report_note(comparison, err->text);
            }
            comparison->topology_count += !is_unsupported[type];
        }
    }
    return 0;
}

/* Each round starts at a different topology, so that drift in the machine's speed favours none. */
static int run_round(struct comparison *comparison, int round, struct error *err)
{
    size_t count = comparison->topology_count;
    for (size_t index = 0; index < count; index++) {
        struct topology *topology =
            &comparison->topologies[(index + round * count / comparison->round_count) % count];
        if (topology_measure(topology, &comparison->options, err) < 0)
            return -err->code;
        lab_print_progress("round %d/%d  %2zu/%-2zu %-28s %6s requests a second, p99 %s\n", round + 1,
                           comparison->round_count, index + 1, count, topology_format_name(topology).text,
                           format_count(topology->samples[MEASUREMENT_THROUGHPUT][round]).text,
                           format_microseconds(topology->samples[MEASUREMENT_P99][round]).text);
    }
    return 0;
}

int comparison_run(struct comparison *comparison, json_t **report, struct error *err)
{
    AUTO_TARGET_APP struct target_app single = {};
    if (isolated_instance_init(&single, comparison->topologies[0].resolved_config, err) < 0)
        return -err->code;
    msec_t estimated_duration = (comparison->options.duration * 5 / 2 + 250) * comparison->round_count *
                                (msec_t)comparison->topology_count;
    lab_print_progress("%zu topologies, %d rounds: about %s, and the time that the app takes to boot.\n",
                       comparison->topology_count, comparison->round_count,
                       format_duration(estimated_duration).text);
    for (int round = 0; round < comparison->round_count; round++)
        if (run_round(comparison, round, err) < 0)
            return -err->code;

    struct resource_limits limits;
    resource_limits_read("", &limits);
    *report = lab_begin_report(&single.definition, &comparison->options.load);
    json_object_update_new(*report, json_pack("{si sI sO}", "rounds", comparison->round_count, "duration_us",
                                              (json_int_t)comparison->options.duration * 1000, "notes",
                                              comparison->notes));
    rank_topologies(comparison->topologies, comparison->topology_count, limits.cpu_count, *report);
    return json_object_get(*report, "setups") ? 0 : error_no_memory(err);
}

void comparison_deinit(struct comparison *comparison)
{
    for (size_t i = 0; i < comparison->topology_count; i++)
        json_decref(comparison->topologies[i].resolved_config);
    free(comparison->topologies);
    json_decref(comparison->notes);
}
