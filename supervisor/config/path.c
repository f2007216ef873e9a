#include "supervisor/config/path.h"

#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

/* As in the kernel's path resolution, the parent of a symlink is the parent of its target. */
static void remove_last_component(struct buffer *path)
{
    struct stat status;
    bool is_link = lstat(buffer_get_text(path), &status) == 0 && S_ISLNK(status.st_mode);
    AUTO_FREE char *target = is_link ? realpath(path->data, nullptr) : nullptr;
    AUTO_FREE char *child = text_copy(target ? target : buffer_get_text(path));
    const char *slash = strrchr(child, '/');
    buffer_free(path);
    buffer_append(path, child, slash ? (size_t)(slash - child) : 0);
}

char *path_make_absolute(const char *directory, const char *path)
{
    AUTO_FREE char *joined = text_printf("%s/%s", path[0] == '/' ? "" : directory, path);
    struct buffer normalized = {};
    for (char *rest = joined, *component; (component = strsep(&rest, "/"));) {
        if (strcmp(component, "..") == 0)
            remove_last_component(&normalized);
        else if (*component && strcmp(component, ".") != 0)
            buffer_printf(&normalized, "/%s", component);
    }
    if (normalized.length == 0)
        buffer_puts(&normalized, "/");
    return text_take(&normalized);
}

char *path_expand_home(const char *path, const char *home)
{
    return home && path[0] == '~' && strchr("/", path[1]) ? text_printf("%s%s", home, path + 1)
                                                          : text_copy(path);
}

char *path_get_directory(const char *path)
{
    size_t length = path_get_basename(path) - path;
    return exit_if_null(strndup(path, length > 1 ? length - 1 : length));
}

const char *path_get_basename(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_get_extension(const char *path)
{
    const char *base = path_get_basename(path), *dot = strrchr(base, '.');
    return dot && dot > base ? dot + 1 : "";
}

bool path_has_extension(const char *path, const char *extensions)
{
    AUTO_FREE char *extension = text_copy(path_get_extension(path));
    for (char *cursor = extension; *cursor; cursor++)
        *cursor = (char)tolower((unsigned char)*cursor);
    return is_word_in_list(extension, extensions);
}

bool path_is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool path_is_directory(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_has_file(const char *directory, const char *name)
{
    AUTO_FREE char *path = path_make_absolute(directory, name);
    return path_is_file(path);
}

bool path_is_within(const char *path, const char *directory)
{
    return text_starts_with(path, directory) &&
           (strchr("/", path[strlen(directory)]) || strcmp(directory, "/") == 0);
}
