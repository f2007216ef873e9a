#include "supervisor/client/release_history.h"

#include <sys/stat.h>

#include "supervisor/config/app_definition.h"
#include "supervisor/config/path.h"

constexpr int FORMAT_VERSION = 1;
constexpr size_t MAX_FILE_SIZE = 64 << 20;

static char *get_history_directory(const struct instance_paths *paths, const char *app_name)
{
    struct buffer path = {};
    buffer_printf(&path, "%s/releases/", paths->state_directory);
    for (const char *cursor = app_name; *cursor; cursor++)
        if (strchr("/%", *cursor) || (cursor == app_name && *cursor == '.'))
            buffer_printf(&path, "%%%02X", *cursor);
        else
            buffer_append(&path, cursor, 1);
    return text_take(&path);
}

int release_history_read(struct release_history *history, const struct instance_paths *paths,
                         const char *app_name, struct error *err)
{
    *history = (struct release_history){ paths, get_history_directory(paths, app_name) };
    AUTO_FREE char *path = text_printf("%s/history.json", history->directory);
    AUTO_BUFFER struct buffer text = {};
    int result = buffer_read_file(&text, path, MAX_FILE_SIZE, err);
    if (result < 0 && result != -ENOENT)
        return result;
    history->json = result == 0
                        ? json_loads(buffer_get_text(&text), 0, nullptr)
                        : json_pack("{si s{} s[]}", "version", FORMAT_VERSION, "generations", "releases");
    if (json_get_integer(history->json, "version") > FORMAT_VERSION)
        return error_set(err, EPROTO, "%s was written by a newer drover", path);
    history->releases = json_object_get(history->json, "releases");
    if (!json_is_array(history->releases) || !json_is_object(json_object_get(history->json, "generations")))
        return error_set(err, EBADMSG, "%s is corrupt; remove it to start a new history", path);
    return 0;
}

int release_history_create_directory(const struct release_history *history, struct error *err)
{
    AUTO_FREE char *parent = path_get_directory(history->directory);
    if ((mkdir(parent, 0700) < 0 && errno != EEXIST) ||
        (mkdir(history->directory, 0700) < 0 && errno != EEXIST))
        return error_sys(err, "create %s", history->directory);
    return 0;
}

int release_history_write(const struct release_history *history, struct error *err)
{
    AUTO_FREE char *path = text_printf("%s/history.json", history->directory);
    AUTO_BUFFER struct buffer text = {};
    json_print(history->json, &text);
    buffer_puts(&text, "\n");
    return file_replace_atomically(path, &text, err);
}

void release_history_deinit(struct release_history *history)
{
    free(history->directory);
    json_decref(history->json);
    *history = (struct release_history){};
}

json_t *release_history_find(const struct release_history *history, json_int_t id)
{
    size_t i;
    json_t *release;
    json_array_foreach (history->releases, i, release)
        if (json_get_integer(release, "id") == id)
            return release;
    return nullptr;
}

json_t *release_history_get_current(const struct release_history *history)
{
    return release_history_find(history, json_get_integer(history->json, "current"));
}

json_t *release_history_find_good(const struct release_history *history, json_t *release)
{
    while (release && (!json_get_bool(release, "good") || json_get_bool(release, "rejected"))) {
        json_int_t previous_id = json_get_integer(release, "previous");
        release = previous_id < json_get_integer(release, "id") ? release_history_find(history, previous_id)
                                                                : nullptr;
    }
    return release;
}

char *release_get_directory(const json_t *release)
{
    return json_copy_bytes_member(json_object_get(release, "definition"), "directory") ?: text_copy("");
}

bool release_is_deployed(const json_t *release)
{
    return json_object_get(json_object_get(release, "source"), "release") != nullptr;
}

char *release_get_manifest_path(const struct release_history *history, const json_t *release)
{
    AUTO_FREE char *directory = release_get_directory(release);
    return release_is_deployed(release)
               ? text_printf("%s.manifest", directory)
               : text_printf("%s/manifest-%lld", history->directory, json_get_integer(release, "id"));
}

