/* Builds a config source from the command line, and resolves it; app_definition.h describes both formats.
 * This module reads files, so only the CLI uses it.
 * Each json_t ** parameter receives a new reference on success. */
#pragma once

#include "supervisor/base/json.h"
#include "supervisor/config/invocation.h"

/* Captures the target (argv[0]), its arguments (the other words, and those after --), the settings, and
 * this process's working directory and environment. Without a target, uses drover.ini or
 * ecosystem.config.js. Returns -EUSAGE for a flag with an invalid value. */
[[nodiscard]] int config_source_from_invocation(const struct invocation *invocation, json_t **source,
                                                struct error *err);
/* Returns whether `target` is an INI file, a PM2 file or a directory of INI files, rather than a program. */
bool target_is_config(const char *target);
/* Returns this process's environment, in the format of a source's "env". */
json_t *config_source_capture_environment(void);
/* Sets `key` for every app of `source`, replacing any flag for it. "env.NAME" sets a variable, and "only"
 * selects apps. */
[[nodiscard]] int config_source_override(json_t *source, const char *key, const char *text,
                                         struct error *err);
/* Copies the --env flags of `previous` for which `source` has no flag of the same block or variable. */
void config_source_inherit_env_flags(json_t *source, const json_t *previous);

/* Resolves `source`. Each element of "apps" has a "name"; app_definition_from_json parses the rest. */
[[nodiscard]] int config_source_resolve(const json_t *source, json_t **resolved_config, struct error *err);
/* Builds and resolves the source of `invocation`, and prints the warnings to stderr. */
[[nodiscard]] int resolved_config_from_invocation(const struct invocation *invocation,
                                                  json_t **resolved_config, struct error *err);
void resolved_config_print_warnings(const json_t *resolved_config);
/* Overrides `key` in the source of `resolved_config`, and resolves it again in place. */
[[nodiscard]] int resolved_config_override(json_t *resolved_config, const char *key, const char *text,
                                           struct error *err);
/* Appends the INI equivalent of the source's PM2 file to `ini`, and prints its warnings. */
[[nodiscard]] int config_source_convert_to_ini(const json_t *source, struct buffer *ini, struct error *err);
/* Converts the source of a program, not of a file, to the object of the app `name` in a PM2 file. */
[[nodiscard]] int config_source_convert_to_pm2(const json_t *source, const char *name, json_t **app,
                                               struct error *err);
