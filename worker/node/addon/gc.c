/* Measures garbage collection pauses. A PerformanceObserver would run JavaScript for each pause, which
 * costs a busy server 0.5% of its CPU time and grows its young generation. */
#include "common/stats.h"
#include "worker/node/addon/addon.h"

static struct histogram pauses;
static int64_t pause_started_us;

static void on_gc_begin(struct v8_isolate *, int, int, void *)
{
    pause_started_us = clock_get_usec(CLOCK_MONOTONIC);
}

static void on_gc_end(struct v8_isolate *, int, int, void *)
{
    if (pause_started_us)
        histogram_observe(&pauses, (uint64_t)(clock_get_usec(CLOCK_MONOTONIC) - pause_started_us));
    pause_started_us = 0;
}

void gc_start_timing(void)
{
    v8_add_gc_prologue(v8_get_current_isolate(), on_gc_begin, nullptr, V8_GC_ALL);
    v8_add_gc_epilogue(v8_get_current_isolate(), on_gc_end, nullptr, V8_GC_ALL);
}

napi_value gc_read_pauses(napi_env env, napi_call)
{
    napi_value bytes = nullptr;
    void *data;
    if (napi_create_arraybuffer(env, sizeof pauses, &data, &bytes) == 0)
        *(struct histogram *)data = pauses;
    return bytes;
}
