/* An app that a client starts has no file that drover could read again, so the bridge writes a PM2 file for
 * it in the state directory. Its variables are not in that file: they are the environment of `drover start`,
 * so that `updateEnv` can override them. */
#pragma once

#include "supervisor/base/json.h"

/* Returns the path of the file of the app `name`. The caller frees it. Returns nullptr on failure. */
char *app_file_get_path(const char *name, struct error *err);
/* Converts the argument of `prepare` to a new app object. Returns nullptr if it has no script. */
json_t *app_file_convert_record(const json_t *record);
/* Copies into `app` the settings that a restart can change, from its `current_conf`. */
void app_file_merge_settings(json_t *app, const json_t *current_conf);
/* Atomically replaces the file, which only its owner can read. */
[[nodiscard]] int app_file_write(const char *path, const json_t *app, struct error *err);
