/* Maps PM2's keys to drover's settings. */
#include <ctype.h>
#include <string.h>

#include "supervisor/config/environment.h"
#include "supervisor/config/file_server.h"
#include "supervisor/config/path.h"
#include "supervisor/config/pm2_app.h"

enum conversion_mode {
    CONVERT_CUSTOM,    /* depends on other keys, so a dedicated function converts it */
    CONVERT_IGNORED,   /* has no equivalent, and needs none */
    CONVERT_IF_TRUTHY, /* false, 0 and "" mean unset */
    CONVERT_VERBATIM,
};

static const struct key_rule {
    const char *name, *aliases;
    enum conversion_mode mode;
} rules[] = {
    { "script", "exec cmd command" },
    { "name" },
    { "cwd" },
    { "args" },
    { "interpreter", "exec_interpreter" },
    { "node_args", "interpreter_args" },
    { "instances" },
    { "exec_mode" },
    { "execute_command" },
    { "env" },
    { "port" },
    { "filter_env" },
    { "disable_logs" },
    { "append_env_to_name" },
    { "source_map_support" },
    { "disable_source_map_support" },
    { "drover" },
    { "namespace", nullptr, CONVERT_IF_TRUTHY },
    { "instance_var", nullptr, CONVERT_IF_TRUTHY },
    { "increment_var", nullptr, CONVERT_IF_TRUTHY },
    { "uid", "user", CONVERT_VERBATIM },
    { "gid", nullptr, CONVERT_VERBATIM },
    { "pid_file", "pid", CONVERT_IF_TRUTHY },
    { "autostart", nullptr, CONVERT_VERBATIM },
    { "wait_ready", nullptr, CONVERT_IF_TRUTHY },
    { "listen_timeout", nullptr, CONVERT_IF_TRUTHY },
    { "min_uptime", nullptr, CONVERT_IF_TRUTHY },
    { "kill_timeout", nullptr, CONVERT_IF_TRUTHY },
    { "shutdown_with_message", nullptr, CONVERT_IF_TRUTHY },
    { "treekill", nullptr, CONVERT_VERBATIM },
    { "autorestart", nullptr, CONVERT_VERBATIM },
    { "stop_exit_codes", nullptr, CONVERT_VERBATIM },
    { "max_restarts", nullptr, CONVERT_IF_TRUTHY },
    { "restart_delay", nullptr, CONVERT_IF_TRUTHY },
    { "exp_backoff_restart_delay", nullptr, CONVERT_IF_TRUTHY },
    { "max_memory_restart", nullptr, CONVERT_IF_TRUTHY },
    { "cron_restart", "cron", CONVERT_IF_TRUTHY },
    { "watch", nullptr, CONVERT_IF_TRUTHY },
    { "ignore_watch", nullptr, CONVERT_IF_TRUTHY },
    { "watch_delay", nullptr, CONVERT_IF_TRUTHY },
    { "out_file", "out output out_log", CONVERT_IF_TRUTHY },
    { "error_file", "error err err_file err_log", CONVERT_IF_TRUTHY },
    { "log_file", "log", CONVERT_IF_TRUTHY },
    { "merge_logs", "combine_logs", CONVERT_VERBATIM },
    { "time", nullptr, CONVERT_IF_TRUTHY },
    { "log_date_format", nullptr, CONVERT_IF_TRUTHY },
    { "log_type", nullptr, CONVERT_IF_TRUTHY },
    { "vizion", "pmx automation trace io v8 post_update force windows_hide kill_retry_time",
      CONVERT_IGNORED },
};

/* ---- Key names */

static const struct key_rule *find_rule(const char *key)
{
    AUTO_BUFFER struct buffer name = {};
    for (const unsigned char *cursor = (const unsigned char *)key; *cursor; cursor++) {
        bool is_word_boundary = isupper(*cursor) && name.length > 0 && islower(cursor[-1]);
        buffer_printf(&name, "%s%c", is_word_boundary ? "_" : "", *cursor == '-' ? '_' : tolower(*cursor));
    }
    for (const struct key_rule *rule = rules; rule < rules + countof(rules); rule++)
        if (strcmp(buffer_get_text(&name), rule->name) == 0 ||
            (rule->aliases && is_word_in_list(buffer_get_text(&name), rule->aliases)))
            return rule;
    return nullptr;
}

