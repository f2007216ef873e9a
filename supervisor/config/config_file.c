#include "supervisor/config/config_file.h"

#include <dirent.h>
#include <string.h>

#include "supervisor/config/config_source.h"
#include "supervisor/config/ini_file.h"
#include "supervisor/config/path.h"
#include "supervisor/config/pm2.h"
#include "supervisor/config/procfile.h"
#include "supervisor/config/text_file.h"

static const char *const default_files[] = {
    "drover.ini", "ecosystem.config.js", "ecosystem.config.cjs", "ecosystem.config.mjs", "Procfile",
};

char *config_file_find_default(const char *directory)
{
    for (size_t i = 0; i < countof(default_files); i++)
        if (path_has_file(directory, default_files[i]))
            return path_make_absolute(directory, default_files[i]);
    return nullptr;
}

static bool has_drop_ins(const char *directory)
{
    AUTO_FREE char *drop_ins = text_printf("%s/conf.d", directory);
    return path_is_directory(drop_ins);
}

bool target_is_config(const char *target)
{
    /* A word without a slash is an app name or a program, even if a directory has that name. */
    if (path_is_directory(target))
        return strchr(target, '/') || is_word_in_list(target, ". ..");
    if (strpbrk(target, " \t") && !path_is_file(target))
        return false;
    char head[4096];
    text_file_read_head(target, head, sizeof head);
    return path_has_extension(target, "ini") || procfile_is_file_name(target) || pm2_is_file_name(target) ||
           ini_file_is_recognized(head);
}

/* Returns the number of sections, or a negative errno. */
static int read_ini(const char *path, struct raw_config *raw_config, struct error *err)
{
    AUTO_BUFFER struct buffer text = {};
    return text_file_read(path, &text, err) < 0 ? -err->code
                                                : ini_file_parse(text.data, path, raw_config, err);
}

static int is_drop_in(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && text_ends_with(entry->d_name, ".ini");
}

static int read_drop_ins(const char *directory, struct raw_config *raw_config, struct error *err)
{
    AUTO_FREE char *drop_ins = path_make_absolute(directory, "conf.d");
    AUTO_FREE struct dirent **entries = nullptr;
    int count = scandir(drop_ins, &entries, is_drop_in, versionsort), result = 0;
    if (count < 0)
        return errno == ENOENT ? 0 : error_sys(err, "%s", drop_ins);
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *path = path_make_absolute(drop_ins, entries[i]->d_name);
        result = result < 0 ? result : read_ini(path, raw_config, err);
        free(entries[i]);
    }
    return MIN(result, 0);
}

/* Returns 0 for an INI file without sections, a positive number on success, or a negative errno. */
static int read_file(const char *path, const char *env_name, const struct caller_context *caller,
                     struct raw_config *raw_config, struct error *err)
{
    if (procfile_is_file_name(path))
        return procfile_read(path, caller, raw_config, err) < 0 ? -err->code : 1;
    if (!pm2_is_file_name(path))
        return read_ini(path, raw_config, err);
    struct pm2_file file = { path, env_name, caller };
    bool has_failed = pm2_load(&file, err) < 0 || pm2_convert(&file, raw_config, err) < 0;
    json_decref(file.content);
    json_decref(file.variables);
    return has_failed ? -err->code : 1;
}

int config_file_read(const char *path, const char *env_name, const struct caller_context *caller,
                     struct raw_config *raw_config, struct error *err)
{
    if (!path_is_directory(path)) {
        int section_count = read_file(path, env_name, caller, raw_config, err);
        return section_count == 0 ? error_set(err, EINVAL, "%s has no [app NAME] section", path)
                                  : MIN(section_count, 0);
    }
    AUTO_FREE char *main_file = config_file_find_default(path);
    if (!main_file && !has_drop_ins(path))
        return error_set(err, ENOENT,
                         "the directory %s has no drover.ini, conf.d or ecosystem.config.js: name the script "
                         "or program in it",
                         path);
    if (main_file && read_file(main_file, env_name, caller, raw_config, err) < 0)
        return -err->code;
    return read_drop_ins(path, raw_config, err);
}
