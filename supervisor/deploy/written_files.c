/* Finds the files that an app wrote in its running release. In a deployed directory, that is every change
 * since the build. In any other directory the user changes files too, so a file needs further evidence. */
#include <glob.h>
#include <sys/stat.h>

#include "supervisor/config/path.h"
#include "supervisor/deploy/deployment.h"
#include "supervisor/deploy/git.h"

constexpr size_t MAX_REPORTED_FILE_COUNT = 10;
constexpr size_t MAX_FILE_LIST_SIZE = 1 << 30;

static void append_changed_files(struct string_list *paths, const struct file_changes *changes)
{
    const struct string_list *const lists[] = { &changes->added, &changes->modified };
    for (size_t i = 0; i < countof(lists); i++)
        for (size_t j = 0; j < lists[i]->count; j++)
            if (!file_is_regenerated_page(lists[i]->items[j]))
                string_list_push(paths, lists[i]->items[j]);
}

int release_list_written_files(const char *directory, struct string_list *paths, struct error *err)
{
    AUTO_FILE_SCOPE struct file_scope scope = {};
    AUTO_FILE_CHANGES struct file_changes changes = {};
    AUTO_FREE char *manifest_path = text_printf("%s.manifest", directory);
    string_list_push(&scope.roots, directory);
    if (file_manifest_compare(&scope, manifest_path, &changes, err) < 0)
        return -err->code;
    append_changed_files(paths, &changes);
    return 0;
}

/* ---- A directory that was not deployed. Each set is a JSON object whose keys are paths. */

static void add_to_set(json_t *set, const char *path)
{
    json_object_set_new_nocheck(set, path, json_true());
}

/* The set is empty if `directory` is not in a git repository. */
static json_t *find_tracked_files(const char *directory)
{
    json_t *set = exit_if_null(json_object());
    struct error ignored;
    AUTO_BUFFER struct buffer names = {};
    AUTO_CLOSE int fd =
        git_run(directory, (const char *[]){ "ls-files", "-z", "--recurse-submodules", nullptr }, &ignored);
    if (fd < 0 || buffer_read_fd(&names, fd, MAX_FILE_LIST_SIZE, &ignored) < 0)
        return set;
    for (size_t offset = 0; offset < names.length; offset += strlen(names.data + offset) + 1) {
        AUTO_FREE char *path = path_make_absolute(directory, names.data + offset);
        add_to_set(set, path);
    }
    return set;
}

static json_t *find_files_open_for_writing(const json_t *app_report)
{
    json_t *set = exit_if_null(json_object()), *worker;
    size_t i;
    json_array_foreach (json_object_get(app_report, "workers"), i, worker) {
        AUTO_FREE char *pattern = text_printf("/proc/%lld/fd/*", json_get_integer(worker, "pid"));
        glob_t links = {};
        glob(pattern, GLOB_NOSORT, nullptr, &links);
        for (size_t j = 0; j < links.gl_pathc; j++) {
            AUTO_FREE char *path = realpath(links.gl_pathv[j], nullptr);
            struct stat status;
            /* The mode of such a link is the descriptor's access mode. */
            if (path && lstat(links.gl_pathv[j], &status) == 0 && (status.st_mode & S_IWUSR))
                add_to_set(set, path);
        }
        globfree(&links);
    }
    return set;
}

/* `relative_path` starts with a slash. */
static bool is_code_or_dependency(const char *relative_path)
{
    static const char *const directories[] = { "/.",     "/node_modules/", "/venv/",  "/vendor/",
                                               "/dist/", "/build/",        "/target/" };
    for (size_t i = 0; i < countof(directories); i++)
        if (strstr(relative_path, directories[i]))
            return true;
    return path_has_extension(relative_path,
                              "js mjs cjs ts map css html py rb php go class jar so ini lock") ||
           text_ends_with(relative_path, "/package-lock.json");
}