static void warn_unknown_key(const struct pm2_app *app, const char *key)
{
    const struct setting *setting = setting_find(key);
    if (setting && setting->scope == SCOPE_APP) {
        pm2_warn(app, "\"%s\" is ignored, as in PM2; to use drover's setting, write drover: { %s: ... }", key,
                 setting->key);
        return;
    }
    for (size_t i = 0; i < countof(rules); i++) {
        if (compute_edit_distance(key, rules[i].name) <= (strlen(key) > 5 ? 2 : 1)) {
            pm2_warn(app, "unknown key \"%s\" is ignored; did you mean \"%s\"?", key, rules[i].name);
            return;
        }
    }
    pm2_warn(app, "unknown key \"%s\" is ignored", key);
}

static int collect_keys(const struct pm2_app *app, json_t *app_json, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (app_json, key, value) {
        const struct key_rule *rule = find_rule(key);
        bool is_block = text_starts_with(key, "env_") && json_is_object(value);
        bool expects_object = rule && is_word_in_list(rule->name, "env drover");
        bool accepts_list =
            rule &&
            is_word_in_list(rule->name, "args node_args filter_env stop_exit_codes watch ignore_watch");
        if (json_is_null(value) || (rule && rule->mode == CONVERT_IGNORED) ||
            is_word_in_list(key, "deploy $schema"))
            continue;
        if (rule && (expects_object != json_is_object(value) || (json_is_array(value) && !accepts_list)))
            return error_set(err, EINVAL, "%s must be %s", key,
                             expects_object ? "an object"
                             : accepts_list ? "a value or a list"
                                            : "a single value");
        if (rule || is_block)
            json_object_set(app->keys, rule ? rule->name : key, value);
        else
            warn_unknown_key(app, key);
    }
    return 0;
}

/* ---- Settings */

/* An array item is not split at separators. Paths are made absolute, so that they stay valid after an
 * import. */
static int set_value(const struct pm2_app *app, const struct setting *setting, const json_t *value,
                     bool is_array_item, struct error *err)
{
    AUTO_FREE char *text = pm2_value_to_text(value);
    if (json_is_object(value) || json_is_null(value)) {
        pm2_warn(app, "an item of %s is not text, and is ignored", setting->key);
        return 0;
    }
    if (setting->flag_unit && *text && !text[strspn(text, "0123456789.")])
        text_replace(&text, text_printf("%sms", text));
    if (setting->type->is_path && !is_word_in_list(text, "true false NULL") && text[0] != '~')
        text_replace(&text, path_make_absolute(raw_settings_get(app->settings, "cwd"), text));
    if (setting->type->separators && (is_array_item || setting->type->is_path))
        text_replace(&text, text_printf(strchr(text, '"') ? "'%s'" : "\"%s\"", text));
    return raw_settings_set(app->settings, setting->key, text, app->settings->default_cwd, err);
}

static int set_values(const struct pm2_app *app, const struct setting *setting, const json_t *value,
                      struct error *err)
{
    if (!json_is_array(value))
        return set_value(app, setting, value, false, err);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (set_value(app, setting, json_array_get(value, i), true, err) < 0)
            return -err->code;
    return 0;
}

static int apply_rules(const struct pm2_app *app, struct error *err)
{
    raw_settings_set_unchecked(app->settings, "stop_signal", "SIGINT");
    raw_settings_set_unchecked(app->settings, "kill_timeout", "1600ms");
    raw_settings_set_unchecked(app->settings, "treekill", "true");
    raw_settings_set_unchecked(app->settings, "open_stdin", "true");
    for (const struct key_rule *rule = rules; rule < rules + countof(rules); rule++) {
        const json_t *value = json_object_get(app->keys, rule->name);
        const struct setting *setting = value ? setting_find(rule->name) : nullptr;
        bool should_apply = rule->mode == CONVERT_IF_TRUTHY
                                ? pm2_is_key_enabled(app, rule->name)
                                : rule->mode == CONVERT_VERBATIM && setting &&
                                      (!json_is_false(value) || setting->type->arity == ARITY_NONE);
        if (setting && should_apply && set_values(app, setting, value, err) < 0)
            return -err->code;
    }
    return 0;
}

