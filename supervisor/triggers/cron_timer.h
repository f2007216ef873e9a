/* A timer that fires when a cron pattern is due by the wall clock, even if that clock is adjusted. */
#pragma once

#include <ev.h>

#include "supervisor/base/cron.h"

struct cron_timer {
    char *pattern, *time_zone; /* the timer is disabled if `pattern` is nullptr */
    struct cron cron;
    time_t due_time, checked_at;
    ev_timer timer;
    /* `missed_count` earlier due times were skipped, because the machine was suspended or the clock
     * jumped. */
    void (*on_due)(struct cron_timer *timer, int missed_count);
};

constexpr int CRON_TIMER_COUNT_LIMIT = 10000;

/* Keeps the due time if `pattern` and `time_zone` are unchanged. A null `pattern` disables the timer and
 * frees its strings. */
void cron_timer_set_pattern(struct cron_timer *timer, const char *pattern, const char *time_zone);
/* Restores a previous primary's `due_time`, which may be in the past. */
void cron_timer_set_due_time(struct cron_timer *timer, time_t due_time);
/* Advances due_time past `now`, and returns the number of due times since the last call. Reads no clock. */
int cron_timer_advance(struct cron_timer *timer, time_t now);
