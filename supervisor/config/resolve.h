/* Resolves raw settings into the parts of a resolved config. The functions modify the raw settings that
 * they receive. */
#pragma once

#include <string.h>

#include "supervisor/base/json.h"
#include "supervisor/config/raw_settings.h"

constexpr int CONFIG_SOURCE_VERSION = 1;

struct caller_context {
    char *cwd;
    char *release_directory; /* replaces the cwd of a deployed app; or nullptr */
    json_t *env;             /* in the representation of environment.h */
    struct string_list args; /* appended to the app's command */
};

[[nodiscard]] int resolve_app(struct raw_settings *app, const struct caller_context *caller,
                              json_t **definition, struct string_list *warnings, struct error *err);
[[nodiscard]] int resolve_primary(struct raw_settings *primary, const struct caller_context *caller,
                                  json_t **json, struct error *err);
/* Rejects settings that conflict, within an app or between apps. `origins` has one message prefix per app. */
[[nodiscard]] int resolved_config_validate(const json_t *resolved_config, const struct string_list *origins,
                                           struct error *err);
/* Warns of unwritable log paths. It is not an error, because the primary may have more privileges than the
 * caller. */
void app_definition_check_log_paths(const json_t *definition, struct string_list *warnings);

json_t *bytes_to_json(const char *text);
json_t *string_list_to_json(const struct string_list *list);

/* --env NAME selects a block of a PM2 file, and --env NAME=VALUE sets a variable. */
static inline bool is_env_block_flag(const char *key, const char *text)
{
    return strcmp(key, "env") == 0 && !strchr(text, '=');
}
