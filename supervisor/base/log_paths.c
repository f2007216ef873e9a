#include "supervisor/base/log_paths.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "supervisor/base/log_rotation.h"
#include "supervisor/base/string_list.h"

static const char *get_extension(const char *path)
{
    const char *name = basename(path), *dot = strrchr(name, '.');
    return dot && dot != name ? dot : strchr(name, '\0');
}

bool log_path_is_device(const char *path)
{
    return text_starts_with(path, "/proc/") ||
           (text_starts_with(path, "/dev/") && !text_starts_with(path, "/dev/shm/"));
}

static void build_path(const char *path, bool include_id, int id, char result[PATH_MAX])
{
    const char *extension = get_extension(path);
    if (include_id && *path && !log_path_is_device(path))
        snprintf(result, PATH_MAX, "%.*s-%d%s", (int)(extension - path), path, id, extension);
    else
        snprintf(result, PATH_MAX, "%s", path);
}

void log_paths_build(const struct log_path_settings *settings, const char *directory, int id,
                     struct log_paths *files)
{
    static const char *const stream_names[LOG_FILE_COUNT] = { "out", "error", nullptr };
    const char *const *configured = settings->configured_paths;
    for (int i = 0; i < LOG_FILE_COUNT; i++) {
        char default_path[PATH_MAX];
        default_path[0] = '\0';
        if (directory && stream_names[i])
            snprintf(default_path, PATH_MAX, "%s/%s-%s.log", directory, settings->app_name, stream_names[i]);
        build_path(configured[i] ? configured[i] : default_path, !settings->is_merged, id, files->paths[i]);
    }
}

void log_paths_build_primary(const char *directory, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/" PRIMARY_LOG_NAME, directory);
}

void log_paths_build_pid_file(const char *configured_path, int slot, char path[PATH_MAX])
{
    build_path(configured_path ? configured_path : "", slot > 0, slot, path);
}

static const char *skip_number(const char *cursor, char separator)
{
    return *cursor == separator && isdigit((unsigned char)cursor[1])
               ? cursor + 1 + strspn(cursor + 1, "0123456789")
               : cursor;
}

/* Whether NAME.log could be the primary's log, or another app's NAME-STREAM.log or NAME-STREAM-ID.log. */
static bool is_ambiguous_name(const char *name)
{
    static const char *const suffixes[] = { "-out", "-error", "-all" };
    for (size_t i = 0; i < countof(suffixes); i++)
        for (const char *suffix = name; (suffix = strstr(suffix, suffixes[i])); suffix++)
            if (!*skip_number(suffix + strlen(suffixes[i]), '-'))
                return true;
    return strcmp(name, "drover") == 0;
}

void log_paths_build_combined(const char *directory, const char *app_name, bool is_merged,
                              char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%s%s.log", directory, app_name,
             is_merged && !is_ambiguous_name(app_name) ? "" : "-all");
}

int log_path_get_added_number(const char *path, const char *numbered_path)
{
    if (!path || !numbered_path || log_path_is_device(path))
        return -1;
    const char *extension = get_extension(path);
    size_t stem_length = (size_t)(extension - path);
    if (strncmp(path, numbered_path, stem_length) != 0 || numbered_path[stem_length] != '-')
        return -1;
    int number = (int)MIN(strtoul(numbered_path + stem_length + 1, nullptr, 10), INT_MAX);
    char expected_path[PATH_MAX];
    build_path(path, true, number, expected_path);
    return strcmp(expected_path, numbered_path) == 0 ? number : -1;
}

bool log_path_is_variant(const char *path, const char *name)
{
    const char *stem = basename(path), *extension = get_extension(path);
    size_t stem_length = (size_t)(extension - stem);
    bool is_index = *name == '.' && strncmp(name + 1, stem, stem_length) == 0 && strstr(name, ".index");
    name += is_index;
    if (strncmp(name, stem, stem_length) != 0)
        return false;
    name = skip_number(name + stem_length, '-');
    if (!text_starts_with(name, extension))
        return false;
    name += strlen(extension);
    if (is_index)
        return text_starts_with(name, ".index") && !*skip_number(name + strlen(".index"), '.');
    name = skip_number(name, '.');
    name += text_starts_with(name, LOG_GZIP_SUFFIX) ? strlen(LOG_GZIP_SUFFIX) : 0;
    return !*name || strcmp(name, ".new") == 0;
}
