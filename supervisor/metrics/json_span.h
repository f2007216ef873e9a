/* Iterates over JSON text without allocating. A worker's metrics can be several megabytes, and a jansson
 * tree would take twenty times the memory and block the loop ten times as long. Skipped text is not
 * validated. */
#pragma once

#include "common/buffer.h"

/* The text of one value. A zeroed span means that the value is absent. */
struct json_span {
    const char *start, *end;
};

/* Sets `contents` to the text inside an array ('[') or object ('{'). Returns false if `value` has another
 * type. */
bool json_span_enter_container(struct json_span value, char opening_bracket, struct json_span *contents);
/* Both consume the next item of `contents`, and return false if there is none. Then contents->start equals
 * contents->end, unless the text is malformed. */
bool json_span_next_element(struct json_span *contents, struct json_span *value);
bool json_span_next_member(struct json_span *contents, struct json_span *key, struct json_span *value);
/* Sets values[i] to the member of `object` called names[i], or to an absent span. Returns false if
 * `object` is malformed. */
bool json_span_get_members(struct json_span object, const char *const *names, struct json_span *values,
                           size_t count);

/* Returns true if `value` is the string `text`, written without escapes. */
bool json_span_equals_string(struct json_span value, const char *text);
/* Appends a decoded string, or a number, true, false or null verbatim, followed by a NUL. Returns false
 * for any other value, and for a string that contains a NUL or is not UTF-8. */
bool json_span_to_text(struct json_span value, struct buffer *text);
/* Parses a number, or a string such as "+Inf". Returns NAN for anything else. */
double json_span_to_number(struct json_span value);
