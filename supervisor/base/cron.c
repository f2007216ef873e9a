#include "supervisor/base/cron.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

constexpr int MINUTE = 60;
constexpr int HOUR = 3600;
constexpr int DAY = 86400;
constexpr int LAST_DAY = 0;
constexpr int SUNDAY_ALIAS = 7;

static const char *const months[] = { "january",  "february", "march",  "april",     "may",
                                      "june",     "july",     "august", "september", "october",
                                      "november", "december", nullptr };
static const char *const weekdays[] = { "sunday",   "monday", "tuesday",  "wednesday",
                                        "thursday", "friday", "saturday", nullptr };

static const struct cron_field_descriptor {
    const char *name;
    int min, max;
    const char *const *words; /* names of the values, starting at `min` */
} fields[CRON_FIELD_COUNT] = {
    [CRON_SECOND] = { "second", 0, 59 },       [CRON_MINUTE] = { "minute", 0, 59 },
    [CRON_HOUR] = { "hour", 0, 23 },           [CRON_DAY] = { "day", 1, 31 },
    [CRON_MONTH] = { "month", 1, 12, months }, [CRON_WEEKDAY] = { "weekday", 0, SUNDAY_ALIAS, weekdays },
};

static const struct {
    const char *name, *pattern;
} macros[] = {
    { "@yearly", "0 0 1 1 *" }, { "@annually", "0 0 1 1 *" }, { "@monthly", "0 0 1 * *" },
    { "@weekly", "0 0 * * 0" }, { "@daily", "0 0 * * *" },    { "@midnight", "0 0 * * *" },
    { "@hourly", "0 * * * *" },
};

static bool is_value_allowed(const struct cron *cron, enum cron_field field, int value)
{
    return cron->allowed_values[field] >> value & 1;
}

/* Each consume_ function advances *cursor past a token, and returns its value or -1 if it is invalid. */
static int consume_number(char **cursor, int min, int max)
{
    long value = isdigit((unsigned char)**cursor) ? strtol(*cursor, cursor, 10) : -1;
    return value >= min && value <= max ? (int)value : -1;
}

static int consume_value(char **cursor, const struct cron_field_descriptor *field)
{
    size_t length = 0;
    while (isalpha((unsigned char)(*cursor)[length]))
        length++;
    for (int i = 0; length >= 3 && field->words && field->words[i]; i++) {
        if (strncasecmp(*cursor, field->words[i], length) == 0) {
            *cursor += length;
            return field->min + i;
        }
    }
    return consume_number(cursor, field->min, field->max);
}

/* Returns the bit set of the values that one list item allows, or 0 if the item is invalid. */
static uint64_t parse_item(char *cursor, const struct cron_field_descriptor *field)
{
    if (field == &fields[CRON_DAY] && strcasecmp(cursor, "L") == 0)
        return 1 << LAST_DAY;
    int first = field->min, last = field->max, step = 1;
    if (*cursor == '*' || *cursor == '?') {
        cursor++;
    } else {
        first = consume_value(&cursor, field);
        if (*cursor == '-') {
            cursor++;
            last = consume_value(&cursor, field);
        } else if (*cursor != '/') {
            last = first;
        }
    }
    if (*cursor == '/') {
        cursor++;
        step = consume_number(&cursor, 1, field->max + 1);
    }
    if (field == &fields[CRON_WEEKDAY] && first > 0 && last == 0)
        last = SUNDAY_ALIAS;
    if (*cursor || first < 0 || step < 0)
        return 0;
    uint64_t bits = 0;
    for (int value = first; value <= last; value += step)
        bits |= UINT64_C(1) << value;
    return bits;
}

static int parse_field(char *list, const struct cron_field_descriptor *field, uint64_t *allowed,
                       struct error *err)
{
    *allowed = 0;
    for (char *item; (item = strsep(&list, ","));) {
        uint64_t bits = parse_item(item, field);
        if (!bits)
            return error_set(err, EINVAL, "\"%s\" is not a valid %s: use *, N, A-B or */STEP, from %d to %d",
                             item, field->name, field->min, field->max);
        *allowed |= bits;
    }
    return 0;
}

static bool has_valid_date(const struct cron *cron)
{
    static const int lengths[] = { 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 };
    for (int month = 1; month <= 12; month++) {
        uint64_t days = (UINT64_C(2) << lengths[month - 1]) - 1;
        if (is_value_allowed(cron, CRON_MONTH, month) &&
            (cron->matches_either_day || cron->allowed_values[CRON_DAY] & days))
            return true;
    }
    return false;
}

int cron_parse(const char *pattern, struct cron *cron, struct error *err)
{
    char text[CRON_MAX_LENGTH + 1], *words[CRON_FIELD_COUNT], *rest;
    for (size_t i = 0; i < countof(macros); i++)
        if (strcasecmp(pattern, macros[i].name) == 0)
            pattern = macros[i].pattern;
    if (!memccpy(text, pattern, '\0', sizeof text))
        return error_set(err, EINVAL, "a cron pattern may have at most %d characters", CRON_MAX_LENGTH);

    int count = 0;
    for (char *word = strtok_r(text, " \t\r\n", &rest); word;
         word = strtok_r(nullptr, " \t\r\n", &rest), count++)
        if (count < CRON_FIELD_COUNT)
            words[count] = word;
    if (count != CRON_FIELD_COUNT && count != CRON_FIELD_COUNT - 1)
        return error_set(err, EINVAL,
                         "\"%s\" is not a cron pattern: give minute, hour, day, month and weekday, as in "
                         "\"0 2 * * *\", and optionally seconds before them",
                         pattern);

    int first = CRON_FIELD_COUNT - count;
    struct cron parsed = {
        .allowed_values[CRON_SECOND] = 1,
        .matches_either_day =
            !strchr("*?", *words[CRON_DAY - first]) && !strchr("*?", *words[CRON_WEEKDAY - first]),
    };
    for (int i = first; i < CRON_FIELD_COUNT; i++)
        if (parse_field(words[i - first], &fields[i], &parsed.allowed_values[i], err) < 0)
            return -err->code;
    parsed.allowed_values[CRON_WEEKDAY] |= is_value_allowed(&parsed, CRON_WEEKDAY, SUNDAY_ALIAS);
    if (!has_valid_date(&parsed))
        return error_set(err, EINVAL, "\"%s\" names a date that never comes", pattern);
    *cron = parsed;
    return 0;
}

