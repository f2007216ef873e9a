/* The state of one app of a PM2 file during conversion, and access to its keys. */
#pragma once

#include "supervisor/config/pm2.h"

struct pm2_app {
    const struct pm2_file *file;
    json_t *keys; /* by PM2's canonical names; no value is null */
    const char *label;
    struct raw_settings *settings;
    struct string_list *warnings;
};

PRINTF_LIKE(2) void pm2_warn(const struct pm2_app *app, const char *format, ...);
/* Formats a scalar as JavaScript does, and any other value as JSON. */
char *pm2_value_to_text(const json_t *value);
/* Returns the value of `key` as text, or nullptr if it is absent, false or empty. */
char *pm2_get_key_text(const struct pm2_app *app, const char *key);
bool pm2_is_key_enabled(const struct pm2_app *app, const char *key);

/* Sets name, cwd, command, interpreter and the settings that depend on exec_mode. */
[[nodiscard]] int pm2_convert_program(const struct pm2_app *app, struct error *err);

/* Whether `script`, which may be nullptr, names PM2's static file server. */
bool pm2_is_serve_script(const char *script);
/* Returns a new array of `apps`, which may be nullptr, and an app for each `static` entry of `content`. */
json_t *pm2_append_static_apps(const json_t *apps, const json_t *content);
