/* Parses a point in time from the command line, as for --since and --until. */
#pragma once

#include "supervisor/config/invocation.h"

/* Accepts a duration before `now_ms` ("90m", "2d ago"), "now", "today", "yesterday", the last occurrence of a
 * time of day ("03:00"), or a date with an optional time and zone ("2027-01-07T03:00:15.250Z"). Without a
 * zone a time is local. Returns false for any other `text`. */
[[nodiscard]] bool time_argument_parse(const char *text, int64_t now_ms, int64_t *epoch_ms);
/* Parses the value of the flag `name`. Leaves *epoch_ms unchanged if the flag is absent. Returns -EUSAGE for
 * an invalid value. */
[[nodiscard]] int time_argument_parse_flag(const struct invocation *invocation, const char *name,
                                           int64_t *epoch_ms, struct error *err);
