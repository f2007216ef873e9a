/* Reads the CPU and memory limits of this process: its CPU affinity, and the lowest limit of its cgroup
 * (v1 or v2) or any ancestor. */
#pragma once

#include "common/util.h"

struct resource_limits {
    int cpu_count;            /* minimum of affinity and quota, rounded up; at least 1 */
    double cpu_quota;         /* in CPUs; 0 if unlimited */
    int64_t memory_limit;     /* in bytes; 0 if unlimited */
    int64_t memory_used;      /* by the cgroup with that limit, excluding reclaimable cache */
    int64_t memory_available; /* minimum over all cgroup limits and the machine */
    uint64_t throttled_us, throttled_periods;
};

/* `root` is prepended to the /proc and /sys paths; it is "" except in tests. */
void resource_limits_read(const char *root, struct resource_limits *limits);
