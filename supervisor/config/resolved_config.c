/* Resolves a config source: reads its file, applies its flags, and resolves each app. */
#include <string.h>

#include "supervisor/base/terminal.h"
#include "supervisor/config/app_definition.h"
#include "supervisor/config/config_file.h"
#include "supervisor/config/config_source.h"
#include "supervisor/config/dependency_graph.h"
#include "supervisor/config/environment.h"
#include "supervisor/config/ini_file.h"
#include "supervisor/config/pm2.h"

/* The flags that select from a file, and are not settings of an app. */
struct app_selection {
    char *env_name;
    struct string_list only;
};

/* Flags append to env and env_file. They replace any other list of the file. */
static bool is_cumulative(const struct setting *setting)
{
    return is_word_in_list(setting->key, "env env_file");
}

static void read_selection(const struct string_list *flags, struct app_selection *selection)
{
    for (size_t i = 0; i < flags->count; i++) {
        AUTO_FREE char *key = text_copy(flags->items[i]);
        char *text = key;
        strsep(&text, "=");
        if (text && is_env_block_flag(key, text))
            text_replace(&selection->env_name, text_copy(text));
        if (!text || strcmp(key, "only") != 0)
            continue;
        for (char *name; (name = strsep(&text, ","));)
            if (*text_trim(name))
                string_list_push(&selection->only, text_trim(name));
    }
}

static int apply_flags(const struct string_list *flags, enum setting_scope scope,
                       struct raw_settings *settings, const char *cwd, struct error *err)
{
    AUTO_JSON json_t *seen = exit_if_null(json_object());
    for (size_t i = 0; i < flags->count; i++) {
        AUTO_FREE char *key = text_copy(flags->items[i]);
        char *text = key;
        strsep(&text, "=");
        const struct setting *setting = text ? setting_find(key) : nullptr;
        if (!setting)
            return error_set(err, EINVAL, "unknown setting \"%s\"", key);
        if (scope == SCOPE_APP)
            pm2_apply_flag(settings, key, text);
        if (setting->scope != scope || is_env_block_flag(key, text))
            continue;
        if (!is_cumulative(setting) && !json_object_get(seen, key))
            raw_settings_unset(settings, key);
        json_object_set_new(seen, key, json_true());
        if (raw_settings_set(settings, key, text, cwd, err) < 0)
            return -err->code;
    }
    return 0;
}

static bool matches_app_name(const struct raw_settings *app, const char *word, const char *env_name)
{
    const char *name = raw_settings_get(app, "name");
    AUTO_FREE char *suffixed = text_printf("%s-%s", word, env_name ? env_name : "");
    return name && (strcmp(name, word) == 0 || (app->is_from_pm2_file && strcmp(name, suffixed) == 0));
}

static bool has_app_named(const struct raw_config *raw_config, const char *word, const char *env_name)
{
    for (size_t i = 0; i < raw_config->app_count; i++)
        if (matches_app_name(&raw_config->apps[i], word, env_name))
            return true;
    return false;
}

/* Spaces also separate the names in --only, unless an app's name contains them. */
static int validate_selection(struct app_selection *selection, const struct raw_config *raw_config,
                              const char *file, struct error *err)
{
    for (size_t i = 0; i < selection->only.count; i++) {
        char *word = selection->only.items[i], *space = strchr(word, ' ');
        if (space && !has_app_named(raw_config, word, selection->env_name)) {
            *space = '\0';
            string_list_push(&selection->only, text_trim(space + 1));
        }
        if (!has_app_named(raw_config, word, selection->env_name))
            return error_set(err, ENOENT, "%s has no app \"%s\"", file, word);
    }
    return 0;
}

static bool is_app_selected(const struct raw_settings *app, const struct app_selection *selection)
{
    for (size_t i = 0; i < selection->only.count; i++)
        if (matches_app_name(app, selection->only.items[i], selection->env_name))
            return true;
    return selection->only.count == 0;
}