void pm2_apply_flag(struct raw_settings *settings, const char *key, const char *text)
{
    bool is_enabled;
    struct error ignored;
    if (parse_bool(text, &is_enabled, &ignored) < 0)
        return;
    if (!is_enabled) {
        if (strcmp(key, "treekill") == 0)
            raw_settings_set_unchecked(settings, "kill_orphans", "false");
    } else if (strcmp(key, "execute_command") == 0) {
        pm2_set_fork_mode(settings);
    } else if (strcmp(key, "disable_source_map_support") == 0) {
        raw_settings_unset(settings, "source_map_support");
    } else if (strcmp(key, "disable_logs") == 0) {
        raw_settings_set_unchecked(settings, "out_file", "/dev/null");
        raw_settings_set_unchecked(settings, "error_file", "/dev/null");
        raw_settings_unset(settings, "log_file");
    }
}

/* Handles PM2 keys that override others, or whose meaning differs from drover's setting. */
static void resolve_key_conflicts(const struct pm2_app *app)
{
    struct raw_settings *settings = app->settings;
    if (raw_settings_find(settings, "time"))
        raw_settings_unset(settings, "log_date_format");
    if (raw_settings_find(settings, "backoff"))
        raw_settings_unset(settings, "restart_delay");
    if (pm2_is_key_enabled(app, "disable_logs"))
        pm2_apply_flag(settings, "disable_logs", "true");
    pm2_apply_flag(settings, "treekill", raw_settings_get(settings, "treekill") ?: "false");
    /* drover's min_uptime would delay the start of an app that never listens. */
    if (raw_settings_find(settings, "min_uptime"))
        raw_settings_set_unchecked(settings, "stable_uptime", raw_settings_get(settings, "min_uptime"));
    raw_settings_unset(settings, "min_uptime");
    /* When listen_timeout expires PM2 continues, but drover fails the start, so a short value is dropped. */
    msec_t timeout = 0, default_timeout = 0;
    struct error ignored;
    (void)parse_duration(setting_find("ready_timeout")->default_value, &default_timeout, &ignored);
    if (raw_settings_find(settings, "ready_timeout") && !raw_settings_find(settings, "wait_ready") &&
        parse_duration(raw_settings_get(settings, "ready_timeout"), &timeout, &ignored) == 0 &&
        timeout < default_timeout)
        raw_settings_unset(settings, "ready_timeout");
}

/* A dump contains every key; an import should show only non-default values. Without `workers = 1`, an app in
 * cluster mode would be single-instance. */
static void drop_defaults(struct raw_settings *settings)
{
    for (size_t i = settings->count; i-- > 0;) {
        const struct setting *setting = settings->entries[i].setting;
        if (setting->default_value && strcmp(setting->key, "workers") != 0 &&
            strcmp(settings->entries[i].text, setting->default_value) == 0)
            raw_settings_unset(settings, setting->key);
    }
}

static int set_filter(const struct pm2_app *app, struct error *err)
{
    const json_t *filter = json_object_get(app->keys, "filter_env");
    if (json_is_array(filter))
        return set_values(app, setting_find("filter_env"), filter, err);
    AUTO_FREE char *name = pm2_get_key_text(app, "filter_env");
    AUTO_FREE char *exact = name ? text_printf("=%s", name) : nullptr;
    if (name)
        raw_settings_set_unchecked(app->settings, "filter_env", strcmp(name, "true") == 0 ? name : exact);
    return 0;
}

static json_t *get_deploy_block(const struct pm2_file *file)
{
    return json_object_get(json_object_get(file->content, "deploy"), file->env_name);
}

