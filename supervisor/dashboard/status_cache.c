#include "supervisor/dashboard/status_cache.h"

#include <pthread.h>

#include "supervisor/config/text.h"
#include "supervisor/dashboard/cli_process.h"

constexpr int64_t MIN_FETCH_INTERVAL_US = 100 * 1000;

static struct {
    pthread_mutex_t mutex;
    int64_t requested_at_us;
    json_t *report; /* nullptr after a failure, which `error` describes */
    struct error error;
} cache = { PTHREAD_MUTEX_INITIALIZER, INT64_MIN };

static void fetch_report(void)
{
    int64_t now_us = clock_get_usec(CLOCK_MONOTONIC);
    if (now_us < cache.requested_at_us + MIN_FETCH_INTERVAL_US)
        usleep((useconds_t)(cache.requested_at_us + MIN_FETCH_INTERVAL_US - now_us));
    cache.requested_at_us = clock_get_usec(CLOCK_MONOTONIC);
    json_decref(cache.report);
    cache.report =
        cli_query_json(&(struct string_list){ (char *[]){ "list", "--json", nullptr }, 2 }, &cache.error);
}

json_t *status_cache_get(msec_t max_age, struct error *err)
{
    int64_t oldest_usable_us = clock_get_usec(CLOCK_MONOTONIC) - max_age * 1000;
    pthread_mutex_lock(&cache.mutex);
    if (cache.requested_at_us < oldest_usable_us)
        fetch_report();
    json_t *report = json_incref(cache.report);
    if (!report)
        *err = cache.error;
    pthread_mutex_unlock(&cache.mutex);
    return report;
}
