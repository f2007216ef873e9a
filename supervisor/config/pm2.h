/* Converts PM2's ecosystem files and process dumps to drover's settings. */
#pragma once

#include "supervisor/config/resolve.h"

struct pm2_file {
    const char *path;     /* absolute */
    const char *env_name; /* the argument of --env, or nullptr */
    const struct caller_context *caller;
    json_t *content;
    json_t *variables; /* set in process.env by the file's code, or nullptr */
};

bool pm2_is_file_name(const char *path);
/* Reads or evaluates the file. The caller releases `content` and `variables`. */
[[nodiscard]] int pm2_load(struct pm2_file *file, struct error *err);
[[nodiscard]] int pm2_convert(const struct pm2_file *file, struct raw_config *raw_config, struct error *err);
/* Emulates PM2's fork mode: a replacement does not overlap the old worker, and workers bind their own
 * sockets. */
void pm2_set_fork_mode(struct raw_settings *settings);
/* Applies the effect that PM2's boolean option `key` has on other settings, if it has any. */
void pm2_apply_flag(struct raw_settings *settings, const char *key, const char *text);

/* Sets `result` to a new app object with `settings`, whose program gets `args`. */
[[nodiscard]] int pm2_export_app(const struct raw_settings *settings, const struct string_list *args,
                                 json_t **result, struct error *err);

/* Returns the apps of a dump.pm2 or of `pm2 jlist` in ecosystem format, or nullptr for other `content`. */
json_t *pm2_dump_extract_apps(const json_t *content);