static json_t *find_changed_files(const struct deployment *deployment, const struct file_scope *scope)
{
    json_t *set = exit_if_null(json_object());
    AUTO_FILE_CHANGES struct file_changes changes = {};
    AUTO_STRING_LIST struct string_list paths = {};
    AUTO_FREE char *manifest_path =
        release_get_manifest_path(&deployment->history, release_history_get_current(&deployment->history));
    struct error ignored;
    if (file_manifest_compare(scope, manifest_path, &changes, &ignored) == 0)
        append_changed_files(&paths, &changes);
    for (size_t i = 0; i < paths.count; i++)
        add_to_set(set, paths.items[i]);
    return set;
}

static int list_data_files(const struct deployment *deployment, struct string_list *paths, struct error *err)
{
    const char *directory = deployment->running_directory;
    AUTO_FILE_SCOPE struct file_scope scope = {};
    AUTO_FILE_CHANGES struct file_changes all_files = {};
    if (!path_is_directory(directory))
        return 0;
    if (release_get_scope(&deployment->history, release_history_get_current(&deployment->history), &scope,
                          err) < 0)
        return -err->code;
    scope.is_bounded = false;
    if (file_manifest_compare(&scope, nullptr, &all_files, err) < 0)
        return -err->code;
    AUTO_JSON json_t *tracked = find_tracked_files(directory);
    AUTO_JSON json_t *open_files = find_files_open_for_writing(deployment_get_app_report(deployment));
    AUTO_JSON json_t *changed = find_changed_files(deployment, &scope);
    bool has_git = json_object_size(tracked) > 0;
    bool is_copied = !deployment->git_ref && strcmp(deployment->source_path, directory) == 0;
    for (size_t i = 0; i < all_files.added.count; i++) {
        const char *path = all_files.added.items[i];
        if (!path_is_within(path, directory) || strcmp(path, deployment->source_path) == 0)
            continue;
        bool may_be_data = !json_object_get(tracked, path) &&
                           !is_code_or_dependency(path + strlen(directory)) && access(path, X_OK) != 0;
        /* Without git, a change in the source may be the user's. With it, an untracked file is lost unless it
         * is copied. */
        bool is_changed = json_object_get(changed, path);
        bool is_at_risk = is_copied ? has_git && is_changed : has_git || is_changed;
        if (json_object_get(open_files, path) ||
            (may_be_data && (is_at_risk || path_has_extension(path, "db sqlite sqlite3"))))
            string_list_push(paths, path);
    }
    return 0;
}

/* ---- The check */

static void exclude_shared_paths(const struct deployment *deployment, bool has_links,
                                 struct file_scope *scope)
{
    const struct string_list *shared_paths = &deployment->settings.config.shared_paths;
    for (size_t i = 0; i < shared_paths->count; i++) {
        AUTO_FREE char *path = path_make_absolute(
            has_links ? deployment->directory : deployment->running_directory, shared_paths->items[i]);
        AUTO_FREE char *target = has_links ? realpath(path, nullptr) : nullptr;
        string_list_push(&scope->excluded_paths, target ?: path);
    }
}

int deployment_check_written_files(const struct deployment *deployment, bool has_links, struct error *err)
{
    const char *directory = deployment->running_directory;
    AUTO_STRING_LIST struct string_list paths = {};
    bool is_deployed = release_is_deployed(release_history_get_current(&deployment->history));
    if (!is_deployed ? list_data_files(deployment, &paths, err) < 0
                     : path_is_directory(directory) && release_list_written_files(directory, &paths, err) < 0)
        return -err->code;
    AUTO_FILE_SCOPE struct file_scope shared = {};
    exclude_shared_paths(deployment, has_links, &shared);
    AUTO_BUFFER struct buffer names = {};
    size_t count = 0;
    for (size_t i = 0; i < paths.count; i++)
        if (!file_scope_excludes(&shared, paths.items[i]) && count++ < MAX_REPORTED_FILE_COUNT)
            buffer_printf(&names, "\n  %s", paths.items[i] + strlen(directory) + 1);
    if (count == 0)
        return 0;
    return error_set(
        err, EEXIST,
        "the running release in %s holds %zu file%s that the app wrote, and that a new release would not "
        "share. Add each, or its directory, to shared_paths, or remove it:%s%s",
        directory, count, count == 1 ? "" : "s", buffer_get_text(&names),
        count > MAX_REPORTED_FILE_COUNT ? "\n  ..." : "");
}
