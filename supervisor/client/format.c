#include "supervisor/client/format.h"

#include <stdarg.h>
#include <string.h>

struct formatted_value format_value(const char *format, ...)
{
    struct formatted_value result;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

static struct formatted_value format_scaled(double value, double base, const char *units)
{
    value /= base;
    for (; value >= 999.5 && units[1]; units++)
        value /= base;
    return format_value("%.*f%c", value < 99.95 ? 1 : 0, value, *units);
}

struct formatted_value format_bytes(int64_t bytes)
{
    return format_scaled((double)bytes, 1024, "KMGTPE");
}

struct formatted_value format_count(int64_t count)
{
    return count < 10000 ? format_value("%d", (int)MAX(count, 0))
                         : format_scaled((double)count, 1000, "kMGTPE");
}

struct formatted_value format_duration(msec_t duration)
{
    long long seconds = MAX(duration, 0) / 1000, minutes = seconds / 60, hours = minutes / 60;
    if (hours >= 24)
        return format_value("%lldd%lldh", hours / 24, hours % 24);
    if (hours > 0)
        return format_value("%lldh%lldm", hours, minutes % 60);
    return minutes > 0 ? format_value("%lldm%llds", minutes, seconds % 60) : format_value("%llds", seconds);
}

struct formatted_value format_latency(int64_t us)
{
    if (us >= 999500)
        return format_value("%.1fs", (double)us / 1e6);
    return format_value("%.*fms", us < 9950 ? 1 : 0, (double)us / 1e3);
}

struct formatted_value format_time(int64_t epoch_ms)
{
    struct formatted_value result = { "" };
    time_t seconds = epoch_ms / 1000;
    struct tm local;
    if (localtime_r(&seconds, &local))
        strftime(result.text, sizeof result.text, "%Y-%m-%d %H:%M:%S", &local);
    return result;
}

struct formatted_value format_exit(const json_t *last_exit)
{
    int signal = (int)json_get_integer(last_exit, "signal");
    if (signal == 0)
        return format_value("code %d", (int)json_get_integer(last_exit, "code"));
    return sigabbrev_np(signal) ? format_value("SIG%s", sigabbrev_np(signal))
                                : format_value("signal %d", signal);
}

const char *get_text_member(const json_t *object, const char *key)
{
    const char *text = json_get_string(object, key);
    return text ? text : "";
}

double get_number_member(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

json_t *find_by_name(const json_t *array, const char *name)
{
    size_t i;
    json_t *element;
    json_array_foreach (array, i, element)
        if (strcmp(get_text_member(element, "name"), name) == 0)
            return element;
    return nullptr;
}
