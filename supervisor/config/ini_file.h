/* Parses and prints drover's INI format. */
#pragma once

#include "supervisor/config/raw_settings.h"

/* Adds the sections of the normalized `text` to `raw_config`. The absolute `path` is used in messages and
 * as the base of relative paths. Returns the number of sections, or a negative errno. */
[[nodiscard]] int ini_file_parse(const char *text, const char *path, struct raw_config *raw_config,
                                 struct error *err);
/* Returns whether `head`, the start of a file, begins with an [app] or [drover] section. */
bool ini_file_is_recognized(const char *head);
/* Appends the section of `app` to `text`. Parsing it gives the same entries. */
void ini_file_print(const struct raw_settings *app, struct buffer *text);