bool cron_is_hourly(const struct cron *cron)
{
    return cron->allowed_values[CRON_HOUR] == (1 << 24) - 1;
}

/* `local_time` is wall-clock time in seconds since the epoch, as if the time zone were UTC. */
static bool is_date_allowed(const struct cron *cron, time_t local_time)
{
    struct tm today, tomorrow;
    gmtime_r(&local_time, &today);
    gmtime_r(&(time_t){ local_time + DAY }, &tomorrow);
    bool day = is_value_allowed(cron, CRON_DAY, today.tm_mday) ||
               (tomorrow.tm_mday == 1 && is_value_allowed(cron, CRON_DAY, LAST_DAY));
    bool weekday = is_value_allowed(cron, CRON_WEEKDAY, today.tm_wday);
    return is_value_allowed(cron, CRON_MONTH, today.tm_mon + 1) &&
           (cron->matches_either_day ? day || weekday : day && weekday);
}

static time_t find_next_local_time(const struct cron *cron, time_t after)
{
    for (time_t local_time = MAX(after + 1, 0);;) {
        time_t skip = !is_date_allowed(cron, local_time)                                 ? DAY
                      : !is_value_allowed(cron, CRON_HOUR, local_time % DAY / HOUR)      ? HOUR
                      : !is_value_allowed(cron, CRON_MINUTE, local_time % HOUR / MINUTE) ? MINUTE
                                                                                         : 1;
        if (skip == 1 && is_value_allowed(cron, CRON_SECOND, local_time % MINUTE))
            return local_time;
        local_time += skip - local_time % skip;
    }
}

static time_t get_utc_offset(time_t instant)
{
    struct tm local;
    return localtime_r(&instant, &local) ? local.tm_gmtoff : 0;
}

/* Returns the time at which the UTC offset changes. It must differ between `lower` and `upper`. */
static time_t find_offset_transition(time_t lower, time_t upper)
{
    for (time_t offset = get_utc_offset(lower); upper - lower > 1;) {
        time_t middle = lower + (upper - lower) / 2;
        *(get_utc_offset(middle) == offset ? &lower : &upper) = middle;
    }
    return upper;
}

/* Returns the first UTC time at which the wall clock reaches or skips `local_time`. */
static time_t local_time_to_utc(time_t local_time)
{
    time_t before = get_utc_offset(local_time - DAY), after = get_utc_offset(local_time + DAY);
    if (get_utc_offset(local_time - before) == before)
        return local_time - before;
    if (get_utc_offset(local_time - after) == after)
        return local_time - after;
    return find_offset_transition(local_time - after, local_time - before);
}

static time_t find_next_time_of_day(const struct cron *cron, time_t after)
{
    for (time_t local_time = after + get_utc_offset(after);;) {
        local_time = find_next_local_time(cron, local_time);
        time_t instant = local_time_to_utc(local_time);
        if (instant > after)
            return instant;
    }
}

static time_t find_next_interval(const struct cron *cron, time_t after)
{
    for (time_t from = after + 1;;) {
        time_t offset = get_utc_offset(from),
               instant = find_next_local_time(cron, from - 1 + offset) - offset;
        if (get_utc_offset(instant) == offset)
            return instant;
        from = find_offset_transition(from, instant);
    }
}

static time_t find_next_match(const struct cron *cron, time_t after)
{
    return cron_is_hourly(cron) ? find_next_interval(cron, after) : find_next_time_of_day(cron, after);
}

/* libc has one global time zone, so TZ is overridden for the duration of a call. */
struct timezone_override {
    bool is_active;
    char *original_zone;
};

static struct timezone_override override_timezone(const char *zone)
{
    const char *original_zone = getenv("TZ");
    struct timezone_override override = { .original_zone =
                                              zone && original_zone ? strdup(original_zone) : nullptr };
    override.is_active = zone && (override.original_zone || !original_zone) && setenv("TZ", zone, 1) == 0;
    tzset();
    return override;
}

static void restore_timezone(struct timezone_override *override)
{
    if (override->is_active) {
        if (override->original_zone)
            setenv("TZ", override->original_zone, 1);
        else
            unsetenv("TZ");
        tzset();
    }
    free(override->original_zone);
}

time_t cron_get_next_match(const struct cron *cron, const char *zone, time_t after)
{
    struct timezone_override override = override_timezone(zone);
    time_t next = find_next_match(cron, after);
    restore_timezone(&override);
    return next;
}

int cron_count_matches(const struct cron *cron, const char *zone, time_t after, time_t until, int limit)
{
    struct timezone_override override = override_timezone(zone);
    int count = 0;
    while (count < limit && (after = find_next_match(cron, after)) <= until)
        count++;
    restore_timezone(&override);
    return count;
}
