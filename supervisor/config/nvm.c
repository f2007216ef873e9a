#include "supervisor/config/nvm.h"

#include <glob.h>
#include <string.h>

#define NVM_VERSIONS "/versions/node/v"

static char *find_newest_match(const char *pattern)
{
    glob_t matches;
    if (glob(pattern, 0, nullptr, &matches) != 0)
        return nullptr;
    const char *newest = matches.gl_pathv[0];
    for (size_t i = 1; i < matches.gl_pathc; i++)
        if (strverscmp(matches.gl_pathv[i], newest) > 0)
            newest = matches.gl_pathv[i];
    char *copy = text_copy(newest);
    globfree(&matches);
    return copy;
}

bool nvm_is_named_in(const char *text)
{
    return text && strstr(text, NVM_VERSIONS);
}

char *nvm_remap_path(const char *path, struct string_list *warnings)
{
    const char *version = strstr(path, NVM_VERSIONS);
    if (!version || access(path, F_OK) == 0)
        return nullptr;
    version += strlen(NVM_VERSIONS);
    const char *tail = strchrnul(version, '/');
    AUTO_FREE char *same_major =
        text_printf("%.*s%lu.*%s", (int)(version - path), path, strtoul(version, nullptr, 10), tail);
    AUTO_FREE char *any_version = text_printf("%.*s*%s", (int)(version - path), path, tail);
    char *replacement = find_newest_match(same_major);
    replacement = replacement ? replacement : find_newest_match(any_version);
    if (replacement && warnings)
        string_list_pushf(warnings, "%s is gone; using %s", path, replacement);
    return replacement;
}

char *nvm_remap_search_path(const char *search_path, struct string_list *warnings)
{
    AUTO_FREE char *directories = text_copy(search_path);
    AUTO_BUFFER struct buffer remapped = {};
    for (char *rest = directories, *directory; (directory = strsep(&rest, ":"));) {
        AUTO_FREE char *replacement = nvm_remap_path(directory, warnings);
        buffer_printf(&remapped, "%s%s", replacement ? replacement : directory, rest ? ":" : "");
    }
    return text_copy(buffer_get_text(&remapped));
}
