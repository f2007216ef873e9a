/* The values of the built-in metrics, collected once per scrape. Every value is a uint64_t. */
#pragma once

#include "supervisor/api/readiness.h"
#include "supervisor/dispatch/listener.h"

constexpr int MILLION = 1000000;

struct primary_scrape_data {
    uint64_t started_us, upgrades, stopping, cpu_us, rss_bytes, dropped_lines;
    uint64_t cpus, cpu_quota_millionths, throttled_us, throttled_periods, memory_limit, memory_used;
};

/* The sum over a slot's exited and running workers. Two are running during a reload. */
struct slot_scrape_data {
    bool is_used, is_occupied, has_loop;
    struct worker_totals totals;
    uint64_t cpu_us, stalls, migrations, blocked_migrations, restarts[RESTART_REASON_COUNT];
    uint64_t started_us, rss_bytes, open_fds, max_fds;
    uint64_t connections, lag_us, pool_wait_us, utilization_millionths, heap_bytes, heap_limit_bytes;
};

struct listener_scrape_data {
    struct address_text address;
    uint64_t queued, limit, overflows;
};

struct app_scrape_data {
    struct app_scrape_data *next;
    const struct app *app;
    bool has_loop;
    uint64_t desired_count, healthy_count, dropped_series;
    struct worker_totals totals;
    struct slot_scrape_data *slots;
    size_t slot_count;
    struct listener_scrape_data *listeners;
    size_t listener_count;
};

struct scrape_data {
    struct primary_scrape_data primary;
    struct app_scrape_data *apps;
};

/* Samples the workers' usage from /proc for one short time slice. Call it once per loop iteration until it
 * returns true. */
bool scrape_data_sample_processes(void);
/* Returns false if allocation fails. Call scrape_data_deinit in both cases. */
[[nodiscard]] bool scrape_data_collect(struct scrape_data *data);
void scrape_data_deinit(struct scrape_data *data);