/* Takes ownership of `path`, which may be nullptr. */
static void exclude_path(struct file_scope *scope, char *path)
{
    char *real_path = path ? realpath(path, nullptr) : nullptr;
    if (path && !path_is_within(scope->roots.items[0], real_path ?: path))
        string_list_push(&scope->excluded_paths, real_path ?: path);
    free(real_path);
    free(path);
}

int release_get_scope(const struct release_history *history, const json_t *release, struct file_scope *scope,
                      struct error *err)
{
    __attribute__((cleanup(app_definition_deinit))) struct app_definition definition = {};
    if (app_definition_from_json(json_object_get(release, "definition"), &definition, err) < 0)
        return -err->code;
    const char *directory = definition.real_cwd;
    const struct app_config *config = &definition.config;
    if (!path_is_directory(directory))
        return error_set(err, ENOENT, "%s no longer exists", directory);
    scope->is_bounded = !release_is_deployed(release);
    /* The root directory, which is a service's default, does not hold the app's code. */
    if (strcmp(directory, "/") != 0)
        string_list_push(&scope->roots, directory);
    if (scope->roots.count == 0 || (scope->is_bounded && !path_is_within(definition.script, directory))) {
        /* A script loads the files beside it. A program is usually among unrelated ones. */
        AUTO_FREE char *script_directory = path_get_directory(definition.script);
        bool is_single_file = strcmp(definition.script, definition.program) == 0 ||
                              text_ends_with(script_directory, "bin") ||
                              path_is_within(directory, script_directory);
        string_list_push(&scope->roots, is_single_file ? definition.script : script_directory);
    }
    /* A release stores its settings, so its config file may change. */
    if (scope->is_bounded)
        exclude_path(scope, json_copy_bytes_member(json_object_get(release, "source"), "file"));
    const char *const written_paths[] = { history->paths->state_directory,
                                          history->paths->log_directory,
                                          config->out_file,
                                          config->error_file,
                                          config->log_file,
                                          config->pid_file };
    for (size_t i = 0; i < countof(written_paths); i++)
        exclude_path(scope, written_paths[i] ? text_copy(written_paths[i]) : nullptr);
    for (size_t i = 0; i < config->shared_paths.count; i++) {
        AUTO_FREE char *path = path_make_absolute(directory, config->shared_paths.items[i]);
        string_list_push(&scope->excluded_paths, path);
    }
    return 0;
}

/* Returns the first of `paths` that is not a log, a database or a page that Next.js regenerates. */
static const char *find_code_file(const struct string_list *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        if (!path_has_extension(path, "log pid db sqlite sqlite3 rdb aof") && !text_ends_with(path, "-wal") &&
            !text_ends_with(path, "-shm") && !text_ends_with(path, "-journal") &&
            !file_is_regenerated_page(path))
            return path;
    }
    return nullptr;
}

int release_check_files(const struct release_history *history, const json_t *release, bool is_strict,
                        struct error *err)
{
    AUTO_FILE_SCOPE struct file_scope scope = {};
    AUTO_FILE_CHANGES struct file_changes changes = {};
    AUTO_FREE char *manifest_path = release_get_manifest_path(history, release);
    if (release_get_scope(history, release, &scope, err) < 0)
        return -err->code;
    int result = file_manifest_compare(&scope, manifest_path, &changes, err);
    if (result < 0)
        return result == -ENOENT ? error_set(err, ENODATA, "its files could not be recorded") : result;
    const char *path;
    if ((path = find_code_file(&changes.modified)))
        return error_set(err, ESTALE, "%s was overwritten in place", path);
    if ((path = find_code_file(&changes.removed)))
        return error_set(err, ESTALE, "%s was removed", path);
    if ((is_strict || json_get_bool(release, "strict")) && (path = find_code_file(&changes.added)))
        return error_set(err, ESTALE, "%s was added in place", path);
    return 0;
}

json_t *release_history_find_by_key(const struct release_history *history, const char *key)
{
    return release_history_find(history,
                                json_get_integer(json_object_get(history->json, "generations"), key));
}
