/* Orders the buckets of a histogram that have the same labels. Workers of different releases may report
 * different bounds, and the merged buckets must stay sorted and cumulative. The top bucket is le="+Inf".
 * A series that is not a bucket has no neighbours, and these functions leave it unchanged. */
#pragma once

#include "supervisor/metrics/series.h"

/* Writes `key` to `top_key` with +Inf as its bound. Returns false unless `key` has a finite bound. */
bool bucket_format_top_key(const char *key, char *top_key, size_t size);
void bucket_link(struct series *bucket, struct series *top_bucket);
void bucket_unlink(struct series *bucket);
/* Returns whether `series` is a top bucket, and a worker reports a bucket below it. */
bool bucket_is_required(const struct series *series);
/* Raises the total of `bucket` to that of the next lower one. That is all that is known of the observations
 * that were made before a worker had its bound. */
void bucket_inherit_total(struct series *bucket);
/* If a worker reports `top_bucket`, hides the buckets below it that none reports. */
void bucket_hide_obsolete(struct series *top_bucket);