/* Returns the NAME of an env_NAME in `apps` that differs from `env_name` by one edit, or nullptr. */
static const char *find_similar_env_name(const json_t *apps, const char *env_name)
{
    for (size_t i = 0; i < json_array_size(apps); i++) {
        const char *key;
        const json_t *value;
        json_object_foreach (json_array_get(apps, i), key, value)
            if (json_is_object(value) && text_starts_with(key, "env_") && strlen(env_name) > 3 &&
                compute_edit_distance(key + strlen("env_"), env_name) <= 1)
                return key + strlen("env_");
    }
    return nullptr;
}

static int set_variables(const struct pm2_app *app, bool *has_env_block, struct error *err)
{
    AUTO_FREE char *block_key = text_printf("env_%s", app->file->env_name ? app->file->env_name : "");
    AUTO_JSON json_t *variables = exit_if_null(json_object());
    json_t *block = app->file->env_name ? json_object_get(app->keys, block_key) : nullptr;
    *has_env_block |= block != nullptr;
    /* To PM2, the variables that the file's code has set are inherited ones. */
    json_object_update(variables, app->file->variables);
    for (const struct raw_setting *filter = raw_settings_find(app->settings, "filter_env"); filter;
         filter = raw_settings_find_next(app->settings, filter))
        environment_filter(variables, filter->text);
    json_object_update(variables, json_object_get(get_deploy_block(app->file), "env"));
    json_object_update(variables, json_object_get(app->keys, "env"));
    if (pm2_is_key_enabled(app, "port"))
        json_object_set(variables, "PORT", json_object_get(app->keys, "port"));
    json_object_update(variables, block);
    const char *name;
    json_t *value;
    json_object_foreach (variables, name, value) {
        AUTO_FREE char *text = pm2_value_to_text(value);
        AUTO_FREE char *assignment = text_printf("%s=%s", name, text);
        if (!json_is_null(value) && raw_settings_set(app->settings, "env", assignment, "/", err) < 0)
            return error_wrap(err, "\"%s\"", name);
    }
    return 0;
}

static int set_drover_settings(const struct pm2_app *app, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(app->keys, "drover"), key, value) {
        const struct setting *setting = setting_find(key);
        const char *suggestion = setting_suggest_key(key);
        if (!setting && suggestion)
            return error_set(err, EINVAL, "drover: unknown key \"%s\"; did you mean \"%s\"?", key,
                             suggestion);
        if (!setting || setting->scope != SCOPE_APP || is_word_in_list(setting->key, "env cwd"))
            return error_set(err, EINVAL, "drover: \"%s\" is not a valid setting here", key);
        if (!json_is_null(value) && set_values(app, setting, value, err) < 0)
            return -err->code;
    }
    return 0;
}

/* ---- Files */

static int convert_app(const struct pm2_file *file, json_t *app_json, struct raw_config *raw_config,
                       bool *has_env_block, struct error *err)
{
    const char *name = json_get_string(app_json, "name");
    AUTO_FREE char *label = name ? text_copy(name) : text_printf("%zu", raw_config->app_count + 1);
    AUTO_FREE char *directory = path_get_directory(file->path);
    AUTO_JSON json_t *keys = exit_if_null(json_object());
    const struct pm2_app app = { file, keys, label,
                                 raw_config_add_app(raw_config, directory, file->path, err),
                                 &raw_config->warnings };
    if (!app.settings)
        return error_wrap(err, "%s", file->path);
    app.settings->is_from_pm2_file = true;
    if (!json_is_object(app_json))
        return error_set(err, EINVAL, "%s: app %s is not an object", file->path, label);
    if (collect_keys(&app, app_json, err) == 0 && pm2_convert_program(&app, err) == 0 &&
        apply_rules(&app, err) == 0) {
        resolve_key_conflicts(&app);
        drop_defaults(app.settings);
        if (set_filter(&app, err) == 0 && set_drover_settings(&app, err) == 0 &&
            set_variables(&app, has_env_block, err) == 0)
            return 0;
    }
    return error_wrap(err, "%s: app %s", file->path, label);
}

