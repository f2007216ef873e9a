#include "supervisor/lifecycle/capacity.h"

#include "supervisor/base/procfs.h"
#include "supervisor/base/resource_limits.h"
#include "supervisor/core/primary.h"
#include "supervisor/model/autoscale_policy.h"
#include "supervisor/model/reconcile.h"

constexpr msec_t LIMITS_CACHE_MS = 200;
constexpr int MAX_SAMPLED_WORKERS = 8;
constexpr int HEAP_PERCENT = 75; /* the rest is for code, stacks and buffers */
constexpr int64_t MIN_HEAP_BYTES = 64 << 20;

static const struct resource_limits *get_resource_limits(void)
{
    static struct resource_limits cached_limits;
    static msec_t read_at;
    if (!read_at || clock_get_ms() - read_at >= LIMITS_CACHE_MS) {
        resource_limits_read("", &cached_limits);
        read_at = clock_get_ms();
    }
    return &cached_limits;
}

int capacity_get_headroom(const struct app *app)
{
    uint64_t max_rss_bytes = 1;
    int sample_count = 0;
    struct process_usage usage;
    for (const struct worker_model *worker = app->model.workers;
         worker && sample_count++ < MAX_SAMPLED_WORKERS; worker = worker->next)
        if (procfs_get_tree_usage(worker_from_model(worker)->leader_pid, &usage))
            max_rss_bytes = MAX(max_rss_bytes, usage.rss_bytes);
    return (int)MIN((uint64_t)MAX(get_resource_limits()->memory_available, 0) / max_rss_bytes, MAX_WORKERS);
}

/* Returns the default old-space limit of Node 18 to 26. Node 18 and 20 reach 4 GiB only at 16 GiB. */
static int64_t get_default_heap_limit(int64_t memory_limit)
{
    int64_t memory = MIN(memory_limit, (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    return memory >= 15LL << 30 ? 4LL << 30 : MAX(MIN(memory / 2, 2LL << 30), 256 << 20);
}

int64_t capacity_get_heap_limit(const struct worker *worker)
{
    const struct app *own_app = worker->app;
    int share_count = rollout_get_batch_size(worker->model.config, own_app->model.worker_count);
    FOR_EACH (app, apps_get_first()) {
        const struct app_config *config = app->model.stable.config;
        if (app->model.is_running)
            share_count +=
                (autoscale_is_enabled(&app->model) ? config->workers.max : app->model.worker_count) +
                config->spares;
    }
    int64_t memory_limit = get_resource_limits()->memory_limit;
    int64_t heap_limit = memory_limit / share_count * HEAP_PERCENT / 100;
    return heap_limit == 0 || heap_limit > get_default_heap_limit(memory_limit)
               ? 0
               : MAX(heap_limit, MIN_HEAP_BYTES);
}

/* Requires headroom for two workers, so that a reload still fits afterwards. */
bool capacity_allows_growth(const struct app *app)
{
    double quota = get_resource_limits()->cpu_quota;
    return (quota == 0 || app->model.worker_count < quota) && capacity_get_headroom(app) >= 2;
}
