#include "supervisor/base/clock.h"

/* The watchdog wakes the loop every second, so a longer gap means that the primary was not running. */
constexpr msec_t MAX_SLEEP_MS = 1250;

msec_t clock_paused_ms;

msec_t clock_get_ms(void)
{
    static msec_t previous_ms;
    msec_t monotonic_ms = clock_get_usec(CLOCK_MONOTONIC) / 1000;
    if (previous_ms && monotonic_ms - previous_ms > MAX_SLEEP_MS)
        clock_paused_ms += monotonic_ms - previous_ms;
    previous_ms = monotonic_ms;
    return monotonic_ms - clock_paused_ms;
}