static int read_target(const json_t *source, const struct caller_context *caller,
                       struct app_selection *selection, struct raw_config *raw_config, struct error *err)
{
    AUTO_FREE char *file = json_copy_bytes_member(source, "file");
    AUTO_FREE char *command = json_copy_bytes_member(source, "command");
    if (file) {
        if (config_file_read(file, selection->env_name, caller, raw_config, err) < 0)
            return -err->code;
        if (raw_config->app_count == 0)
            string_list_pushf(&raw_config->warnings, "%s defines no apps", file);
    } else {
        struct raw_settings *app = raw_config_add_app(raw_config, caller->cwd, nullptr, err);
        if (!app || raw_settings_set(app, "command", command ? command : "", caller->cwd, err) < 0)
            return -err->code;
        string_list_free(&selection->only);
    }
    if (selection->env_name && (raw_config->app_count == 0 || !raw_config->apps[0].is_from_pm2_file))
        string_list_pushf(&raw_config->warnings,
                          "--env %s is ignored: it selects a block of a PM2 file. To set a variable, "
                          "write --env NAME=VALUE",
                          selection->env_name);
    return validate_selection(selection, raw_config, file, err);
}

static char *describe_origin(const struct raw_settings *app)
{
    const char *name = raw_settings_get(app, "name");
    return !app->origin ? text_copy("")
           : name       ? text_printf("%s: app %s", app->origin, name)
                        : text_copy(app->origin);
}

/* A parsed config source: its apps, with the flags applied. */
struct parsed_source {
    struct caller_context caller;
    struct app_selection selection;
    struct raw_config raw_config;
};

static void parsed_source_deinit(struct parsed_source *parsed)
{
    free(parsed->caller.cwd);
    free(parsed->caller.release_directory);
    json_decref(parsed->caller.env);
    string_list_free(&parsed->caller.args);
    free(parsed->selection.env_name);
    string_list_free(&parsed->selection.only);
    raw_config_deinit(&parsed->raw_config);
}

static int read_source(const json_t *source, struct parsed_source *parsed, struct error *err)
{
    AUTO_STRING_LIST struct string_list variables = {}, flags = {};
    struct caller_context *caller = &parsed->caller;
    struct raw_config *raw_config = &parsed->raw_config;
    if (json_get_integer(source, "version") > CONFIG_SOURCE_VERSION)
        return error_set(err, EINVAL, "the app was saved by a later release of drover");
    caller->cwd = json_copy_bytes_member(source, "cwd");
    if (!caller->cwd || string_list_from_json(json_object_get(source, "env"), &variables, err) < 0 ||
        string_list_from_json(json_object_get(source, "args"), &caller->args, err) < 0 ||
        string_list_from_json(json_object_get(source, "settings"), &flags, err) < 0)
        return error_set(err, EINVAL, "the app's source is damaged");
    caller->release_directory = json_copy_bytes_member(source, "release");
    caller->env = environment_inherit(&variables);
    read_selection(&flags, &parsed->selection);
    if (read_target(source, caller, &parsed->selection, raw_config, err) < 0 ||
        apply_flags(&flags, SCOPE_PRIMARY, &raw_config->primary, caller->cwd, err) < 0)
        return -err->code;
    for (struct raw_settings *app = raw_config->apps; app < raw_config->apps + raw_config->app_count; app++) {
        app->is_excluded = !is_app_selected(app, &parsed->selection);
        if (apply_flags(&flags, SCOPE_APP, app, caller->cwd, err) < 0)
            return -err->code;
    }
    return 0;
}

/* Removes duplicates, because apps with the same environment produce the same warnings. */
static json_t *warnings_to_json(const struct string_list *warnings)
{
    json_t *json = exit_if_null(json_array());
    AUTO_JSON json_t *seen = exit_if_null(json_object());
    for (size_t i = 0; i < warnings->count; i++) {
        if (!json_object_get(seen, warnings->items[i]))
            json_array_append_new(json, json_from_text(warnings->items[i]));
        json_object_set_new_nocheck(seen, warnings->items[i], json_true());
    }
    return json;
}

