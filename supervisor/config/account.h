/* Resolves user and group names to ids, so that the primary never needs a name service lookup. */
#pragma once

#include "supervisor/base/json.h"
#include "supervisor/config/raw_settings.h"

/* If `settings` contains `key`, stores the id of that group as `member` of `json`. */
[[nodiscard]] int account_resolve_group(const struct raw_settings *settings, const char *key, json_t *json,
                                        const char *member, struct error *err);
/* Sets the ids in `definition` from user, group and socket_group, and HOME, USER and LOGNAME in `env`. */
[[nodiscard]] int account_resolve_user(const struct raw_settings *app, json_t *definition, json_t *env,
                                       struct error *err);
