#include "supervisor/triggers/cron_timer.h"

#include <string.h>

/* libev's timers are monotonic, so this bounds the delay until a wall clock change is detected. */
constexpr time_t CHECK_INTERVAL_S = 60;
/* A smaller backward step of the clock is treated as a correction, and repeats no run. */
constexpr time_t MAX_CORRECTION_S = 3 * 3600;
constexpr time_t MAX_HOURLY_CORRECTION_S = 60;

int cron_timer_advance(struct cron_timer *timer, time_t now)
{
    time_t backward_step = timer->checked_at - now;
    int count = 0;
    if (now >= timer->due_time)
        count = 1 + (now > timer->due_time ? cron_count_matches(&timer->cron, timer->time_zone,
                                                                timer->due_time, now, CRON_TIMER_COUNT_LIMIT)
                                           : 0);
    if (count > 0 ||
        backward_step > (cron_is_hourly(&timer->cron) ? MAX_HOURLY_CORRECTION_S : MAX_CORRECTION_S))
        timer->due_time = cron_get_next_match(&timer->cron, timer->time_zone, now);
    timer->checked_at = now;
    return count;
}

static void arm_timer(struct cron_timer *timer)
{
    ev_now_update(EV_DEFAULT);
    ev_timer_stop(EV_DEFAULT, &timer->timer);
    ev_timer_set(&timer->timer, MIN((double)timer->due_time - ev_time(), CHECK_INTERVAL_S), 0);
    ev_timer_start(EV_DEFAULT, &timer->timer);
}

static void on_timer(struct ev_loop *, ev_timer *watcher, int)
{
    struct cron_timer *timer = CONTAINER_OF(watcher, struct cron_timer, timer);
    int count = cron_timer_advance(timer, (time_t)ev_time());
    arm_timer(timer);
    if (count > 0)
        timer->on_due(timer, count - 1);
}

static bool are_strings_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

void cron_timer_set_pattern(struct cron_timer *timer, const char *pattern, const char *time_zone)
{
    if (pattern && are_strings_equal(pattern, timer->pattern) &&
        are_strings_equal(time_zone, timer->time_zone))
        return;
    ev_timer_stop(EV_DEFAULT, &timer->timer);
    free(timer->pattern);
    free(timer->time_zone);
    *timer = (struct cron_timer){ .on_due = timer->on_due };

    struct error err;
    if (!pattern || cron_parse(pattern, &timer->cron, &err) < 0 ||
        (time_zone && !(timer->time_zone = strdup(time_zone))) || !(timer->pattern = strdup(pattern)))
        return;
    ev_init(&timer->timer, on_timer);
    timer->checked_at = (time_t)ev_time();
    timer->due_time = cron_get_next_match(&timer->cron, time_zone, timer->checked_at);
    arm_timer(timer);
}

void cron_timer_set_due_time(struct cron_timer *timer, time_t due_time)
{
    if (timer->pattern && due_time > 0) {
        timer->due_time = due_time;
        arm_timer(timer);
    }
}
