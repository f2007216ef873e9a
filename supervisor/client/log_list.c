#include "supervisor/client/log_list.h"

#include <dirent.h>
#include <string.h>

#include "supervisor/base/log_paths.h"
#include "supervisor/client/control_client.h"
#include "supervisor/client/targets.h"

static json_t *find_file(const json_t *files, const char *path)
{
    size_t index;
    json_t *file;
    json_array_foreach (files, index, file)
        if (path && strcmp(json_get_string(file, "path"), path) == 0)
            return file;
    return nullptr;
}

static void add_file(json_t *files, const char *path, const char *app, json_int_t id, const char *type)
{
    if (!path || !*path || log_path_is_device(path))
        return;
    json_t *existing = find_file(files, path);
    if (!existing)
        json_array_append_new(files,
                              json_pack("{ss ss sI ss}", "path", path, "app", app, "id", id, "type", type));
    else if (strcmp(json_get_string(existing, "type"), type) != 0)
        json_object_set_new(existing, "type", json_string("all"));
}

static void add_primary_log(json_t *files, const char *directory)
{
    char path[PATH_MAX];
    log_paths_build_primary(directory, path);
    add_file(files, path, "drover", NO_ID, "drover");
}

static const struct {
    const char *key, *type;
} slot_logs[] = { { "out_log", "out" }, { "error_log", "err" }, { "combined_log", "all" } };

static bool should_assign_all_ids;

void log_list_assign_all_ids(void)
{
    should_assign_all_ids = true;
}

static void add_app_logs(json_t *files, const json_t *app)
{
    size_t index;
    const json_t *slot;
    json_array_foreach (json_object_get(app, "slots"), index, slot) {
        if (!targets_has_slot(app, (int)json_get_integer(slot, "slot")))
            continue;
        json_int_t id =
            json_get_bool(app, "merge_logs") && !should_assign_all_ids ? NO_ID : json_get_integer(slot, "id");
        for (size_t i = 0; i < countof(slot_logs); i++)
            add_file(files, json_get_string(slot, slot_logs[i].key), json_get_string(app, "name"), id,
                     slot_logs[i].type);
    }
}

static void mark_shared_files(json_t *files, const json_t *app)
{
    const json_t *slot = json_array_get(json_object_get(app, "slots"), 0);
    for (size_t i = 0; json_get_bool(app, "merge_logs") && i < countof(slot_logs); i++) {
        json_t *file = find_file(files, json_get_string(slot, slot_logs[i].key));
        if (file && !json_equal(json_object_get(file, "app"), json_object_get(app, "name")))
            json_object_set_new(file, "shared", json_true());
    }
}

/* Adds `name` if it is APP-out.log or APP-error.log, with or without an id, and `targets` select APP. */
static void add_file_if_matching(json_t *files, const char *directory, const char *name, char *const *targets,
                                 int target_count)
{
    static const char *const suffixes[][2] = { { "-out", "out" }, { "-error", "err" } };
    for (size_t i = 0; i < countof(suffixes); i++) {
        for (const char *suffix = name; (suffix = strstr(suffix, suffixes[i][0])); suffix++) {
            char *end = (char *)suffix + strlen(suffixes[i][0]);
            long id = *end == '-' ? strtol(end + 1, &end, 10) : NO_ID;
            AUTO_FREE char *app = strndup(name, (size_t)(suffix - name));
            bool is_selected = target_count == 0;
            for (int j = 0; app && j < target_count; j++)
                is_selected |= strcmp(targets[j], app) == 0 || strcmp(targets[j], "all") == 0;
            AUTO_BUFFER struct buffer path = {};
            buffer_printf(&path, "%s/%s", directory, name);
            if (is_selected && strcmp(end, ".log") == 0 && !find_file(files, path.data))
                add_file(files, path.data, app, id, suffixes[i][1]);
        }
    }
}

