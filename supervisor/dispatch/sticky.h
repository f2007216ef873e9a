/* Maps a client address to a bucket, and a bucket to a slot. steering_program.c computes the same bucket
 * in BPF. */
#pragma once

#include "supervisor/config/config.h"

constexpr int STICKY_BUCKET_BITS = 8;
constexpr int STICKY_BUCKET_COUNT = 1 << STICKY_BUCKET_BITS;
constexpr int STICKY_MIX_SHIFT = 15;
#define STICKY_MULTIPLIER 0x9e3779b1U

unsigned sticky_get_bucket(const struct address *client);
/* Assigns the buckets evenly to `slot_count` slots. Adding or removing a slot moves only that slot's
 * buckets. */
void sticky_assign_buckets(int slot_count, uint8_t owners[STICKY_BUCKET_COUNT]);
