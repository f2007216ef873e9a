/* Statistics that a native or Node worker reports. Each structure has one writer, so there is no lock. */
#pragma once

#include "common/util.h"

/* Upper bounds of the histogram buckets, in microseconds. A final bucket counts larger values. */
#define HISTOGRAM_BOUNDS_US \
    100, 250, 500, 1000, 2500, 5000, 10000, 25000, 50000, 100000, 250000, 500000, 1000000, 2500000, 10000000
constexpr int HISTOGRAM_BUCKETS = 16;

struct histogram {
    uint64_t counts[HISTOGRAM_BUCKETS]; /* not cumulative */
    uint64_t sum_us;
};

static inline void histogram_observe(struct histogram *histogram, uint64_t duration_us)
{
    static const uint64_t bounds[HISTOGRAM_BUCKETS - 1] = { HISTOGRAM_BOUNDS_US };
    size_t bucket = 0;
    while (bucket < countof(bounds) && duration_us > bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_us += duration_us;
}

/* Thresholds for a complete request whose response has not begun. See struct worker_totals. */
constexpr msec_t REQUEST_ABANDONED_MS = 500;
constexpr msec_t REQUEST_OVERDUE_MS = 1000;
constexpr msec_t REQUEST_UNANSWERED_MS = 10000;

/* Monotonic counters, except `overdue`. All are uint64_t, so that two structures can be added word by word.
 * Append new members at the end. */
struct worker_totals {
    uint64_t requests;
    uint64_t responses[5]; /* 1xx to 5xx */
    uint64_t accepted;     /* connections */
    uint64_t busy_us;      /* event loop time spent outside the poll call */
    struct histogram duration, lag, pool_wait, gc_pause;
    uint64_t dropped; /* requests whose connection the app closed without a response */
    /* Requests that waited for REQUEST_UNANSWERED_MS, or whose client left after REQUEST_ABANDONED_MS */
    uint64_t unanswered;
    uint64_t overdue; /* requests that have now waited for REQUEST_OVERDUE_MS, and are not yet `unanswered` */
};

static inline void worker_totals_add(struct worker_totals *sum, const struct worker_totals *addend)
{
    for (size_t i = 0; i < sizeof *sum / sizeof(uint64_t); i++)
        ((uint64_t *)sum)[i] += ((const uint64_t *)addend)[i];
}

struct worker_stats {
    uint64_t connections;  /* currently open */
    uint64_t lag_us;       /* maximum event loop lag in about the last second */
    uint64_t pool_wait_us; /* maximum thread pool queue wait in the same period */
    uint64_t heap_bytes, heap_limit_bytes;
    struct worker_totals totals;
};
