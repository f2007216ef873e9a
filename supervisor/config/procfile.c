#include "supervisor/config/procfile.h"

#include "supervisor/config/environment.h"
#include "supervisor/config/path.h"
#include "supervisor/config/text_file.h"

static const char NAME_CHARACTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
/* The process type that runs once, before the others. */
static const char RELEASE_TASK_NAME[] = "release";
static const char DEFAULT_PORT[] = "5000";

bool procfile_is_file_name(const char *path)
{
    const char *name = path_get_basename(path);
    return strcasecmp(name, "Procfile") == 0 ||
           (text_starts_with(name, "Procfile.") && !path_has_extension(name, "ini js cjs mjs json sh py"));
}

static int add_app(char *line, const char *directory, const char *origin, struct raw_config *raw_config,
                   struct error *err)
{
    char *command = line;
    const char *name = text_trim(strsep(&command, ":"));
    if (!command || !*name || name[strspn(name, NAME_CHARACTERS)] || !*(command = text_trim(command)))
        return error_set(err, EINVAL, "expected NAME: COMMAND, with a NAME of letters, digits, _ and -");
    struct raw_settings *app = raw_config_add_app(raw_config, directory, origin, err);
    if (!app || raw_settings_set(app, "name", name, directory, err) < 0 ||
        raw_settings_set(app, "command", command, directory, err) < 0)
        return -err->code;
    return path_has_file(directory, ".env") ? raw_settings_set(app, "env_file", ".env", directory, err) : 0;
}

static void configure_release_task(struct raw_config *raw_config)
{
    struct raw_settings *end = raw_config->apps + raw_config->app_count, *task = nullptr;
    for (struct raw_settings *app = raw_config->apps; app < end; app++)
        if (strcmp(raw_settings_get(app, "name"), RELEASE_TASK_NAME) == 0)
            task = app;
    for (struct raw_settings *app = raw_config->apps; task && app < end; app++)
        raw_settings_set_unchecked(app, app == task ? "autorestart" : "depends_on",
                                   app == task ? "false" : RELEASE_TASK_NAME);
}

int procfile_read(const char *path, const struct caller_context *caller, struct raw_config *raw_config,
                  struct error *err)
{
    AUTO_BUFFER struct buffer text = {};
    if (text_file_read(path, &text, err) < 0)
        return -err->code;
    AUTO_FREE char *directory = path_get_directory(path);
    int line_number = 0;
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        line_number++;
        line = text_trim(line);
        if (!*line || *line == '#')
            continue;
        AUTO_FREE char *origin = text_printf("%s:%d", path, line_number);
        if (add_app(line, directory, origin, raw_config, err) < 0)
            return error_wrap(err, "%s", origin);
    }
    if (raw_config->app_count == 0)
        return error_set(err, EINVAL, "%s has no NAME: COMMAND line", path);
    configure_release_task(raw_config);
    if (!environment_get(caller->env, "PORT"))
        environment_set(caller->env, "PORT", DEFAULT_PORT);
    return 0;
}
