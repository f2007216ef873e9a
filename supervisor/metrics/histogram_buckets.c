#include "supervisor/metrics/histogram_buckets.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

struct bucket_bound {
    double value;
    const char *start, *end; /* its text in the key */
};

/* The value is NaN if `key` has no numeric label `le`. */
static struct bucket_bound parse_bound(const char *key)
{
    static constexpr char prefix[] = ",le=\"";
    /* The prefix also matches the end of a label value, but no number follows it there. */
    for (const char *start = key; (start = strstr(start, prefix));) {
        char *end;
        start += strlen(prefix);
        double value = strtod(start, &end);
        if (end > start && *end == '"')
            return (struct bucket_bound){ value, start, end };
    }
    return (struct bucket_bound){ .value = NAN };
}

bool bucket_format_top_key(const char *key, char *top_key, size_t size)
{
    struct bucket_bound bound = parse_bound(key);
    return isfinite(bound.value) &&
           (size_t)snprintf(top_key, size, "%.*s+Inf%s", (int)(bound.start - key), key, bound.end) < size;
}

void bucket_link(struct series *bucket, struct series *top_bucket)
{
    double bound = parse_bound(bucket->entry.text).value;
    struct series *higher = top_bucket;
    while (higher->lower_bucket && parse_bound(higher->lower_bucket->entry.text).value > bound)
        higher = higher->lower_bucket;
    bucket->higher_bucket = higher;
    bucket->lower_bucket = higher->lower_bucket;
    higher->lower_bucket = bucket;
    if (bucket->lower_bucket)
        bucket->lower_bucket->higher_bucket = bucket;
}

void bucket_unlink(struct series *bucket)
{
    if (bucket->lower_bucket)
        bucket->lower_bucket->higher_bucket = bucket->higher_bucket;
    if (bucket->higher_bucket)
        bucket->higher_bucket->lower_bucket = bucket->lower_bucket;
}

bool bucket_is_required(const struct series *series)
{
    if (series->higher_bucket)
        return false;
    for (const struct series *bucket = series->lower_bucket; bucket; bucket = bucket->lower_bucket)
        if (bucket->reporter_count)
            return true;
    return false;
}

void bucket_inherit_total(struct series *bucket)
{
    const struct series *lower = bucket->lower_bucket;
    while (lower && lower->is_hidden)
        lower = lower->lower_bucket;
    if (lower && bucket->merge_mode == MERGE_COUNTER)
        bucket->value = MAX(bucket->value, lower->value);
}

void bucket_hide_obsolete(struct series *top_bucket)
{
    for (struct series *bucket = top_bucket->lower_bucket; bucket; bucket = bucket->lower_bucket)
        bucket->is_hidden |= top_bucket->reporter_count && !bucket->reporter_count;
}
