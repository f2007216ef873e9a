#include "supervisor/client/time_argument.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "supervisor/config/settings.h"

/* A number without a unit is refused, since it could be milliseconds, a year or an epoch time. */
static bool parse_age(const char *text, int64_t now_ms, int64_t *epoch_ms)
{
    char copy[64];
    size_t length = (size_t)snprintf(copy, sizeof copy, "%s", text + (*text == '-'));
    if (length == 0 || length >= sizeof copy)
        return false;
    if (length > 4 && strcmp(copy + length - 4, " ago") == 0)
        copy[length -= 4] = '\0';
    msec_t age_ms;
    if (!isalpha((unsigned char)copy[length - 1]) || parse_duration(copy, &age_ms, &(struct error){}) < 0)
        return false;
    *epoch_ms = now_ms - age_ms;
    return true;
}

/* Parses HH:MM[:SS[.FRACTION]]. Returns the rest of `text`, or nullptr. */
static const char *parse_time_of_day(const char *text, struct tm *date, int *milliseconds)
{
    text = strptime(text, "%H:%M", date);
    if (text && *text == ':')
        text = strptime(text, ":%S", date);
    if (text && *text == '.')
        for (int scale = 100; isdigit((unsigned char)*++text); scale /= 10)
            *milliseconds += (*text - '0') * scale;
    return text;
}

/* Returns -1 if `zone` is neither empty nor a zone, or if the month does not have that day. */
static time_t convert_date(struct tm date, const char *zone)
{
    struct tm normalized = date, offset = {};
    time_t utc_time = timegm(&normalized);
    if (normalized.tm_mday != date.tm_mday)
        return -1;
    date.tm_isdst = -1;
    if (!*zone)
        return mktime(&date);
    zone = strptime(zone, " %z", &offset);
    return zone && !*zone ? utc_time - offset.tm_gmtoff : -1;
}

bool time_argument_parse(const char *text, int64_t now_ms, int64_t *epoch_ms)
{
    if (parse_age(strcmp(text, "now") == 0 ? "0s" : text, now_ms, epoch_ms))
        return true;
    struct tm today, date = {};
    localtime_r(&(time_t){ now_ms / 1000 }, &today);
    int milliseconds = 0;
    const char *rest = strptime(text, "%Y-%m-%d", &date);
    bool has_date = rest, is_yesterday = strcmp(text, "yesterday") == 0;
    if (!has_date)
        date = (struct tm){ .tm_year = today.tm_year, .tm_mon = today.tm_mon, .tm_mday = today.tm_mday };
    if (has_date && (*rest == 'T' || *rest == ' '))
        rest = parse_time_of_day(rest + 1, &date, &milliseconds);
    else if (!has_date)
        rest =
            is_yesterday || strcmp(text, "today") == 0 ? "" : parse_time_of_day(text, &date, &milliseconds);
    time_t seconds = rest ? convert_date(date, rest) : -1;
    if (seconds >= 0 && !has_date && (is_yesterday || seconds > now_ms / 1000)) {
        date.tm_mday--;
        timegm(&date);
        seconds = convert_date(date, rest);
    }
    if (seconds >= 0)
        *epoch_ms = seconds * 1000 + milliseconds;
    return seconds >= 0;
}

int time_argument_parse_flag(const struct invocation *invocation, const char *name, int64_t *epoch_ms,
                             struct error *err)
{
    const char *text = invocation_get_flag(invocation, name);
    if (text && !time_argument_parse(text, clock_get_usec(CLOCK_REALTIME) / 1000, epoch_ms))
        return error_set(
            err, EUSAGE,
            "--%s takes an age such as 2h, or a time such as 03:00 or '2027-01-07 03:00', not '%s'", name,
            text);
    return 0;
}
