/* Parses the output of JSON.stringify, which may contain what jansson rejects: an integer over 64 bits, or an
 * unpaired surrogate. */
#pragma once

#include "supervisor/base/json.h"

/* Returns nullptr if `text` is invalid. */
json_t *parse_javascript_json(const char *text, size_t size);
