#include "supervisor/lab/topology.h"

#include "supervisor/base/procfs.h"
#include "supervisor/config/timing.h"
#include "supervisor/lab/child_process.h"
#include "supervisor/lab/haproxy.h"
#include "supervisor/lab/isolated_instance.h"
#include "supervisor/lab/options.h"
#include "supervisor/lab/scenario_run.h"

constexpr int MAX_LATENCY_RATE = 5000;
constexpr int MIN_LATENCY_SAMPLES = 2;
constexpr int CRASH_BASELINE_MS = 100;
constexpr int REPORT_DELAY_US = 1500000;

const char *const topology_type_names[TOPOLOGY_TYPE_COUNT] = { "single", "reuseport", "round-robin", "shared",
                                                               "replicas" };

const struct measurement_descriptor measurement_descriptors[MEASUREMENT_COUNT] = {
    [MEASUREMENT_THROUGHPUT] = { "per_second", "req/s", format_count },
    [MEASUREMENT_P50] = { "p50_us", "p50", format_microseconds },
    [MEASUREMENT_P99] = { "p99_us", "p99", format_microseconds },
    [MEASUREMENT_P999] = { "p999_us", "p99.9", format_microseconds },
    [MEASUREMENT_CPU] = { "cpu_ns_per_request", "CPU/req", format_nanoseconds },
    [MEASUREMENT_MEMORY] = { "pss_bytes", "PSS", format_bytes },
    [MEASUREMENT_BALANCE] = { "busiest_percent", "balance", format_factor },
    [MEASUREMENT_CRASH_LOST] = { "crash_lost", "crash: lost", format_count },
    [MEASUREMENT_CRASH_WAIT] = { "crash_slowest_us", "worst wait", format_microseconds },
    [MEASUREMENT_CRASH_RECOVERY] = { "crash_recovery_us", "recovery", format_microseconds },
    [MEASUREMENT_BLOCK_P50] = { "block_p50_us", "block: others' p50", format_microseconds },
    [MEASUREMENT_BLOCK_P99] = { "block_p99_us", "others' p99", format_microseconds },
    [MEASUREMENT_BLOCK_MAX] = { "block_max_us", "others' max", format_microseconds },
};

/* The processes of a topology during one round. */
struct running_topology {
    struct topology *topology;
    struct target_app *instances;
    int count;
    pid_t proxy_pid;
    struct load_options load;
};

struct formatted_value topology_format_name(const struct topology *topology)
{
    struct formatted_value name = { "single process" };
    if (topology->type == TOPOLOGY_REPLICAS)
        snprintf(name.text, sizeof name.text, "%d replica%s", topology->worker_count,
                 topology->worker_count == 1 ? "" : "s");
    else if (topology->type != TOPOLOGY_SINGLE)
        snprintf(name.text, sizeof name.text, "cluster of %d (%s)", topology->worker_count,
                 topology_type_names[topology->type]);
    return name;
}

static void stop_topology(struct running_topology *running)
{
    if (running->proxy_pid > 0)
        child_terminate(running->proxy_pid);
    for (int i = 0; i < running->count; i++)
        target_app_deinit(&running->instances[i]);
    free(running->instances);
}

static int start_topology(struct running_topology *running, const struct benchmark_options *options,
                          struct error *err)
{
    bool has_replicas = running->topology->type == TOPOLOGY_REPLICAS;
    int count = has_replicas ? running->topology->worker_count : 1;
    running->instances = calloc(count, sizeof *running->instances);
    if (!running->instances)
        return error_no_memory(err);
    while (running->count < count) {
        struct target_app *instance = &running->instances[running->count++];
        instance->requested_address = options->requested_address;
        if (isolated_instance_init(instance, running->topology->resolved_config, err) < 0 ||
            isolated_instance_start(instance, err) < 0)
            return -err->code;
    }
    running->load.address = running->instances[0].address;
    running->load.source_count = target_app_get_source_count(&running->instances[0]);
    if (has_replicas)
        running->proxy_pid = haproxy_start(options->haproxy_path, running->instances, count,
                                           running->load.max_connections, &running->load.address, err);
    return running->proxy_pid < 0 ? running->proxy_pid : lab_probe_app(running->load, err);
}

static void record_sample(struct running_topology *running, enum measurement measurement, int64_t value)
{
    running->topology->samples[measurement][running->topology->round_count] = value;
}

