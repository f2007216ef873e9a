/* Reads a Procfile: one `NAME: COMMAND` line for each app. */
#pragma once

#include "supervisor/config/resolve.h"

/* Whether `path` is named Procfile, or has a variant's name such as Procfile.dev. */
bool procfile_is_file_name(const char *path);
/* Adds the apps of the absolute `path` to `raw_config`, and a default PORT to the environment of `caller`. */
[[nodiscard]] int procfile_read(const char *path, const struct caller_context *caller,
                                struct raw_config *raw_config, struct error *err);
