/* Converts YAML, including anchors and merge keys, to JSON. */
#pragma once

#include "supervisor/base/json.h"

/* Parses the normalized `text`; `path` is used in messages. A scalar remains a string, unless it is null,
 * a boolean or an integer. */
[[nodiscard]] int yaml_file_parse(const char *text, const char *path, json_t **json, struct error *err);
