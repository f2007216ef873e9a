/* Formats the numbers and messages of drill and comparison reports. */
#pragma once

#include "supervisor/client/format.h"

typedef struct formatted_value value_formatter(int64_t value);

struct formatted_value format_microseconds(int64_t us); /* 85µs, 1.2ms, 2.1s */
struct formatted_value format_nanoseconds(int64_t ns);  /* 8.5µs */
struct formatted_value format_factor(int64_t percent);  /* 1.25x */
/* Formats the member `key` with `format`; a null member gives a dash. */
struct formatted_value format_report_member(const json_t *object, const char *key, value_formatter *format);

/* Returns a JSON integer, or null if `value` is negative. */
json_t *json_from_optional_count(int64_t value);
/* Prints to stderr, because stdout is reserved for the report. Prints nothing with --silent. */
PRINTF_LIKE(1) void lab_print_progress(const char *format, ...);
PRINTF_LIKE(2) void report_add_message(json_t *list, const char *format, ...);
/* Appends a description of a report's "load", such as "GET /, 200 requests a second, ...". */
void report_describe_load(struct buffer *text, const json_t *load);