/* Includes every process: workers, primaries, loggers and the proxy. */
static int64_t get_total_cpu_us(const struct running_topology *running)
{
    int64_t total = 0;
    for (int i = -1; i < running->count; i++) {
        struct process_usage usage;
        if (procfs_get_tree_usage(i < 0 ? running->proxy_pid : running->instances[i].primary_pid, &usage))
            total += (int64_t)usage.cpu_us;
    }
    return total;
}

static int64_t get_total_pss(const struct running_topology *running)
{
    AUTO_PROCESS_SET struct process_set processes = {};
    process_set_add_tree(&processes, running->proxy_pid);
    for (int i = 0; i < running->count; i++)
        process_set_add_tree(&processes, running->instances[i].primary_pid);
    return process_set_get_pss(&processes);
}

/* Sets `percent` to the largest per-worker value of `key`, as a percentage of the mean. Returns the sum
 * over all workers. */
static int64_t compute_imbalance(struct running_topology *running, const char *key, int64_t *percent)
{
    int64_t total = 0, max = 0;
    for (int instance = 0; instance < running->count; instance++) {
        target_app_refresh_status(&running->instances[instance], &(struct error){});
        json_t *worker;
        size_t i;
        json_array_foreach (json_object_get(running->instances[instance].app_status, "workers"), i, worker) {
            total += json_get_integer(worker, key);
            max = MAX(max, json_get_integer(worker, key));
        }
    }
    *percent = total ? (max * running->topology->worker_count * 100 + total / 2) / total : 100;
    return total;
}

static void measure_balance(struct running_topology *running, int64_t success_count)
{
    int64_t percent = 100;
    running->topology->is_balance_from_cpu = running->instances[0].definition.config.runtime == RUNTIME_PLAIN;
    /* A Node worker reports its request count only periodically. */
    for (int64_t start_us = get_monotonic_usec();
         running->topology->worker_count > 1 && !running->topology->is_balance_from_cpu;
         sleep_poll_interval(start_us)) {
        if (compute_imbalance(running, "requests", &percent) >= success_count)
            break;
        running->topology->is_balance_from_cpu = get_monotonic_usec() - start_us > REPORT_DELAY_US;
    }
    if (running->topology->is_balance_from_cpu)
        compute_imbalance(running, "cpu_us", &percent);
    record_sample(running, MEASUREMENT_BALANCE, percent);
}

/* Runs a closed loop. The first third of the time is a warm-up. */
static int measure_throughput(struct running_topology *running, msec_t duration, struct error *err)
{
    struct load_options load = running->load;
    struct load_client *client;
    load.rate = 0;
    load.max_connections = load.max_connections ? load.max_connections : LOAD_DEFAULT_CONNECTIONS;
    if (load_start(&load, &client, err) < 0)
        return -err->code;
    sleep_until(get_monotonic_usec() + duration * 500);
    int64_t cpu_us = -get_total_cpu_us(running), from_us = get_monotonic_usec();
    int64_t completed_count = load_get_success_count(client) + load_get_lost_count(client);
    sleep_until(from_us + duration * 1000);
    /* A response may take longer than `duration`. The request timeout bounds this wait. */
    while (load_get_success_count(client) + load_get_lost_count(client) == completed_count &&
           !load_is_done(client))
        sleep_poll_interval(from_us);
    cpu_us += get_total_cpu_us(running);
    int64_t to_us = get_monotonic_usec();
    record_sample(running, MEASUREMENT_MEMORY, get_total_pss(running));
    struct trace trace;
    load_finish(client, &trace);

    struct load_summary summary = trace_summarize(&trace);
    int64_t response_count = trace_count_responses_in_range(&trace, from_us, to_us);
    running->topology->lost_count += summary.lost_count;
    running->topology->is_client_limited |= trace_describe_bottleneck(&trace) != nullptr;
    trace_deinit(&trace);
    if (!response_count)
        return error_set(err, ETIMEDOUT, "every request was lost at full speed: lower --connections");
    record_sample(running, MEASUREMENT_THROUGHPUT, response_count * 1000000 / (to_us - from_us));
    record_sample(running, MEASUREMENT_CPU, cpu_us * 1000 / response_count);
    measure_balance(running, summary.outcome_counts[OUTCOME_OK]);
    return 0;
}

/* Uses the same fixed rate for all topologies, because in a closed loop latency is determined by
 * throughput. */
