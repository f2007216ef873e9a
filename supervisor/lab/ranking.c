#include "supervisor/lab/ranking.h"

#include <string.h>

constexpr int NOISE_PERCENT = 5;
constexpr int HIGH_VARIANCE_PERCENT = 30;
constexpr int MAX_LISTED_TIES = 3;

struct summary_statistics {
    int64_t median, min, max;
};

static int compare_int64(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static struct summary_statistics compute_statistics(const struct topology *topology,
                                                    enum measurement measurement)
{
    int64_t sorted[MAX_ROUNDS];
    int count = topology->round_count;
    memcpy(sorted, topology->samples[measurement], sizeof sorted);
    qsort(sorted, count, sizeof *sorted, compare_int64);
    return (struct summary_statistics){ (sorted[(count - 1) / 2] + sorted[count / 2]) / 2, sorted[0],
                                        sorted[count - 1] };
}

/* Returns whether the ranges of `a` and `b` overlap, or their medians differ by at most NOISE_PERCENT. */
static bool is_within_noise(struct summary_statistics a, struct summary_statistics b)
{
    return (a.min <= b.max && b.min <= a.max) ||
           llabs(a.median - b.median) * 100 <= MAX(a.median, b.median) * NOISE_PERCENT;
}

static struct summary_statistics get_throughput(const struct topology *topology)
{
    return compute_statistics(topology, MEASUREMENT_THROUGHPUT);
}

/* Returns the throughput with one core per worker. It is an upper bound, because it assumes no other
 * bottleneck. */
static int64_t project_throughput(const struct topology *topology, const struct topology *single)
{
    int64_t per_core = 1000000000 / MAX(compute_statistics(topology, MEASUREMENT_CPU).median, 1);
    return MAX(topology->worker_count * MIN(per_core, get_throughput(single).median),
               get_throughput(topology).median);
}

static json_t *topology_to_json(const struct topology *topology, const struct topology *single, int cores)
{
    json_t *measurements = json_object();
    enum measurement end = topology->has_block_samples ? MEASUREMENT_COUNT : MEASUREMENT_BLOCK_P50;
    for (enum measurement measurement = 0; measurement < end; measurement++) {
        struct summary_statistics statistics = compute_statistics(topology, measurement);
        json_t *rounds = json_array();
        for (int i = 0; i < topology->round_count; i++)
            json_array_append_new(rounds, json_integer(topology->samples[measurement][i]));
        json_object_set_new(measurements, measurement_descriptors[measurement].key,
                            json_pack("{sI sI sI so}", "median", (json_int_t)statistics.median, "min",
                                      (json_int_t)statistics.min, "max", (json_int_t)statistics.max, "rounds",
                                      rounds));
    }
    return json_pack(
        "{ss ss si sI sb so so}", "name", topology_format_name(topology).text, "layout",
        topology_type_names[topology->type], "workers", topology->worker_count, "lost",
        (json_int_t)topology->lost_count, "client_limited", topology->is_client_limited,
        "projected_per_second",
        json_from_optional_count(topology->worker_count > cores ? project_throughput(topology, single) : -1),
        "figures", measurements);
}

/* Formats "1.80x the throughput", or "a tie in throughput". */
static struct formatted_value format_ratio(const struct topology *a, const struct topology *b,
                                           enum measurement measurement, const char *noun)
{
    struct summary_statistics a_statistics = compute_statistics(a, measurement),
                              b_statistics = compute_statistics(b, measurement);
    struct formatted_value formatted;
    if (is_within_noise(a_statistics, b_statistics))
        snprintf(formatted.text, sizeof formatted.text, "a tie in %s", noun);
    else
        snprintf(formatted.text, sizeof formatted.text, "%.2fx the %s",
                 (double)a_statistics.median / (double)MAX(b_statistics.median, 1), noun);
    return formatted;
}

/* Returns the simplest topology that ties with the fastest. One that lost requests is selected only if all
 * did. */
static const struct topology *select_best_topology(const struct topology *first, const struct topology *end,
                                                   const struct topology **fastest)
{
    bool has_lossless = false;
    for (const struct topology *topology = first; topology < end; topology++)
        has_lossless |= !topology->lost_count;
    *fastest = nullptr;
    for (const struct topology *topology = first; topology < end; topology++)
        if (!(has_lossless && topology->lost_count) &&
            (!*fastest || get_throughput(topology).median > get_throughput(*fastest).median))
            *fastest = topology;
    for (const struct topology *topology = first; topology < end; topology++)
        if (*fastest && !(has_lossless && topology->lost_count) &&
            is_within_noise(get_throughput(topology), get_throughput(*fastest)))
            return topology;
    return first;
}

static json_t *build_recommendation(const struct topology *topologies, size_t count)
{
    const struct topology *fastest,
        *recommended = select_best_topology(topologies, topologies + count, &fastest);
    json_t *ties = json_array();
    for (const struct topology *topology = topologies; topology < topologies + count; topology++)
        if (topology != recommended && is_within_noise(get_throughput(topology), get_throughput(recommended)))
            json_array_append_new(ties, json_string(topology_format_name(topology).text));

    AUTO_BUFFER struct buffer reason = {};
    buffer_printf(&reason, "%s requests a second", format_count(get_throughput(recommended).median).text);
    if (recommended != topologies)
        buffer_printf(&reason, ". Against a single process: %s and %s",
                      format_ratio(recommended, topologies, MEASUREMENT_THROUGHPUT, "throughput").text,
                      format_ratio(recommended, topologies, MEASUREMENT_MEMORY, "memory").text);
    size_t tie_count = json_array_size(ties);
    if (tie_count)
        buffer_puts(&reason, ". It is the simplest in a tie, within the noise, with ");
    if (tie_count > MAX_LISTED_TIES)
        buffer_printf(&reason, "%zu other topologies", tie_count);
    for (size_t i = 0; tie_count <= MAX_LISTED_TIES && i < tie_count; i++)
        buffer_printf(&reason, "%s%s",
                      i == 0              ? ""
                      : i + 1 < tie_count ? ", "
                                          : " and ",
                      json_string_value(json_array_get(ties, i)));
    buffer_puts(&reason, ".");
    if (recommended->worker_count == 1)
        buffer_puts(&reason, " With one worker, though, every request waits out a crash or a stall.");
    AUTO_BUFFER struct buffer settings = {};
    bool is_cluster = recommended->type != TOPOLOGY_SINGLE && recommended->type != TOPOLOGY_REPLICAS;
    buffer_printf(&settings, "workers = %d", is_cluster ? recommended->worker_count : 1);
    if (is_cluster)
        buffer_printf(&settings, ", dispatch = %s", topology_type_names[recommended->type]);
    return json_pack("{ss ss ss so}", "name", topology_format_name(recommended).text, "settings",
                     buffer_get_text(&settings), "why", buffer_get_text(&reason), "ties", ties);
}

/* For each worker count N, compares the best cluster of N with N replicas. */
static json_t *compare_clusters_with_replicas(const struct topology *topologies, size_t count)
{
    json_t *list = json_array();
    for (const struct topology *first = topologies, *replicas = topologies; replicas < topologies + count;
         replicas++) {
        if (first->worker_count != replicas->worker_count)
            first = replicas;
        if (replicas->type != TOPOLOGY_REPLICAS || first == replicas)
            continue;
        const struct topology *fastest, *cluster = select_best_topology(first, replicas, &fastest);
        report_add_message(list, "A %s against %s behind HAProxy: %s, %s and %s.",
                           topology_format_name(cluster).text, topology_format_name(replicas).text,
                           format_ratio(cluster, replicas, MEASUREMENT_THROUGHPUT, "throughput").text,
                           format_ratio(cluster, replicas, MEASUREMENT_CPU, "CPU per request").text,
                           format_ratio(cluster, replicas, MEASUREMENT_MEMORY, "memory").text);
    }
    return list;
}

static void add_notes(const struct topology *topologies, size_t count, int cores, json_t *notes)
{
    int max_workers = topologies[count - 1].worker_count;
    if (max_workers >= cores)
        report_add_message(
            notes,
            "This machine has %d core%s, too few for %d worker%s beside the client and the proxy. "
            "Topologies of %d or more compete with those, so a larger machine may rank them differently.",
            cores, cores == 1 ? "" : "s", max_workers, max_workers == 1 ? "" : "s", cores);
    if (max_workers > cores)
        report_add_message(
            notes,
            "A projection is not a measurement: it is the maximum that a core for each worker could give.");
    AUTO_BUFFER struct buffer limited_names = {};
    bool is_balance_from_cpu = false;
    int64_t max_range_percent = 0;
    for (const struct topology *topology = topologies; topology < topologies + count; topology++) {
        is_balance_from_cpu |= topology->is_balance_from_cpu;
        struct summary_statistics statistics = get_throughput(topology);
        max_range_percent =
            MAX(max_range_percent, (statistics.max - statistics.min) * 100 / MAX(statistics.median, 1));
        if (topology->is_client_limited)
            buffer_printf(&limited_names, "%s%s", limited_names.length ? ", " : "",
                          topology_format_name(topology).text);
        if (topology->lost_count)
            report_add_message(notes, "%s: %lld requests were lost with no fault injected.",
                               topology_format_name(topology).text, (long long)topology->lost_count);
    }
    if (max_range_percent > HIGH_VARIANCE_PERCENT)
        report_add_message(
            notes,
            "Rounds of one topology differ by up to %d%%, which hides smaller differences: try a "
            "quieter machine, or a longer --duration.",
            (int)max_range_percent);
    if (limited_names.length)
        report_add_message(notes,
                           "The client was the bottleneck for these, which may be faster than they seem: %s.",
                           limited_names.data);
    if (is_balance_from_cpu)
        report_add_message(notes, "These workers do not count their requests, so balance is by CPU time.");
}

void rank_topologies(const struct topology *topologies, size_t count, int cores, json_t *report)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, topology_to_json(&topologies[i], topologies, cores));
    add_notes(topologies, count, cores, json_object_get(report, "notes"));
    json_object_update_new(report,
                           json_pack("{si so so so}", "cores", cores, "recommendation",
                                     build_recommendation(topologies, count), "verdicts",
                                     compare_clusters_with_replicas(topologies, count), "setups", list));
}
