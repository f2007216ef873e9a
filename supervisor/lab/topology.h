/* A topology is one way to run an app: a single process, a cluster, or replicas behind a proxy. This
 * module measures one round of it. */
#pragma once

#include "supervisor/lab/load_client.h"
#include "supervisor/lab/report_format.h"
#include "supervisor/lab/target_app.h"

/* Ordered simplest first: among topologies that tie, the first is recommended. */
enum topology_type {
    TOPOLOGY_SINGLE,
    TOPOLOGY_REUSEPORT,
    TOPOLOGY_ROUND_ROBIN,
    TOPOLOGY_SHARED,
    TOPOLOGY_REPLICAS,
    TOPOLOGY_TYPE_COUNT
};
extern const char *const topology_type_names[TOPOLOGY_TYPE_COUNT];

enum measurement {
    MEASUREMENT_THROUGHPUT,
    MEASUREMENT_CPU,
    MEASUREMENT_MEMORY,
    MEASUREMENT_BALANCE,
    MEASUREMENT_P50,
    MEASUREMENT_P99,
    MEASUREMENT_P999,
    MEASUREMENT_CRASH_LOST,
    MEASUREMENT_CRASH_WAIT,
    MEASUREMENT_CRASH_RECOVERY,
    MEASUREMENT_BLOCK_P50, /* this and the following need a `block_path` */
    MEASUREMENT_BLOCK_P99,
    MEASUREMENT_BLOCK_MAX,
    MEASUREMENT_COUNT,
};

struct measurement_descriptor {
    const char *key, *title;
    value_formatter *format;
};
extern const struct measurement_descriptor measurement_descriptors[MEASUREMENT_COUNT];

constexpr int MAX_ROUNDS = 25;

struct topology {
    enum topology_type type;
    int worker_count;
    json_t *resolved_config; /* of the cluster, or of one replica */
    int round_count;
    int64_t samples[MEASUREMENT_COUNT][MAX_ROUNDS];
    int64_t lost_count; /* without an injected fault */
    bool has_block_samples;
    bool is_client_limited;   /* in any round */
    bool is_balance_from_cpu; /* the workers do not report request counts */
};

struct benchmark_options {
    struct load_options load; /* if `rate` is 0, it is derived from the first throughput measurement */
    struct address requested_address;
    msec_t duration;
    const char *block_path;   /* a route that blocks the app's event loop, or nullptr */
    const char *haproxy_path; /* nullptr if HAProxy is not installed */
};

/* Starts the topology, appends one round of samples, and stops it. */
[[nodiscard]] int topology_measure(struct topology *topology, struct benchmark_options *options,
                                   struct error *err);
/* Returns "single process", "cluster of 2 (reuseport)" or "2 replicas". */
struct formatted_value topology_format_name(const struct topology *topology);
