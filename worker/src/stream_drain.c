#include "worker/src/stream_drain.h"

constexpr msec_t MAX_CLOSE_INTERVAL_MS = 100;
constexpr msec_t MAX_CLOSE_PERIOD_MS = 10000;
/* An event stream may be finite, so the last one is closed only at this percentage of drain_timeout. */
constexpr msec_t EVENT_STREAM_DEADLINE_PERCENT = 95;

struct close_schedule {
    int64_t max_count; /* of streams that were open at once */
    bool (*matches)(enum activity activity);
    bool is_deferred; /* it ends near drain_timeout, instead of starting with the drain */
};

static bool is_endless(enum activity activity)
{
    return activity == ACTIVITY_ENDLESS_STREAM;
}

static bool is_event_stream(enum activity activity)
{
    return activity == ACTIVITY_EVENT_STREAM || activity == ACTIVITY_EVENT_SOURCE;
}

static void apply_schedule(struct close_schedule *schedule, msec_t started_at)
{
    int64_t count = 0;
    for (struct drover_connection *connection = connections_get_first(); connection;
         connection = connection_get_next(connection))
        count += schedule->matches(connection_get_activity(connection));
    schedule->max_count = MAX(schedule->max_count, count);
    msec_t period = MIN(schedule->max_count * MAX_CLOSE_INTERVAL_MS, MAX_CLOSE_PERIOD_MS);
    period = MAX(MIN(period, runtime.drain_timeout / 2), 1);
    msec_t duration =
        schedule->is_deferred ? runtime.drain_timeout * EVENT_STREAM_DEADLINE_PERCENT / 100 : period;
    msec_t remaining_time = MIN(MAX(started_at + duration - get_time_ms(), 0), period);
    int64_t allowed_count = howmany(remaining_time * schedule->max_count, period);

    /* The list starts with the newest connections, which are the most likely to be finite. */
    for (struct drover_connection *connection = connections_get_first(); connection && count > 0;
         connection = connection_get_next(connection))
        if (schedule->matches(connection_get_activity(connection)) && allowed_count-- <= 0)
            connection_abort(connection);
}

void streams_close_due(msec_t started_at)
{
    static struct close_schedule schedules[] = { { .matches = is_endless },
                                                 { .matches = is_event_stream, .is_deferred = true } };
    for (size_t i = 0; i < countof(schedules); i++)
        apply_schedule(&schedules[i], started_at);
}