static int measure_latency(struct running_topology *running, msec_t duration, struct error *err)
{
    struct load_options load = running->load;
    struct trace trace;
    /* The warm-up excludes connection setup from the measurement. */
    msec_t warmup = MIN(load.max_connections * 1000 / load.rate, duration / 2);
    load.duration = warmup + MAX(duration, MIN_LATENCY_SAMPLES * 1000 / load.rate);
    if (load_run(&load, &trace, err) < 0)
        return -err->code;
    struct load_summary summary = trace_summarize_range(&trace, trace.started_us + warmup * 1000, NEVER);
    running->topology->lost_count += trace_summarize(&trace).lost_count;
    running->topology->is_client_limited |= trace_describe_bottleneck(&trace) != nullptr;
    trace_deinit(&trace);
    record_sample(running, MEASUREMENT_P50, summary.p50_us);
    record_sample(running, MEASUREMENT_P99, summary.p99_us);
    record_sample(running, MEASUREMENT_P999, summary.p999_us);
    return 0;
}

/* Measures the latency of the other requests while one request for `block_path` blocks a worker. */
static int measure_block(struct running_topology *running, const struct benchmark_options *options,
                         struct error *err)
{
    struct drill drill = { &running->instances[0],
                           running->load,
                           { SETTING_AUTO, SETTING_AUTO },
                           options->block_path,
                           .baseline_duration = MAX(options->duration / 4, CRASH_BASELINE_MS) };
    AUTO_JSON json_t *result = nullptr;
    if (scenario_run_execute(&drill, scenario_find("block"), &result, err) < 0)
        return -err->code;
    const json_t *block = json_object_get(result, "block");
    if (json_get_integer(block, "duration_us") < STALL_THRESHOLD_MS * 1000)
        return error_set(err, EINVAL,
                         "--block-path responded within %d ms: name a route that blocks for longer",
                         STALL_THRESHOLD_MS);
    if (!json_is_integer(json_object_get(block, "max_us")))
        return error_set(err, ETIMEDOUT,
                         "no other request succeeded during the block: raise --rate or --request-timeout");
    record_sample(running, MEASUREMENT_BLOCK_P50, json_get_integer(block, "p50_us"));
    record_sample(running, MEASUREMENT_BLOCK_P99, json_get_integer(block, "p99_us"));
    record_sample(running, MEASUREMENT_BLOCK_MAX, json_get_integer(block, "max_us"));
    running->topology->has_block_samples = true;
    return 0;
}

static int measure_crash(struct running_topology *running, struct error *err)
{
    struct drill drill = { &running->instances[0],
                           running->load,
                           { SETTING_AUTO, SETTING_AUTO },
                           .baseline_duration = CRASH_BASELINE_MS };
    AUTO_JSON json_t *result = nullptr;
    if (scenario_run_execute(&drill, scenario_find("kill-worker"), &result, err) < 0)
        return -err->code;
    if (!json_is_integer(json_object_get(result, "recovery_us")))
        return error_set(err, ECHILD, "a killed worker was not respawned: `drover drill` gives details");
    record_sample(running, MEASUREMENT_CRASH_LOST, json_get_integer(result, "lost"));
    record_sample(running, MEASUREMENT_CRASH_WAIT, json_get_integer(result, "slowest_us"));
    record_sample(running, MEASUREMENT_CRASH_RECOVERY, json_get_integer(result, "recovery_us"));
    return 0;
}

int topology_measure(struct topology *topology, struct benchmark_options *options, struct error *err)
{
    __attribute__((cleanup(stop_topology))) struct running_topology running = { topology,
                                                                                .load = options->load };
    if (start_topology(&running, options, err) < 0 ||
        measure_throughput(&running, options->duration, err) < 0)
        return error_wrap(err, "%s", topology_format_name(topology).text);
    if (!options->load.rate)
        options->load.rate =
            (int)MIN(MAX(topology->samples[MEASUREMENT_THROUGHPUT][0] / 3, 1), MAX_LATENCY_RATE);
    running.load.rate = options->load.rate;
    if (measure_latency(&running, options->duration, err) < 0 ||
        (options->block_path && measure_block(&running, options, err) < 0) ||
        measure_crash(&running, err) < 0)
        return error_wrap(err, "%s", topology_format_name(topology).text);
    topology->round_count++;
    return 0;
}
