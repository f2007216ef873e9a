/* Removes the release directories beyond keep_releases, and those that an interrupted deploy left. */
#include <dirent.h>
#include <glob.h>

#include "supervisor/base/terminal.h"
#include "supervisor/config/path.h"
#include "supervisor/deploy/deployment.h"
#include "supervisor/deploy/file_tree.h"

int release_pin_directory(const char *directory, struct error *err)
{
    AUTO_FREE char *path = text_printf("%s.pinned", directory);
    return file_replace_atomically(path, &(struct buffer){}, err);
}

static void keep_release(json_t *kept_directories, const json_t *release)
{
    AUTO_FREE char *directory = release_get_directory(release);
    if (release_is_deployed(release))
        json_object_set_new_nocheck(kept_directories, directory, json_true());
}

/* Returns an object whose keys are the directories that the history and the workers need. */
static json_t *find_kept_directories(const struct deployment *deployment)
{
    const struct release_history *history = &deployment->history;
    const json_t *app = deployment_get_app_report(deployment);
    size_t limit = (size_t)deployment->settings.config.keep_releases, i;
    json_t *kept = exit_if_null(json_object()), *element, *current = release_history_get_current(history);
    keep_release(kept, current);
    if (limit > 1)
        keep_release(kept,
                     release_history_find_good(
                         history, release_history_find(history, json_get_integer(current, "previous"))));
    json_array_foreach (history->releases, i, element)
        if (json_object_size(kept) < limit && json_get_bool(element, "good"))
            keep_release(kept, element);
    /* A rejected release stays for inspection until the next deploy. */
    json_object_set_new_nocheck(kept, deployment->directory, json_true());
    json_array_foreach (json_object_get(app, "workers"), i, element) {
        AUTO_FREE char *key = text_printf("%lld-%lld", json_get_integer(app, "created"),
                                          json_get_integer(element, "generation"));
        keep_release(kept, release_history_find_by_key(history, key));
    }
    return kept;
}

/* This also covers hooks, `drover exec` and the processes that a worker left. */
static bool has_process_within(const char *directory)
{
    glob_t links = {};
    bool is_used = false;
    glob("/proc/[0-9]*/cwd", GLOB_NOSORT, nullptr, &links);
    for (size_t i = 0; i < links.gl_pathc && !is_used; i++) {
        char path[PATH_MAX] = "";
        is_used = readlink(links.gl_pathv[i], path, sizeof path - 1) > 0 && path_is_within(path, directory);
    }
    globfree(&links);
    return is_used;
}

static int remove_if_unused(const char *directory, struct error *err)
{
    AUTO_FREE char *manifest_path = text_printf("%s.manifest", directory);
    AUTO_FREE char *pin_path = text_printf("%s.pinned", directory);
    AUTO_STRING_LIST struct string_list written_paths = {};
    if (path_is_file(pin_path) || has_process_within(directory))
        return 0;
    /* A directory without a manifest has never run, or is partly removed. */
    if (path_is_file(manifest_path) && release_list_written_files(directory, &written_paths, err) < 0)
        return -err->code;
    if (written_paths.count > 0)
        return error_set(err, EEXIST, "the app wrote %s", written_paths.items[0]);
    AUTO_FREE char *commit_path = text_printf("%s.commit", directory);
    unlink(commit_path);
    return file_tree_remove(manifest_path, err) < 0 ? -err->code : file_tree_remove(directory, err);
}

void deployment_prune_releases(const struct deployment *deployment)
{
    AUTO_JSON json_t *kept_directories = find_kept_directories(deployment);
    DIR *store = opendir(deployment->store_directory);
    if (!store)
        return;
    for (const struct dirent *entry; (entry = readdir(store));) {
        AUTO_FREE char *directory = path_make_absolute(deployment->store_directory, entry->d_name);
        struct error err;
        if (text_starts_with(entry->d_name, RELEASE_DIRECTORY_PREFIX) && path_is_directory(directory) &&
            !json_object_get(kept_directories, directory) && remove_if_unused(directory, &err) < 0)
            terminal_printf(stderr, "drover: warning: %s is not pruned: %s\n", directory, err.text);
    }
    closedir(store);
}
