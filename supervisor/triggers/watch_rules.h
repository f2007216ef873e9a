/* Matches paths against `watch`, `ignore_watch` and `watch_extensions`. All paths are absolute. */
#pragma once

#include "supervisor/config/config.h"

/* Returns the length of the prefix of a `watch` item before its first wildcard component, without a
 * trailing slash. */
size_t watch_get_base_length(const char *item);
/* Whether a change to the file `path` triggers a reload. */
bool watch_matches_file(const struct app_config *config, const char *path);
/* Whether the directory `path` or its subdirectories may contain such files. */
bool watch_matches_directory(const struct app_config *config, const char *path);