/* Returns the app's PORT assignment, or "" if it has none. Returns nullptr in fork mode, for a static site,
 * or if a setting conflicts with share_port. */
static const char *get_shareable_port(const struct raw_settings *settings)
{
    if (text_starts_with(raw_settings_get(settings, "command") ?: "", FILE_SERVER_PROGRAM))
        return nullptr;
    const char *port = "";
    for (const struct raw_setting *entry = raw_settings_find(settings, "env"); entry;
         entry = raw_settings_find_next(settings, entry))
        port = text_starts_with(entry->text, "PORT=") ? entry->text : port;
    static const char *const conflicting_keys[] = { "adopt", "listen", "share_port", "sticky",
                                                    "port_per_worker" };
    for (size_t i = 0; i < countof(conflicting_keys); i++)
        if (raw_settings_find(settings, conflicting_keys[i]))
            return nullptr;
    return port;
}

/* In PM2 any two apps in cluster mode can share a port. Here only apps of one file do, so that a conflict
 * between two projects remains an error. */
static void share_ports(const struct pm2_file *file, struct raw_settings *apps, size_t count)
{
    AUTO_JSON json_t *app_counts = exit_if_null(json_object());
    for (size_t i = 0; i < count; i++) {
        const char *port = get_shareable_port(&apps[i]);
        if (port)
            json_object_set_new(app_counts, port, json_integer(json_get_integer(app_counts, port) + 1));
    }
    for (size_t i = 0; i < count; i++) {
        const char *port = get_shareable_port(&apps[i]);
        if (port && json_get_integer(app_counts, port) > 1)
            raw_settings_set_unchecked(&apps[i], "share_port", file->path);
    }
}

static bool has_script_key(json_t *object)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        if (find_rule(key) == &rules[0])
            return true;
    return false;
}

static json_t *list_apps(const struct pm2_file *file, struct string_list *warnings)
{
    json_t *dumped = pm2_dump_extract_apps(file->content), *apps = json_object_get(file->content, "apps"),
           *value;
    if (dumped)
        return dumped;
    apps = apps ? apps : json_object_get(file->content, "pm2");
    const char *key;
    json_object_foreach (json_object_get(file->content, "apps") ? file->content : nullptr, key, value)
        if (!is_word_in_list(key, "apps static deploy $schema"))
            string_list_pushf(warnings, "%s: \"%s\" is ignored outside an app", file->path, key);
    if (!apps && (json_is_array(file->content) || has_script_key(file->content)))
        apps = file->content;
    return json_is_object(apps) ? json_pack("[O]", apps) : json_incref(apps);
}

int pm2_convert(const struct pm2_file *file, struct raw_config *raw_config, struct error *err)
{
    AUTO_JSON json_t *listed_apps = list_apps(file, &raw_config->warnings);
    AUTO_JSON json_t *apps = pm2_append_static_apps(listed_apps, file->content);
    bool has_env_block = get_deploy_block(file) != nullptr;
    size_t count_before = raw_config->app_count;
    for (size_t i = 0; i < json_array_size(apps); i++) {
        json_t *app = json_array_get(apps, i);
        /* `condition && { ... }` produces null or false elements. */
        if (!json_is_null(app) && !json_is_false(app) &&
            convert_app(file, app, raw_config, &has_env_block, err) < 0)
            return -err->code;
    }
    if (raw_config->app_count == count_before)
        return error_set(err, EINVAL, "%s defines no apps: expected apps: [{ script: ... }]", file->path);
    share_ports(file, raw_config->apps + count_before, raw_config->app_count - count_before);
    /* A missing block is usual, as with `--env development`. A misspelled one would drop its variables. */
    const char *similar_name =
        file->env_name && !has_env_block ? find_similar_env_name(apps, file->env_name) : nullptr;
    if (similar_name)
        return error_set(err, EINVAL, "%s has no env_%s; did you mean --env %s?", file->path, file->env_name,
                         similar_name);
    if (file->env_name && !has_env_block)
        string_list_pushf(&raw_config->warnings, "%s has no env_%s, so only env applies", file->path,
                          file->env_name);
    return 0;
}
