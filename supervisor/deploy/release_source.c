/* Fills a new release's directory from a directory, a git ref or an archive. */
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "supervisor/config/path.h"
#include "supervisor/deploy/deployment.h"
#include "supervisor/deploy/file_tree.h"
#include "supervisor/deploy/git.h"

static int copy_directory(const struct deployment *deployment, struct error *err)
{
    const struct instance_paths *paths = &deployment->selection.client.paths;
    const char *source = deployment->source_path;
    if (strcmp(source, "/") == 0)
        return error_set(err, EINVAL, "the source is the root directory: set cwd, or give --from");
    AUTO_FILE_SCOPE struct file_scope scope = {};
    const char *const own_directories[] = { paths->state_directory, paths->log_directory,
                                            deployment->store_directory };
    for (size_t i = 0; i < countof(own_directories); i++) {
        AUTO_FREE char *path = realpath(own_directories[i], nullptr);
        if (path && !path_is_within(source, path))
            string_list_push(&scope.excluded_paths, path);
    }
    if (path_is_within(deployment->directory, source) && !file_scope_excludes(&scope, deployment->directory))
        return error_set(err, EINVAL, "the source %s is the directory of the releases", source);
    /* Another source's copy of a shared path is needed only if cwd has none. */
    const struct string_list *shared_paths = &deployment->settings.config.shared_paths;
    for (size_t i = 0; i < shared_paths->count; i++) {
        AUTO_FREE char *existing = path_make_absolute(deployment->settings.real_cwd, shared_paths->items[i]);
        AUTO_FREE char *path = path_make_absolute(source, shared_paths->items[i]);
        if (access(existing, F_OK) == 0)
            string_list_push(&scope.excluded_paths, path);
    }
    return file_tree_copy(source, deployment->directory, &scope, err);
}

/* `npm pack` and source tarballs put all files in one directory, which is not part of the app's layout. */
static int strip_top_directory(const struct deployment *deployment, struct error *err)
{
    DIR *directory = opendir(deployment->directory);
    if (!directory)
        return error_sys(err, "read %s", deployment->directory);
    AUTO_STRING_LIST struct string_list names = {};
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            string_list_push(&names, entry->d_name);
    closedir(directory);
    if (names.count != 1)
        return names.count == 0 ? error_set(err, ENODATA, "it has no files") : 0;
    AUTO_FREE char *top_path = path_make_absolute(deployment->directory, names.items[0]);
    AUTO_FREE char *running_path = path_make_absolute(
        *deployment->running_directory ? deployment->running_directory : deployment->settings.real_cwd,
        names.items[0]);
    AUTO_FREE char *temporary_path = text_printf("%s-top", deployment->directory);
    struct stat status;
    if (lstat(top_path, &status) < 0 || !S_ISDIR(status.st_mode) || path_is_directory(running_path))
        return 0;
    return rename(top_path, temporary_path) < 0 || rename(temporary_path, deployment->directory) < 0
               ? error_sys(err, "move %s", top_path)
               : 0;
}

int deployment_copy_source(const struct deployment *deployment, struct error *err)
{
    const char *source = deployment->source_path;
    if (deployment->git_ref) {
        AUTO_CLOSE int fd = git_run(
            source,
            (const char *[]){ "archive", "--format=tar", "--end-of-options", deployment->git_ref, nullptr },
            err);
        return fd < 0 || file_tree_extract(fd, deployment->directory, err) < 0
                   ? error_wrap(err, "%s in %s", deployment->git_ref, source)
                   : 0;
    }
    if (path_is_directory(source))
        return copy_directory(deployment, err);
    AUTO_CLOSE int fd = open(source, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_sys(err, "open %s", source);
    return file_tree_extract(fd, deployment->directory, err) < 0 || strip_top_directory(deployment, err) < 0
               ? error_wrap(err, "extract %s", source)
               : 0;
}
