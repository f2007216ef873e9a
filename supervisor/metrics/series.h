/* The table of app-defined series. All apps share it, because a scrape may declare a metric name only
 * once. */
#pragma once

#include "supervisor/metrics/sample_reader.h"

/* Limits per app. */
constexpr int SERIES_LIMIT = 250000;
constexpr int SERIES_BYTES_LIMIT = 64 << 20;

/* One app's usage of the table. */
struct series_owner {
    size_t count, bytes;
};

/* Families and series share one hash table, keyed by `text`. */
struct series_table_entry {
    struct series_table_entry *next_in_bucket;
    const char *text;
    uint32_t hash;
};

struct series {
    struct series_table_entry entry;
    struct series *next; /* in its family, oldest first */
    struct metric_family *family;
    struct series_owner *owner;
    enum merge_mode merge_mode;
    unsigned reporter_count; /* the running workers that report it */
    bool is_hidden; /* not exported: it occurs only in an incomplete report, or is an obsolete bucket */
    double value;
    /* The neighbours of a histogram bucket among the buckets with the same labels, in the order of `le`. */
    struct series *lower_bucket, *higher_bucket;

    /* Scratch values for code that iterates over samples. `mark` is 0 between iterations. */
    unsigned mark;
    double previous_value;
};

struct metric_family {
    struct series_table_entry entry;
    struct metric_family *next;
    struct series *first, **end;
    enum metric_type type;
    const char *help;
};

const struct metric_family *series_get_first_family(void);
/* Returns nullptr if `owner` is at its limit, a metric of another type has the name, or allocation fails. */
struct series *series_get_or_create(struct series_owner *owner, const struct metric_sample *sample);
bool series_owner_is_full(const struct series_owner *owner);
/* Frees the series of `owner` that no worker reports. Cumulative series are kept unless `include_counters`
 * is set. */
void series_prune(struct series_owner *owner, bool include_counters);
/* Appends every series that is a counter or has a reporter, except obsolete histogram buckets. */
void series_print(struct buffer *text);
