/* Resolves the config sources of apps that are already registered with a primary, or saved. */
#pragma once

#include "supervisor/client/control_client.h"

/* Resolves `source`, prints its warnings, and keeps only the apps whose names are keys of `names`. Returns
 * -ENOENT if `source` no longer defines one of them. Release *resolved_config even after a failure. */
[[nodiscard]] int resolve_named_apps(const json_t *source, const json_t *names, json_t **resolved_config,
                                     struct error *err);
/* Restricts `source` to the app `name`, so that its flags affect no other app, and appends the resolved
 * config to `resolved_configs`. */
[[nodiscard]] int resolve_single_app(json_t *source, const char *name, json_t *resolved_configs,
                                     struct error *err);
/* Appends the resolved configs for redeploying the file `new_source`. Each app in `sources`, which may be
 * nullptr, keeps the flags that `new_source` does not override and, if `keep_environment` is true, its
 * environment. */
[[nodiscard]] int resolve_for_redeploy(const json_t *new_source, const json_t *sources, bool keep_environment,
                                       json_t *resolved_configs, struct error *err);
/* Sets *sources to the result of the "sources" request. */
[[nodiscard]] int fetch_config_sources(struct client *client, json_t **sources, struct error *err);
