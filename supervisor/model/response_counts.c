#include "supervisor/model/response_counts.h"

/* A sample looks worse if its rate is this much higher, and its odds are this many times as high. */
constexpr double MIN_RATE_INCREASE = 0.05;
constexpr double MIN_ODDS_RATIO = 2;
/* The log-likelihood ratio for a verdict. By chance, one comparison in 30,000 reaches it. */
constexpr double VERDICT_LOG_RATIO = 8;
constexpr double DIFFERENCE_LOG_RATIO = 2;
/* A smaller baseline is weighted as this many requests, so that even an empty one permits a verdict. */
constexpr double MIN_BASELINE_WEIGHT = 10;

constexpr size_t WORD_COUNT = sizeof(struct response_counts) / sizeof(uint64_t);

struct response_counts response_counts_from_totals(const struct worker_totals *totals)
{
    struct response_counts counts = { .errors = totals->responses[4],
                                      .dropped = totals->dropped,
                                      .unanswered = totals->unanswered,
                                      .overdue = totals->overdue };
    for (size_t i = 0; i < countof(totals->responses); i++)
        counts.total += totals->responses[i];
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++)
        counts.durations[i] = totals->duration.counts[i];
    return counts;
}

struct response_counts response_counts_add(struct response_counts a, struct response_counts b)
{
    for (size_t i = 0; i < WORD_COUNT; i++)
        ((uint64_t *)&a)[i] += ((const uint64_t *)&b)[i];
    return a;
}

struct response_counts response_counts_subtract(struct response_counts a, struct response_counts b)
{
    b.overdue = 0;
    for (size_t i = 0; i < WORD_COUNT; i++)
        ((uint64_t *)&a)[i] -= MIN(((uint64_t *)&a)[i], ((const uint64_t *)&b)[i]);
    return a;
}

/* A request that is answered after REQUEST_UNANSWERED_MS, such as a long poll, is in both counts. */
static uint64_t count_late_responses(struct response_counts counts)
{
    return MIN(counts.unanswered, MIN(counts.total, counts.durations[HISTOGRAM_BUCKETS - 1]));
}

uint64_t response_counts_count_outcomes(struct response_counts counts)
{
    return counts.total + counts.dropped + counts.unanswered - count_late_responses(counts);
}

int response_counts_find_median_bucket(struct response_counts counts)
{
    int bucket = 0;
    for (uint64_t sum = counts.durations[0]; bucket < HISTOGRAM_BUCKETS - 1 && 2 * sum < counts.total;)
        sum += counts.durations[++bucket];
    return bucket;
}

struct proportion response_counts_get_errors(struct response_counts counts)
{
    return (struct proportion){ counts.errors, counts.total };
}

struct proportion response_counts_get_losses(struct response_counts counts)
{
    return (struct proportion){ counts.dropped + counts.unanswered, response_counts_count_outcomes(counts) };
}

struct proportion response_counts_get_slow(struct response_counts counts, int bucket)
{
    struct proportion slow = { counts.overdue + counts.unanswered - count_late_responses(counts),
                               counts.overdue + response_counts_count_outcomes(counts) };
    while (++bucket < HISTOGRAM_BUCKETS)
        slow.count += counts.durations[bucket];
    return slow;
}

double proportion_get_rate(struct proportion proportion)
{
    return proportion.total ? (double)MIN(proportion.count, proportion.total) / (double)proportion.total : 0;
}

/* The natural logarithm of 0 < `value` <= 1. Linking libm would add to the primary's RSS. */
static double compute_log(double value)
{
    constexpr double LOG_OF_2 = 0.6931471805599453;
    double result = 0;
    while (value < 0.5) {
        value *= 2;
        result -= LOG_OF_2;
    }
    double ratio = (value - 1) / (value + 1), power = ratio;
    for (int exponent = 1; exponent < 30; exponent += 2) {
        result += 2 * power / exponent;
        power *= ratio * ratio;
    }
    return result;
}

static double compute_entropy(double rate)
{
    return rate <= 0 || rate >= 1 ? 0 : -rate * compute_log(rate) - (1 - rate) * compute_log(1 - rate);
}

/* The log-likelihood ratio of two separate rates to one common rate, which is half the G statistic. */
static double compute_log_ratio(struct proportion sample, struct proportion baseline)
{
    double sample_rate = proportion_get_rate(sample), baseline_rate = proportion_get_rate(baseline);
    double sample_weight = (double)sample.total,
           baseline_weight = MAX((double)baseline.total, MIN_BASELINE_WEIGHT);
    double weight = sample_weight + baseline_weight;
    return weight *
               compute_entropy((sample_weight * sample_rate + baseline_weight * baseline_rate) / weight) -
           sample_weight * compute_entropy(sample_rate) - baseline_weight * compute_entropy(baseline_rate);
}

enum comparison proportion_compare(struct proportion sample, struct proportion baseline)
{
    double rate = proportion_get_rate(sample), baseline_rate = proportion_get_rate(baseline);
    if (rate < baseline_rate + MIN_RATE_INCREASE ||
        rate * (1 - baseline_rate) < MIN_ODDS_RATIO * baseline_rate * (1 - rate))
        return COMPARISON_NOT_WORSE;
    return sample.count >= MIN_FAILURE_COUNT && compute_log_ratio(sample, baseline) >= VERDICT_LOG_RATIO
               ? COMPARISON_WORSE
               : COMPARISON_INCONCLUSIVE;
}

struct proportion proportion_select_baseline(struct proportion recent, struct proportion lifetime)
{
    return compute_log_ratio(recent, lifetime) >= DIFFERENCE_LOG_RATIO ? recent : lifetime;
}
