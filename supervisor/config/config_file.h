/* Recognizes and reads configuration targets: INI files, PM2 files and directories. */
#pragma once

#include "supervisor/config/resolve.h"

/* Returns the path of the default configuration file in `directory`, or nullptr. */
char *config_file_find_default(const char *directory);
/* Reads an INI file, a PM2 file or a directory. `env_name` selects a PM2 file's env_NAME, and may be
 * nullptr. */
[[nodiscard]] int config_file_read(const char *path, const char *env_name,
                                   const struct caller_context *caller, struct raw_config *raw_config,
                                   struct error *err);
