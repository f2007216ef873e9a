#include "supervisor/base/scheduler_policy.h"

#include <ev.h>
#include <sched.h>

#include "common/util.h"

constexpr msec_t WINDOW_MS = 50;
constexpr unsigned BATCH_THRESHOLD = 50;

static ev_timer window_timer;
static unsigned connection_count;
static bool is_batch_scheduled;

/* Leaves any other policy, which the operator must have set, unchanged. */
static void set_batch_scheduling(bool is_enabled)
{
    if (is_enabled != is_batch_scheduled && (is_batch_scheduled || sched_getscheduler(0) == SCHED_OTHER) &&
        sched_setscheduler(0, is_enabled ? SCHED_BATCH : SCHED_OTHER, &(struct sched_param){}) == 0)
        is_batch_scheduled = is_enabled;
}

static void on_window_end(struct ev_loop *loop, ev_timer *timer, int)
{
    set_batch_scheduling(connection_count >= BATCH_THRESHOLD);
    if (!is_batch_scheduled)
        ev_timer_stop(loop, timer);
    connection_count = 0;
}

void scheduler_record_connection(void)
{
    connection_count++;
    if (ev_is_active(&window_timer))
        return;
    ev_timer_init(&window_timer, on_window_end, 0, msec_to_seconds(WINDOW_MS));
    ev_timer_again(EV_DEFAULT, &window_timer);
}

bool scheduler_is_batch_enabled(void)
{
    return is_batch_scheduled;
}
