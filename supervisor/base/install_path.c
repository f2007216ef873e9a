#include "supervisor/base/install_path.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "supervisor/base/string_list.h"

static const char DIRECTORY_VARIABLE[] = "DROVER_INSTALL_DIRECTORY";

/* The executable's directory when the program started, with its trailing slash. npm renames a package's
 * directory, extracts the new version at the old path and deletes the renamed directory, so /proc/self/exe
 * then names a directory that does not exist. */
static const char *initial_directory;

static struct path_buffer read_executable_path(void)
{
    struct path_buffer path = { "" };
    if (readlink("/proc/self/exe", path.text, sizeof path.text - 1) < 0)
        path.text[0] = '\0';
    return path;
}

static struct path_buffer replace_file_name(struct path_buffer path, const char *name)
{
    char *slash = strrchr(path.text, '/');
    size_t directory_length = slash ? (size_t)(slash + 1 - path.text) : 0;
    snprintf(path.text + directory_length, sizeof path.text - directory_length, "%s", name);
    return path;
}

[[gnu::constructor]] static void record_initial_directory(void)
{
    struct path_buffer executable = read_executable_path(), directory = replace_file_name(executable, "");
    const char *exported = getenv(DIRECTORY_VARIABLE);
    initial_directory =
        strdup(exported && text_ends_with(executable.text, " (deleted)") ? exported : directory.text);
    unsetenv(DIRECTORY_VARIABLE);
}

struct path_buffer install_path_get(const char *name)
{
    struct path_buffer current = replace_file_name(read_executable_path(), name), initial;
    if (!initial_directory)
        return current;
    snprintf(initial.text, sizeof initial.text, "%s%s", initial_directory, name);
    bool is_moved = strcmp(initial.text, current.text) != 0 && access(initial.text, F_OK) < 0 &&
                    access(current.text, F_OK) == 0;
    return is_moved ? current : initial;
}

int install_path_export(void)
{
    return initial_directory ? setenv(DIRECTORY_VARIABLE, initial_directory, 1) : 0;
}