int config_source_resolve(const json_t *source, json_t **resolved_config, struct error *err)
{
    __attribute__((cleanup(parsed_source_deinit))) struct parsed_source parsed = {};
    struct raw_config *raw_config = &parsed.raw_config;
    json_t *primary_settings = nullptr;
    if (read_source(source, &parsed, err) < 0 || dependency_graph_validate(raw_config, err) < 0 ||
        resolve_primary(&raw_config->primary, &parsed.caller, &primary_settings, err) < 0)
        return -err->code;
    AUTO_JSON json_t *json =
        exit_if_null(json_pack("{sO so s[]}", "source", source, "settings", primary_settings, "apps"));
    AUTO_STRING_LIST struct string_list origins = {};
    for (struct raw_settings *app = raw_config->apps; app < raw_config->apps + raw_config->app_count; app++) {
        if (app->is_excluded)
            continue;
        AUTO_FREE char *origin = describe_origin(app);
        json_t *definition = nullptr;
        if (resolve_app(app, &parsed.caller, &definition, &raw_config->warnings, err) < 0)
            return *origin ? error_wrap(err, "%s", origin) : -err->code;
        app_definition_check_log_paths(definition, &raw_config->warnings);
        json_array_append_new(json_object_get(json, "apps"), definition);
        string_list_push(&origins, origin);
    }
    if (resolved_config_validate(json, &origins, err) < 0)
        return -err->code;
    json_object_set_new(json, "warnings", warnings_to_json(&raw_config->warnings));
    *resolved_config = json_incref(json);
    return 0;
}

int config_source_convert_to_ini(const json_t *source, struct buffer *ini, struct error *err)
{
    __attribute__((cleanup(parsed_source_deinit))) struct parsed_source parsed = {};
    const struct raw_config *raw_config = &parsed.raw_config;
    if (read_source(source, &parsed, err) < 0)
        return -err->code;
    if (raw_config->app_count == 0 || !raw_config->apps[0].is_from_pm2_file)
        return error_set(err, EUSAGE, "name a PM2 file: ecosystem.config.js, JSON, YAML or dump.pm2");
    for (const struct raw_settings *app = raw_config->apps; app < raw_config->apps + raw_config->app_count;
         app++) {
        buffer_puts(ini, ini->length > 0 && !app->is_excluded ? "\n" : "");
        if (!app->is_excluded)
            ini_file_print(app, ini);
    }
    AUTO_JSON json_t *warnings = json_pack("{so}", "warnings", warnings_to_json(&raw_config->warnings));
    resolved_config_print_warnings(warnings);
    return ini->has_failed ? error_no_memory(err) : 0;
}

int config_source_convert_to_pm2(const json_t *source, const char *name, json_t **app, struct error *err)
{
    __attribute__((cleanup(parsed_source_deinit))) struct parsed_source parsed = {};
    if (read_source(source, &parsed, err) < 0)
        return -err->code;
    raw_settings_set_unchecked(&parsed.raw_config.apps[0], "name", name);
    return pm2_export_app(&parsed.raw_config.apps[0], &parsed.caller.args, app, err);
}

void resolved_config_print_warnings(const json_t *resolved_config)
{
    const json_t *warnings = json_object_get(resolved_config, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        terminal_printf(stderr, "drover: warning: %s\n", json_string_value(json_array_get(warnings, i)));
}

int resolved_config_from_invocation(const struct invocation *invocation, json_t **resolved_config,
                                    struct error *err)
{
    AUTO_JSON json_t *source = nullptr;
    if (config_source_from_invocation(invocation, &source, err) < 0 ||
        config_source_resolve(source, resolved_config, err) < 0)
        return -err->code;
    resolved_config_print_warnings(*resolved_config);
    return 0;
}

int resolved_config_override(json_t *resolved_config, const char *key, const char *text, struct error *err)
{
    AUTO_JSON json_t *source = exit_if_null(json_deep_copy(json_object_get(resolved_config, "source")));
    AUTO_JSON json_t *new_config = nullptr;
    if (config_source_override(source, key, text, err) < 0 ||
        config_source_resolve(source, &new_config, err) < 0)
        return -err->code;
    return json_object_update(resolved_config, new_config) < 0 ? error_no_memory(err) : 0;
}
