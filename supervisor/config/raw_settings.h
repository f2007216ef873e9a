/* Settings as text, before paths, programs and users are resolved. INI files, PM2 files and flags are all
 * converted to this form. */
#pragma once

#include "supervisor/config/settings.h"
#include "supervisor/config/text.h"

constexpr int MAX_APPS = 10000;
constexpr int MAX_ENTRIES = 10000;

/* One value, or one item of a list. */
struct raw_setting {
    const struct setting *setting;
    char *text;
    char *base_directory; /* base of a relative path */
};

struct raw_settings {
    struct raw_setting *entries;
    size_t count;
    char *default_cwd;
    char *origin; /* FILE:LINE or FILE, for messages; nullptr for a command line */
    bool is_from_pm2_file;
    bool is_excluded; /* by --only */
};

struct raw_config {
    struct raw_settings *apps;
    size_t app_count;
    struct raw_settings primary;
    struct string_list warnings;
};

/* Appends an app. The pointer is valid until the next call. Returns nullptr and sets `err` beyond
 * MAX_APPS. */
struct raw_settings *raw_config_add_app(struct raw_config *raw_config, const char *directory,
                                        const char *origin, struct error *err);
void raw_config_deinit(struct raw_config *raw_config);
#define AUTO_RAW_CONFIG __attribute__((cleanup(raw_config_deinit)))

/* Validates `text`, then appends it to a list setting or replaces the value of any other. An empty `text`
 * unsets the key. setting_find must know `key`. */
[[nodiscard]] int raw_settings_set(struct raw_settings *settings, const char *key, const char *text,
                                   const char *directory, struct error *err);
/* Like raw_settings_set, for one item and without validation. */
void raw_settings_set_unchecked(struct raw_settings *settings, const char *key, const char *text);
void raw_settings_unset(struct raw_settings *settings, const char *key);

/* Both return the first entry of `key` (or its text), or nullptr. */
struct raw_setting *raw_settings_find(const struct raw_settings *settings, const char *key);
const char *raw_settings_get(const struct raw_settings *settings, const char *key);
/* Returns the next entry with the same key as `entry`, or nullptr. */
struct raw_setting *raw_settings_find_next(const struct raw_settings *settings,
                                           const struct raw_setting *entry);
