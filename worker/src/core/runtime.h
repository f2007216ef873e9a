/* State that all modules of libdrover share: the loop, the lifecycle stage and the statistics. */
#pragma once

#include <uv.h>

#include "common/buffer.h"
#include "common/stats.h"
#include "drover.h"

enum stage { STAGE_SERVING, STAGE_DRAINING, STAGE_DRAINED, STAGE_STOPPING };

struct runtime {
    uv_loop_t *loop; /* nullptr until drover_loop is first called */
    enum stage stage;
    int status;
    struct worker_stats *stats; /* shared with the primary, if there is one */
    msec_t drain_timeout, kill_timeout;
    int primary_version; /* its WIRE_VERSION when it started this worker; 0 without a primary */
};

extern struct runtime runtime;

static inline int64_t get_time_us(void)
{
    return clock_get_usec(CLOCK_MONOTONIC);
}

static inline msec_t get_time_ms(void)
{
    return get_time_us() / 1000;
}

/* Writes one line to stderr. */
PRINTF_LIKE(1) void runtime_log(const char *format, ...);
