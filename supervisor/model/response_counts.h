/* The outcomes of a set of requests, and the statistical test that compares two such sets. */
#pragma once

#include "common/stats.h"

/* See struct worker_totals. The snapshot stores the members by position: add new ones at the end. */
struct response_counts {
    uint64_t total, errors; /* complete responses, and those with a 5xx status */
    uint64_t dropped, unanswered;
    uint64_t overdue; /* a current value, so response_counts_subtract keeps it */
    uint64_t durations[HISTOGRAM_BUCKETS];
};

struct proportion {
    uint64_t count, total;
};

enum comparison {
    COMPARISON_NOT_WORSE,
    COMPARISON_INCONCLUSIVE, /* it looks worse, but that may be chance */
    COMPARISON_WORSE,
};

/* With fewer failures there is no verdict. */
constexpr uint64_t MIN_FAILURE_COUNT = 7;

struct response_counts response_counts_from_totals(const struct worker_totals *totals);
struct response_counts response_counts_add(struct response_counts a, struct response_counts b);
/* No count of the result is negative. */
struct response_counts response_counts_subtract(struct response_counts a, struct response_counts b);
/* The requests that have any outcome, including none in time. */
uint64_t response_counts_count_outcomes(struct response_counts counts);
/* The index of the histogram bucket with the median duration. */
int response_counts_find_median_bucket(struct response_counts counts);

struct proportion response_counts_get_errors(struct response_counts counts);
/* The requests that were dropped or unanswered. */
struct proportion response_counts_get_losses(struct response_counts counts);
/* The requests that are overdue, unanswered, or slower than the upper bound of `bucket`. */
struct proportion response_counts_get_slow(struct response_counts counts, int bucket);

/* Returns 0 if proportion.total is 0. */
double proportion_get_rate(struct proportion proportion);
/* Compares two proportions of failures. It may be repeated after each request. */
enum comparison proportion_compare(struct proportion sample, struct proportion baseline);
/* Returns `recent` if it differs from `lifetime`, which includes it. Otherwise the larger sample is better.
 */
struct proportion proportion_select_baseline(struct proportion recent, struct proportion lifetime);
