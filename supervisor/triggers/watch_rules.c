#include "supervisor/triggers/watch_rules.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

static char *default_ignores[] = { ".*", "node_modules", nullptr };

size_t watch_get_base_length(const char *item)
{
    size_t length = strcspn(item, "*?[");
    if (item[length])
        while (length > 0 && item[length] != '/')
            length--;
    while (length > 0 && item[length - 1] == '/')
        length--;
    return length;
}

/* Returns the suffix of `path` after the first `length` bytes of `directory`, from its slash on; nullptr
 * if `path` is outside it. */
static const char *get_relative_path(const char *path, const char *directory, size_t length)
{
    return strncmp(path, directory, length) == 0 && (path[length] == '/' || !path[length]) ? path + length
                                                                                           : nullptr;
}

/* Whether `pattern` matches `path` or one of its ancestor directories. ** matches any number of
 * components. */
static bool matches_glob(const char *pattern, const char *path)
{
    pattern += strspn(pattern, "/");
    path += strspn(path, "/");
    size_t pattern_length = strcspn(pattern, "/"), length = strcspn(path, "/");
    if (pattern_length == 2 && strncmp(pattern, "**", 2) == 0)
        return matches_glob(pattern + 2, path) || (length > 0 && matches_glob(pattern, path + length));
    if (pattern_length == 0 || length == 0 || pattern_length > NAME_MAX || length > NAME_MAX)
        return pattern_length == 0;
    char pattern_component[NAME_MAX + 1], name[NAME_MAX + 1];
    *(char *)mempcpy(pattern_component, pattern, pattern_length) = '\0';
    *(char *)mempcpy(name, path, length) = '\0';
    return fnmatch(pattern_component, name, 0) == 0 && matches_glob(pattern + pattern_length, path + length);
}

static bool matches_at_any_depth(const char *pattern, const char *path)
{
    for (; *path; path = strchrnul(path + 1, '/'))
        if (matches_glob(pattern, path))
            return true;
    return false;
}

/* `relative_path` is the part of `path` below the watched item. The default patterns match only that part,
 * so they ignore neither an item such as .env nor a project under a hidden directory. */
static bool is_ignored(const struct app_config *config, const char *path, const char *relative_path)
{
    const char *cwd_relative_path =
        config->cwd ? get_relative_path(path, config->cwd, watch_get_base_length(config->cwd)) : nullptr;
    bool has_custom_patterns = config->ignore_watch.count > 0;
    for (char **pattern = has_custom_patterns ? config->ignore_watch.items : default_ignores; *pattern;
         pattern++) {
        bool is_match =
            **pattern == '/' ? matches_glob(*pattern, path)
            : strncmp(*pattern, "./", 2) == 0
                ? cwd_relative_path && matches_glob(*pattern + 2, cwd_relative_path)
                : matches_at_any_depth(*pattern, has_custom_patterns && cwd_relative_path ? cwd_relative_path
                                                                                          : relative_path);
        if (**pattern && is_match)
            return true;
    }
    return false;
}

static bool matches_watch_item(const struct app_config *config, const char *path, bool is_directory)
{
    for (size_t i = 0; i < config->watch.count; i++) {
        const char *item = config->watch.items[i];
        size_t base_length = watch_get_base_length(item);
        const char *relative_path = get_relative_path(path, item, base_length);
        /* An item may also be a literal name that contains brackets, as Next.js routes do. */
        if (relative_path &&
            (is_directory || matches_glob(item + base_length, relative_path) ||
             get_relative_path(path, item, strlen(item))) &&
            !is_ignored(config, path, relative_path))
            return true;
    }
    return false;
}

/* An extension may be written as js, .js or *.js. */
static bool has_watched_extension(const struct app_config *config, const char *path)
{
    for (size_t i = 0; i < config->watch_extensions.count; i++) {
        const char *extension = config->watch_extensions.items[i];
        extension += strspn(extension, "*.");
        if (strlen(path) > strlen(extension) && text_ends_with(path, extension) &&
            path[strlen(path) - strlen(extension) - 1] == '.')
            return true;
    }
    return config->watch_extensions.count == 0;
}

bool watch_matches_file(const struct app_config *config, const char *path)
{
    return has_watched_extension(config, path) && matches_watch_item(config, path, false);
}

bool watch_matches_directory(const struct app_config *config, const char *path)
{
    return matches_watch_item(config, path, true);
}
