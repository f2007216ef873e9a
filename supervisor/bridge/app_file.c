#include "supervisor/bridge/app_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/base/instance_paths.h"
#include "supervisor/config/path.h"
#include "supervisor/config/pm2.h"

char *app_file_get_path(const char *name, struct error *err)
{
    struct instance_paths paths;
    if (instance_paths_locate(&paths, err) < 0)
        return nullptr;
    struct buffer path = {};
    buffer_printf(&path, "%s/pm2-apps/", paths.state_directory);
    for (; *name; name++)
        buffer_printf(&path, strchr("/%", *name) ? "%%%02X" : "%c", *name);
    buffer_puts(&path, ".json");
    return text_take(&path);
}

/* A record has the members of an entry of dump.pm2. Returns a new app object, or nullptr. */
static json_t *convert_as_dump(const json_t *record)
{
    AUTO_JSON json_t *dump = json_pack("[O]", record);
    AUTO_JSON json_t *apps = pm2_dump_extract_apps(dump);
    json_t *app = json_incref(json_array_get(apps, 0));
    /* The client has already applied filter_env, and a dump's entry stands for one instance. */
    static const char *const omitted_keys[] = { "env", "filter_env", "instances" };
    for (size_t i = 0; i < countof(omitted_keys); i++)
        json_object_del(app, omitted_keys[i]);
    return app;
}

json_t *app_file_convert_record(const json_t *record)
{
    /* Unlike a dump's, these log paths have no instance number, which the conversion would remove. */
    static const char *const verbatim_keys[][2] = { { "pm_out_log_path", "out_file" },
                                                    { "pm_err_log_path", "error_file" },
                                                    { "pm_log_path", "log_file" } };
    static const char *const copied_keys[] = { "instances",    "autostart",          "pid_file",
                                               "disable_logs", "source_map_support", "drover" };
    json_t *app = json_object_get(record, "pm2_env") ? nullptr : convert_as_dump(record);
    for (size_t i = 0; i < countof(verbatim_keys); i++)
        if (json_object_get(app, verbatim_keys[i][1]))
            json_object_set(app, verbatim_keys[i][1], json_object_get(record, verbatim_keys[i][0]));
    for (size_t i = 0; i < countof(copied_keys); i++)
        json_object_set(app, copied_keys[i], json_object_get(record, copied_keys[i]));
    return app;
}

void app_file_merge_settings(json_t *app, const json_t *current_conf)
{
    AUTO_JSON json_t *record = json_copy((json_t *)current_conf);
    json_object_set_new(record, "pm_exec_path", json_string(""));
    AUTO_JSON json_t *settings = record ? convert_as_dump(record) : nullptr;
    const char *key;
    json_t *value;
    json_object_foreach (settings, key, value)
        if (!is_word_in_list(key, "name script exec_mode merge_logs"))
            json_object_set(app, key, value);
}

int app_file_write(const char *path, const json_t *app, struct error *err)
{
    AUTO_FREE char *directory = path_get_directory(path);
    AUTO_FREE char *temporary_path = text_printf("%s/.new", directory);
    if (mkdir(directory, 0700) < 0 && errno != EEXIST)
        return error_sys(err, "create %s", directory);
    AUTO_CLOSE int fd = open(temporary_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || json_dumpfd(app, fd, JSON_INDENT(2)) < 0 || fsync(fd) < 0 ||
        rename(temporary_path, path) < 0)
        return error_sys(err, "write %s", path);
    return 0;
}
