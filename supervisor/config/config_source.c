/* A config source is {"version": 1, "cwd": PATH, "file": PATH or "command": TEXT, "args": [WORD],
 * "settings": ["KEY=TEXT"], "env": ["NAME=VALUE"], "release": PATH, which `drover deploy` sets}. Saved apps
 * contain it, so later releases must read it. */
#include "supervisor/config/config_source.h"

#include <string.h>

#include "supervisor/config/config_file.h"
#include "supervisor/config/path.h"

json_t *config_source_capture_environment(void)
{
    struct string_list variables = { environ, 0 };
    while (environ[variables.count])
        variables.count++;
    return string_list_to_json(&variables);
}

static int add_flag(json_t *source, const char *key, const char *text, struct error *err)
{
    const struct setting *setting = setting_find(key);
    if (!setting)
        return error_set(err, EINVAL, "unknown setting \"%s\"", key);
    bool lacks_unit = setting->flag_unit && *text && !text[strspn(text, "0123456789.")];
    AUTO_FREE char *value = text_printf("%s%s", text, lacks_unit ? setting->flag_unit : "");
    AUTO_RAW_CONFIG struct raw_config scratch = {};
    key = strchr(key, '.') ? key : setting->key;
    if (!is_env_block_flag(key, value) && raw_settings_set(&scratch.primary, key, value, "/", err) < 0)
        return -err->code;
    AUTO_FREE char *flag = text_printf("%s=%s", key, value);
    json_array_append_new(json_object_get(source, "settings"), bytes_to_json(flag));
    return 0;
}

/* Returns what the flag sets: its key, "env.NAME" for a variable, or "env" for the selection of a block. */
static char *get_flag_key(const json_t *json)
{
    AUTO_BUFFER struct buffer bytes = {};
    json_to_bytes(json, &bytes);
    const char *flag = buffer_get_text(&bytes);
    if (text_starts_with(flag, "env=") && strchr(flag + strlen("env="), '='))
        return text_printf("env.%.*s", (int)strcspn(flag + strlen("env="), "="), flag + strlen("env="));
    return exit_if_null(strndup(flag, strcspn(flag, "=")));
}

/* Returns how many of the first `count` flags have `flag_key`, and removes them if `should_remove`. */
static size_t count_flags(json_t *flags, size_t count, const char *flag_key, bool should_remove)
{
    size_t match_count = 0;
    while (count-- > 0) {
        AUTO_FREE char *other_key = get_flag_key(json_array_get(flags, count));
        if (strcmp(other_key, flag_key) != 0)
            continue;
        match_count++;
        if (should_remove)
            json_array_remove(flags, count);
    }
    return match_count;
}

int config_source_override(json_t *source, const char *key, const char *text, struct error *err)
{
    json_t *flags = json_object_get(source, "settings");
    size_t previous_count = json_array_size(flags);
    if (add_flag(source, key, text, err) < 0)
        return -err->code;
    AUTO_FREE char *flag_key = get_flag_key(json_array_get(flags, previous_count));
    count_flags(flags, previous_count, flag_key, true);
    return 0;
}

void config_source_inherit_env_flags(json_t *source, const json_t *previous)
{
    json_t *flags = json_object_get(source, "settings");
    const json_t *old_flags = json_object_get(previous, "settings");
    for (size_t i = json_array_size(old_flags); i-- > 0;) {
        AUTO_FREE char *flag_key = get_flag_key(json_array_get(old_flags, i));
        bool is_environment = strcmp(flag_key, "env") == 0 || text_starts_with(flag_key, "env.");
        if (is_environment && count_flags(flags, json_array_size(flags), flag_key, false) == 0)
            json_array_insert(flags, 0, json_array_get(old_flags, i));
    }
}

static int set_target(json_t *source, const struct invocation *invocation, const char *cwd, struct error *err)
{
    AUTO_STRING_LIST struct string_list args = {};
    for (int i = 1; i < invocation->argc; i++)
        string_list_push(&args, invocation->argv[i]);
    string_list_extend(&args, &invocation->trailing_args, 0);
    /* In `drover run -- node server.js`, the target follows the dashes. */
    AUTO_FREE char *target = invocation->argc > 0 ? text_copy(invocation->argv[0])
                             : args.count         ? text_copy(args.items[0])
                                                  : config_file_find_default(cwd);
    if (!target || !*target)
        return error_set(err, EUSAGE,
                         "name a program or a file: %s has no drover.ini or ecosystem.config.js (`drover "
                         "init` writes one)",
                         cwd);
    if (invocation->argc == 0 && args.count > 0)
        string_list_remove(&args, 0);
    json_object_set_new(source, "args", string_list_to_json(&args));
    if (!target_is_config(target)) {
        json_object_set_new(source, "command", bytes_to_json(target));
        return 0;
    }
    if (args.count > 0)
        return error_set(err, EUSAGE, "%s gives its apps' arguments itself, so \"%s\" is one word too many",
                         target, args.items[0]);
    AUTO_FREE char *file = path_make_absolute(cwd, target);
    json_object_set_new(source, "file", bytes_to_json(file));
    return 0;
}

int config_source_from_invocation(const struct invocation *invocation, json_t **source, struct error *err)
{
    /* get_current_dir_name returns $PWD if it is this directory, which preserves a `current` symlink, even if
     * it is a relative path. */
    const char *pwd = getenv("PWD");
    AUTO_FREE char *cwd = pwd && pwd[0] == '/' ? get_current_dir_name() : getcwd(nullptr, 0);
    if (!cwd)
        return error_sys(err, "get the working directory");
    AUTO_JSON json_t *json = exit_if_null(json_pack("{si s[] so}", "version", CONFIG_SOURCE_VERSION,
                                                    "settings", "env", config_source_capture_environment()));
    json_object_set_new(json, "cwd", bytes_to_json(cwd));
    if (set_target(json, invocation, cwd, err) < 0)
        return -err->code;
    for (size_t i = 0; i < invocation->settings.count; i++) {
        AUTO_FREE char *key = text_copy(invocation->settings.items[i]);
        char *text = key;
        strsep(&text, "=");
        if (add_flag(json, key, text ? text : "true", err) < 0)
            return -(err->code = EUSAGE);
    }
    *source = json_incref(json);
    return 0;
}
