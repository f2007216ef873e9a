/* Links shared_paths into a new release. A shared file is never moved, since the running app may have it
 * open. */
#include <sys/stat.h>

#include "supervisor/config/path.h"
#include "supervisor/deploy/deployment.h"
#include "supervisor/deploy/file_tree.h"

static bool path_exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

static bool has_path_within(const struct string_list *paths, const char *directory)
{
    for (size_t i = 0; i < paths->count; i++)
        if (path_is_within(paths->items[i], directory))
            return true;
    return false;
}

/* Sets *target to the copy of `relative_path` that the running release uses, or else to its path in cwd. */
static int find_target(const struct deployment *deployment, const char *relative_path, char **target,
                       struct error *err)
{
    const char *running_directory = deployment->running_directory;
    AUTO_FREE char *running_path = path_make_absolute(running_directory, relative_path);
    *target = *running_directory ? realpath(running_path, nullptr) : nullptr;
    if (*target && path_is_within(*target, running_directory) &&
        release_is_deployed(release_history_get_current(&deployment->history))) {
        AUTO_STRING_LIST struct string_list written_paths = {};
        if (release_list_written_files(running_directory, &written_paths, err) < 0)
            return -err->code;
        if (has_path_within(&written_paths, *target))
            return release_pin_directory(running_directory, err);
        text_replace(target, nullptr);
    }
    if (!*target)
        *target = path_make_absolute(deployment->settings.real_cwd, relative_path);
    return 0;
}

/* Creates `target` from the source's copy or as an empty directory. The app creates a missing file itself,
 * through the link. */
static int create_target(const struct deployment *deployment, const char *relative_path,
                         const char *link_path, const char *target, struct error *err)
{
    AUTO_FREE char *parent = path_get_directory(target);
    bool is_directory = text_ends_with(relative_path, "/") || !strchr(path_get_basename(target), '.');
    if (file_tree_create_directories(parent, err) < 0 ||
        (path_exists(link_path) ? file_tree_copy(link_path, target, &(struct file_scope){}, err)
         : is_directory         ? file_tree_create_directories(target, err)
                                : 0) < 0)
        return -err->code;
    const struct app_definition *settings = &deployment->settings;
    return settings->should_switch_user ? file_tree_set_owner(target, settings->uid, settings->gid, err) : 0;
}

/* Returns whether an ancestor of `path` is a symlink that leaves the new release. */
static bool has_linked_ancestor(const struct deployment *deployment, const char *path)
{
    AUTO_FREE char *ancestor = path_get_directory(path);
    while (!path_exists(ancestor))
        text_replace(&ancestor, path_get_directory(ancestor));
    AUTO_FREE char *real_path = realpath(ancestor, nullptr);
    return !real_path || !path_is_within(real_path, deployment->directory);
}

static int link_shared_path(const struct deployment *deployment, const char *relative_path, struct error *err)
{
    AUTO_FREE char *link_path = path_make_absolute(deployment->directory, relative_path);
    AUTO_FREE char *parent = path_get_directory(link_path);
    AUTO_FREE char *target = nullptr;
    if (has_linked_ancestor(deployment, link_path))
        return error_set(err, EINVAL,
                         "it is below another shared path, or a symlink that leaves the release");
    if (find_target(deployment, relative_path, &target, err) < 0 ||
        (!path_exists(target) && create_target(deployment, relative_path, link_path, target, err) < 0) ||
        file_tree_create_directories(parent, err) < 0 || file_tree_remove(link_path, err) < 0)
        return -err->code;
    return symlink(target, link_path) < 0 ? error_sys(err, "create %s", link_path) : 0;
}

int deployment_link_shared_paths(const struct deployment *deployment, struct error *err)
{
    const struct string_list *paths = &deployment->settings.config.shared_paths;
    for (size_t i = 0; i < paths->count; i++)
        if (link_shared_path(deployment, paths->items[i], err) < 0)
            return error_wrap(err, "shared_paths: %s", paths->items[i]);
    return 0;
}
