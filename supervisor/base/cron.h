/* Parses cron patterns and computes their matches in a time zone. */
#pragma once

#include "common/error.h"

enum cron_field { CRON_SECOND, CRON_MINUTE, CRON_HOUR, CRON_DAY, CRON_MONTH, CRON_WEEKDAY, CRON_FIELD_COUNT };
constexpr int CRON_MAX_LENGTH = 1024;

struct cron {
    uint64_t allowed_values[CRON_FIELD_COUNT]; /* one bit per value; day 0 is the month's last day */
    bool matches_either_day;                   /* day and weekday are both restricted, so either may match */
};

/* Accepts five fields, or six with seconds first: lists, ranges, steps, month and weekday names, and L for
 * the month's last day. Also accepts macros such as @hourly and @daily. Rejects a pattern that can never
 * match. */
[[nodiscard]] int cron_parse(const char *pattern, struct cron *cron, struct error *err);

/* Returns whether the pattern matches in every hour. Such a pattern is an interval, and keeps matching
 * across a UTC offset change. Any other pattern specifies times of day: a time that daylight saving skips
 * matches at the end of the gap, and a time that it repeats matches once. */
bool cron_is_hourly(const struct cron *cron);

/* Returns the first match later than `after`. `zone` is a TZ value, or nullptr for this process's time
 * zone. */
time_t cron_get_next_match(const struct cron *cron, const char *zone, time_t after);
/* Returns the number of matches in (`after`, `until`], capped at `limit`. */
int cron_count_matches(const struct cron *cron, const char *zone, time_t after, time_t until, int limit);
