/* Formats measurements compactly for tables. Use each result as format_x(...).text within one expression. */
#pragma once

#include "supervisor/base/json.h"

struct formatted_value {
    char text[48];
};

PRINTF_LIKE(1) struct formatted_value format_value(const char *format, ...);
struct formatted_value format_bytes(int64_t bytes);      /* 512K, 45.2M */
struct formatted_value format_count(int64_t count);      /* 9999, 12.3k */
struct formatted_value format_duration(msec_t duration); /* 45s, 3m20s, 2d4h */
struct formatted_value format_latency(int64_t us);       /* 0.3ms, 2.1s */
struct formatted_value format_time(int64_t epoch_ms);    /* local time, in seconds */
/* Formats a status report's "last_exit", as "code 1" or "SIGSEGV". */
struct formatted_value format_exit(const json_t *last_exit);

/* Return the member `key` of `object`, or "" and 0 if it is missing. */
const char *get_text_member(const json_t *object, const char *key);
double get_number_member(const json_t *object, const char *key);
/* Returns the element of `array` whose "name" is `name`, or nullptr. */
json_t *find_by_name(const json_t *array, const char *name);
