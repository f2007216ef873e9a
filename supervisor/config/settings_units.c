/* Parsers for durations, sizes, booleans, signals and worker counts, shared by settings and command flags. */
#include <ctype.h>
#include <signal.h>
#include <string.h>

#include "supervisor/base/resource_limits.h"
#include "supervisor/config/settings.h"

constexpr double MAX_QUANTITY = 1e15;

struct quantity_unit {
    const char *names;
    int64_t factor;
};

static const struct quantity_unit time_units[] = {
    { "ms msec millisecond milliseconds", 1 },
    { "s sec secs second seconds", 1000 },
    { "m min mins minute minutes", 60000 },
    { "h hr hour hours", 3600000 },
    { "d day days", 86400000 },
    {},
};

static const struct quantity_unit size_units[] = {
    { "b byte bytes", 1 },      { "k kb ki kib", 1 << 10 },          { "m mb mi mib", 1 << 20 },
    { "g gb gi gib", 1 << 30 }, { "t tb ti tib", INT64_C(1) << 40 }, {},
};

static bool is_token_in_list(const char *text, size_t length, const char *words)
{
    char word[16] = "";
    if (length >= sizeof word)
        return false;
    for (size_t i = 0; i < length; i++)
        word[i] = (char)tolower((unsigned char)text[i]);
    return is_word_in_list(word, words);
}

static bool is_one_of(const char *text, const char *words)
{
    return is_token_in_list(text, strlen(text), words);
}

/* Avoids strtod, which depends on the locale and accepts exponents, signs and "nan". */
static bool consume_decimal(const char **text, double *value)
{
    const char *cursor = *text;
    double mantissa = 0, scale = 1;
    for (; isdigit((unsigned char)*cursor); cursor++)
        mantissa = mantissa * 10 + (*cursor - '0');
    if (*cursor == '.' && isdigit((unsigned char)cursor[1]))
        for (cursor++; isdigit((unsigned char)*cursor); cursor++, scale *= 10)
            mantissa = mantissa * 10 + (*cursor - '0');
    if (cursor == *text)
        return false;
    *value = mantissa / scale;
    *text = cursor + strspn(cursor, " ");
    return true;
}

/* Parses one or more numbers, each followed by one of `units`, and stores their sum in `total`. */
static bool parse_quantity(const char *text, const struct quantity_unit *units, int64_t *total)
{
    double sum = 0, value;
    do {
        if (!consume_decimal(&text, &value))
            return false;
        size_t length = strcspn(text, "0123456789. ");
        const struct quantity_unit *unit = units;
        while (unit->names && !is_token_in_list(text, length, unit->names))
            unit++;
        if (!unit->names)
            return false;
        sum += value * (double)unit->factor;
        text += length + strspn(text + length, " ");
    } while (*text);
    if (!(sum <= MAX_QUANTITY))
        return false;
    *total = (int64_t)sum + ((double)(int64_t)sum + 0.5 <= sum);
    return true;
}

int parse_duration(const char *text, msec_t *duration, struct error *err)
{
    const char *rest = text;
    double number;
    if (is_one_of(text, "0 off never none no false"))
        *duration = 0;
    else if (consume_decimal(&rest, &number) && !*rest)
        return error_set(err, EINVAL, "%s needs a unit: %ss or %sms", text, text, text);
    else if (!parse_quantity(text, time_units, duration))
        return error_set(err, EINVAL, "\"%s\" is not a duration such as 500ms, 30s, 5m, 2h or 1d", text);
    return 0;
}

int parse_size(const char *text, int64_t *bytes, struct error *err)
{
    const char *rest = text;
    double number;
    if (is_one_of(text, "off none no false unlimited"))
        *bytes = 0;
    else if (consume_decimal(&rest, &number) && !*rest && !strchr(text, '.') && number <= MAX_QUANTITY)
        *bytes = (int64_t)number;
    else if (!parse_quantity(text, size_units, bytes))
        return error_set(err, EINVAL, "\"%s\" is not a size such as 512K, 300M or 1.5G", text);
    return 0;
}

int parse_bool(const char *text, bool *value, struct error *err)
{
    bool is_true = is_one_of(text, "true yes on 1");
    if (!is_true && !is_one_of(text, "false no off 0"))
        return error_set(err, EINVAL, "\"%s\" is neither true nor false", text);
    *value = is_true;
    return 0;
}

int parse_signal(const char *text, int *signal, struct error *err)
{
    const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    char *end;
    long number = strtol(text, &end, 10);
    for (int candidate = 1; candidate < NSIG; candidate++) {
        const char *abbreviation = sigabbrev_np(candidate);
        if (*end ? abbreviation && strcasecmp(name, abbreviation) == 0 : number == candidate) {
            *signal = candidate;
            return 0;
        }
    }
    return error_set(err, EINVAL, "\"%s\" is not a signal such as SIGTERM, INT or 15", text);
}

/* The result is cached for CACHE_TTL_US, because a configuration file may need it for every app. */
static int count_cpus(void)
{
    constexpr int64_t CACHE_TTL_US = 100000;
    static struct resource_limits limits;
    static int64_t expiry_us;
    int64_t now = clock_get_usec(CLOCK_MONOTONIC);
    if (now >= expiry_us) {
        resource_limits_read("", &limits);
        expiry_us = now + CACHE_TTL_US;
    }
    return limits.cpu_count;
}

static bool parse_worker_count(const char *text, size_t length, int *count)
{
    text += strspn(text, " ");
    length = MIN(length, strcspn(text, " "));
    char *end = nullptr;
    long number = is_token_in_list(text, length, "auto max") ? 0 : strtol(text, &end, 10);
    if ((end && (end == text || end != text + length)) || number > MAX_WORKERS || number < -MAX_WORKERS)
        return false;
    *count = (int)(number > 0 ? number : MAX(MIN(count_cpus(), MAX_WORKERS) + number, 1));
    return true;
}

int parse_workers(const char *text, struct worker_range *workers, struct error *err)
{
    const char *range_separator = strstr(text, "..");
    const char *upper = range_separator ? range_separator + 2 + strspn(range_separator + 2, " ") : text;
    struct worker_range range;
    if (strchr(upper, ' ') || !parse_worker_count(upper, strlen(upper), &range.max) ||
        (range_separator && !parse_worker_count(text, range_separator - text, &range.min)))
        return error_set(err, EINVAL, "\"%s\" is not a number up to %d, auto, -N or MIN..MAX", text,
                         MAX_WORKERS);
    if (!range_separator)
        range.min = range.max;
    if (range_separator && strtol(text, nullptr, 10) == 0 && isdigit((unsigned char)*text))
        return error_set(err, EINVAL, "the range %s must start at 1 or more", text);
    if (range.min > range.max && strtol(text, nullptr, 10) > 0 && strtol(upper, nullptr, 10) > 0)
        return error_set(err, EINVAL, "the range %s ends below its start", text);
    /* If the bounds conflict, the explicit number overrides the one derived from the CPU count. */
    if (range.min > range.max)
        range.min = range.max = strtol(upper, nullptr, 10) > 0 ? range.max : range.min;
    *workers = range;
    return 0;
}
