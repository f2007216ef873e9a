/* Parses relaxed JSON: comments, unquoted keys, single quotes, trailing commas and line continuations. */
#pragma once

#include "supervisor/base/json.h"

/* Parses the normalized `text`; `path` is used in messages. Returns -EILSEQ for a NUL or invalid UTF-8. */
[[nodiscard]] int json5_parse(const char *text, const char *path, json_t **json, struct error *err);
