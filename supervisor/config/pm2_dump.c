/* Converts PM2's process records (dump.pm2, `pm2 jlist`) to ecosystem format. */
#include <fnmatch.h>
#include <string.h>

#include "supervisor/config/path.h"
#include "supervisor/config/pm2.h"

/* Pairs of a record's member and the equivalent key of an ecosystem file. */
static const char *const renamed_keys[][2] = {
    { "pm_exec_path", "script" },          { "pm_cwd", "cwd" },
    { "exec_interpreter", "interpreter" }, { "pm_out_log_path", "out_file" },
    { "pm_err_log_path", "error_file" },   { "pm_log_path", "log_file" },
};

static const char copied_keys[] =
    "name namespace args node_args exec_mode instance_var increment_var autorestart autostart min_uptime "
    "stop_exit_codes max_restarts restart_delay exp_backoff_restart_delay max_memory_restart kill_timeout "
    "wait_ready listen_timeout shutdown_with_message cron_restart watch ignore_watch watch_delay merge_logs "
    "time log_date_format log_type uid gid treekill filter_env";

/* Variables that PM2 or the login session added to the app's environment. */
static const char *const excluded_variables[] = {
    "PM2_*",  "pm_*",          "axm_*",       "unique_id", "NODE_APP_INSTANCE",
    "SSH_*",  "XDG_SESSION_*", "SUDO_*",      "_",         "PWD",
    "OLDPWD", "SHLVL",         "TERM",        "LS_COLORS", "LESS[OC]*",
    "TMUX*",  "MOTD_SHOWN",    "BASH_FUNC_*",
};

static const json_t *get_record(const json_t *content, size_t index)
{
    const json_t *record = json_array_get(content, index);
    return json_object_get(record, "pm2_env") ? json_object_get(record, "pm2_env") : record;
}

static json_t *extract_app_variables(const json_t *record)
{
    json_t *variables = json_object(), *value;
    const char *name, *instance_var = json_get_string(record, "instance_var");
    json_object_foreach (json_object_get(record, "env"), name, value) {
        bool is_excluded =
            is_word_in_list(name, copied_keys) || json_is_object(value) || json_is_array(value) ||
            (instance_var && strcmp(name, instance_var) == 0) ||
            (json_get_string(record, "name") && strcmp(name, json_get_string(record, "name")) == 0);
        for (size_t i = 0; i < countof(excluded_variables); i++)
            is_excluded |= fnmatch(excluded_variables[i], name, 0) == 0;
        if (!is_excluded || text_starts_with(name, "PM2_SERVE_"))
            json_object_set(variables, name, value);
    }
    return variables;
}

/* Removes a path in PM2's own log directory. Without merge_logs PM2 inserts -ID before the extension,
 * which is removed too. */
static void restore_log_name(const json_t *record, json_t *app, const char *key)
{
    const char *path = json_get_string(app, key),
               *home = json_get_string(json_object_get(record, "env"), "PM2_HOME");
    AUTO_FREE char *pm2_log_directory = text_printf("%s/logs/", home ? home : "/.pm2");
    if (!path || strstr(path, pm2_log_directory) || strstr(path, "/.pm2/logs/")) {
        json_object_del(app, key);
        return;
    }
    const char *dash = strrchr(path_get_basename(path), '-');
    size_t digits = dash ? strspn(dash + 1, "0123456789") : 0;
    if (digits > 0 && strchr(".", dash[1 + digits]) && !json_get_bool(record, "merge_logs"))
        json_object_set_new(app, key, json_sprintf("%.*s%s", (int)(dash - path), path, dash + 1 + digits));
}

static json_t *convert_record(const json_t *record)
{
    json_t *app = exit_if_null(
        json_pack("{si sb so}", "instances", 0, "merge_logs", false, "env", extract_app_variables(record)));
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)record, key, value)
        if (is_word_in_list(key, copied_keys))
            json_object_set(app, key, value);
    for (size_t i = 0; i < countof(renamed_keys); i++) {
        json_object_set(app, renamed_keys[i][1], json_object_get(record, renamed_keys[i][0]));
        if (text_ends_with(renamed_keys[i][1], "_file"))
            restore_log_name(record, app, renamed_keys[i][1]);
    }
    json_object_set_new(app, "autostart", json_false());
    return app;
}

json_t *pm2_dump_extract_apps(const json_t *content)
{
    if (!json_get_string(get_record(content, 0), "pm_exec_path"))
        return nullptr;
    json_t *apps = exit_if_null(json_array());
    AUTO_JSON json_t *by_name = exit_if_null(json_object());
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *record = get_record(content, i);
        const char *name = json_get_string(record, "name"), *status = json_get_string(record, "status");
        json_t *app = json_object_get(by_name, name);
        if (!app) {
            app = convert_record(record);
            json_array_append(apps, app);
            json_object_set(by_name, name, app);
            json_decref(app);
        }
        json_object_set_new(app, "instances", json_integer(json_get_integer(app, "instances") + 1));
        if (!status || strcmp(status, "stopped") != 0)
            json_object_del(app, "autostart");
    }
    return apps;
}
