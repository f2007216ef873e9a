#include "supervisor/config/raw_settings.h"

#include <string.h>

#include "supervisor/base/cron.h"
#include "supervisor/config/settings_types.h"

/* Ensures capacity for one more item. The array doubles whenever `count` reaches a power of two. */
static void *grow_array(void *items, size_t count, size_t size)
{
    return powerof2(count) ? exit_if_null(reallocarray(items, count * 2 + 1, size)) : items;
}

struct raw_settings *raw_config_add_app(struct raw_config *raw_config, const char *directory,
                                        const char *origin, struct error *err)
{
    if (raw_config->app_count == MAX_APPS) {
        error_set(err, E2BIG, "more than the limit of %d apps", MAX_APPS);
        return nullptr;
    }
    raw_config->apps = grow_array(raw_config->apps, raw_config->app_count, sizeof *raw_config->apps);
    struct raw_settings *app = &raw_config->apps[raw_config->app_count++];
    *app = (struct raw_settings){ .default_cwd = text_copy(directory),
                                  .origin = origin ? text_copy(origin) : nullptr };
    return app;
}

/* A nullptr `setting` removes every entry. */
static void remove_entries(struct raw_settings *settings, const struct setting *setting)
{
    size_t kept_count = 0;
    for (size_t i = 0; i < settings->count; i++) {
        if (setting && settings->entries[i].setting != setting) {
            settings->entries[kept_count++] = settings->entries[i];
            continue;
        }
        free(settings->entries[i].text);
        free(settings->entries[i].base_directory);
    }
    settings->count = kept_count;
}

static void raw_settings_deinit(struct raw_settings *settings)
{
    remove_entries(settings, nullptr);
    free(settings->entries);
    free(settings->default_cwd);
    free(settings->origin);
}

void raw_config_deinit(struct raw_config *raw_config)
{
    for (size_t i = 0; i < raw_config->app_count; i++)
        raw_settings_deinit(&raw_config->apps[i]);
    free(raw_config->apps);
    raw_settings_deinit(&raw_config->primary);
    string_list_free(&raw_config->warnings);
}

static void add_entry(struct raw_settings *settings, const struct setting *setting, const char *text,
                      const char *directory)
{
    struct raw_setting entry = { setting, text_copy(text), text_copy(directory ? directory : "/") };
    if (!setting->type->is_repeatable)
        remove_entries(settings, setting);
    settings->entries = grow_array(settings->entries, settings->count, sizeof entry);
    settings->entries[settings->count++] = entry;
}

static int validate_item(const struct setting *setting, const char *text, struct error *err)
{
    struct cron cron;
    if (setting->type == &type_cron && cron_parse(text, &cron, err) < 0)
        return error_wrap(err, "%s", setting->key);
    union {
        struct app_config app;
        struct primary_config primary;
    } scratch = {};
    int result = setting_apply(setting, &scratch, text, err);
    if (setting->type->free_value)
        setting->type->free_value((char *)&scratch + setting->offset);
    return result;
}

static int add_item(struct raw_settings *settings, const struct setting *setting, const char *text,
                    const char *directory, struct error *err)
{
    if (settings->count >= MAX_ENTRIES)
        return error_set(err, E2BIG, "more than the limit of %d values for one app", MAX_ENTRIES);
    if (validate_item(setting, text, err) < 0)
        return -err->code;
    add_entry(settings, setting, text, directory);
    return 0;
}

/* Splits `text` at the setting's separators. A quoted item may contain separators. */
static int add_items(struct raw_settings *settings, const struct setting *setting, const char *text,
                     const char *directory, struct error *err)
{
    while (*(text += strspn(text, ", \t"))) {
        const char *close = strchr("\"'", *text) ? strchr(text + 1, *text) : nullptr;
        size_t length = close ? (size_t)(close - text - 1) : strcspn(text, setting->type->separators);
        AUTO_FREE char *item = exit_if_null(strndup(text + (close != nullptr), length));
        if (length > 0 && add_item(settings, setting, close ? item : text_trim(item), directory, err) < 0)
            return -err->code;
        text = close ? close + 1 : text + length;
    }
    return 0;
}

static bool is_disabling_value(const struct setting *setting, const char *text)
{
    bool accepts_false = setting->type == &type_cron || setting->type == &type_label ||
                         setting->type == &type_watch || setting->type == &type_optional_path;
    bool is_enabled = true;
    struct error ignored;
    return !*text || (accepts_false && parse_bool(text, &is_enabled, &ignored) == 0 && !is_enabled);
}

int raw_settings_set(struct raw_settings *settings, const char *key, const char *text, const char *directory,
                     struct error *err)
{
    const struct setting *setting = setting_find(key);
    const char *dot = strchr(key, '.');
    if (setting->type == &type_assignment) {
        AUTO_FREE char *assignment = dot ? text_printf("%s=%s", dot + 1, text) : text_copy(text);
        return add_item(settings, setting, assignment, directory, err);
    }
    if (is_disabling_value(setting, text)) {
        remove_entries(settings, setting);
        return 0;
    }
    return (setting->type->separators ? add_items : add_item)(settings, setting, text, directory, err);
}

void raw_settings_set_unchecked(struct raw_settings *settings, const char *key, const char *text)
{
    add_entry(settings, setting_find(key), text, settings->default_cwd);
}

void raw_settings_unset(struct raw_settings *settings, const char *key)
{
    remove_entries(settings, setting_find(key));
}

static struct raw_setting *find_from(const struct raw_settings *settings, const char *key, size_t first)
{
    for (size_t i = first; i < settings->count; i++)
        if (strcmp(settings->entries[i].setting->key, key) == 0)
            return &settings->entries[i];
    return nullptr;
}

struct raw_setting *raw_settings_find(const struct raw_settings *settings, const char *key)
{
    return find_from(settings, key, 0);
}

struct raw_setting *raw_settings_find_next(const struct raw_settings *settings,
                                           const struct raw_setting *entry)
{
    return find_from(settings, entry->setting->key, entry - settings->entries + 1);
}

const char *raw_settings_get(const struct raw_settings *settings, const char *key)
{
    const struct raw_setting *entry = raw_settings_find(settings, key);
    return entry ? entry->text : nullptr;
}