static void add_directory_files(json_t *files, const char *directory, char *const *targets, int target_count)
{
    struct dirent **entries = nullptr;
    int entry_count = scandir(directory, &entries, nullptr, alphasort);
    for (int i = 0; i < entry_count; i++) {
        add_file_if_matching(files, directory, entries[i]->d_name, targets, target_count);
        free(entries[i]);
    }
    free(entries);
}

/* Adds `target` if it is the path of an existing .log file. */
static void add_named_file(json_t *files, const char *target)
{
    const char *extension = strrchr(target, '.');
    AUTO_FREE char *path = extension && strcmp(extension, ".log") == 0 ? realpath(target, nullptr) : nullptr;
    add_file(files, path, basename(target), NO_ID, "all");
}

static int list_log_directory(char *const *targets, int target_count, enum log_scope scope, json_t *files,
                              struct error *err)
{
    struct instance_paths paths;
    if (instance_paths_locate(&paths, err) < 0)
        return -err->code;
    if (target_count == 0)
        add_primary_log(files, paths.log_directory);
    add_directory_files(files, paths.log_directory, targets, target_count);
    for (int i = 0; i < target_count && scope != LOG_SCOPE_CURRENT; i++)
        add_named_file(files, targets[i]);
    if (json_array_size(files) == 0)
        return error_set(err, ENOENT, "drover is not running, and %s has no logs of %s", paths.log_directory,
                         targets[0]);
    return 0;
}

/* Adds the files of the targets that select no app but have logs, and sets *apps to the apps of the others.
 */
static int select_with_deleted_apps(const json_t *report, char *const *targets, int target_count,
                                    json_t *files, json_t **apps, struct error *err)
{
    const char *directory = json_get_string(json_object_get(report, "primary"), "logs");
    AUTO_FREE char **app_targets = calloc((size_t)target_count + 1, sizeof *app_targets);
    if (!app_targets)
        return error_no_memory(err);
    int app_target_count = 0;
    for (int i = 0; i < target_count; i++) {
        AUTO_JSON json_t *selected_apps = nullptr;
        AUTO_JSON json_t *target_files = json_array();
        if (directory && targets_select(report, &targets[i], 1, &selected_apps, err) < 0) {
            add_directory_files(target_files, directory, &targets[i], 1);
            add_named_file(target_files, targets[i]);
        }
        if (json_array_size(target_files) == 0)
            app_targets[app_target_count++] = targets[i];
        json_array_extend(files, target_files);
    }
    return target_count > 0 && app_target_count == 0
               ? 0
               : targets_select(report, app_targets, app_target_count, apps, err);
}

int log_list_files(char *const *targets, int target_count, enum log_scope scope, json_t **files,
                   struct error *err)
{
    AUTO_JSON json_t *report = nullptr;
    AUTO_JSON json_t *apps = nullptr;
    *files = json_array();
    int result =
        client_request_once(nullptr, json_pack("{ss sb}", "do", "status", "detail", true), &report, err);
    if (result == -ESRCH)
        return list_log_directory(targets, target_count, scope, *files, err);
    if (result < 0 || (scope == LOG_SCOPE_CURRENT
                           ? targets_select(report, targets, target_count, &apps, err)
                           : select_with_deleted_apps(report, targets, target_count, *files, &apps, err)) < 0)
        return -err->code;

    const json_t *primary = json_object_get(report, "primary");
    if (target_count == 0 && !json_get_bool(primary, "foreground"))
        add_primary_log(*files, json_get_string(primary, "logs"));
    size_t index;
    const json_t *app;
    json_array_foreach (apps, index, app)
        add_app_logs(*files, app);
    json_array_foreach (json_object_get(report, "apps"), index, app)
        mark_shared_files(*files, app);
    if (scope == LOG_SCOPE_ALL && json_get_string(primary, "logs"))
        add_directory_files(*files, json_get_string(primary, "logs"), targets, target_count);
    return 0;
}
