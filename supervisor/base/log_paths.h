/* Builds the paths of log files and pid files. */
#pragma once

#include <limits.h>

#define PRIMARY_LOG_NAME "drover.log"

enum log_file { LOG_FILE_OUT, LOG_FILE_ERROR, LOG_FILE_COMBINED, LOG_FILE_COUNT };

/* Absolute paths; "" where there is none. They may name devices, such as /dev/null or /dev/stdout. */
struct log_paths {
    char paths[LOG_FILE_COUNT][PATH_MAX];
};

struct log_path_settings {
    const char *app_name;
    const char *configured_paths[LOG_FILE_COUNT]; /* nullptr where the app sets none */
    bool is_merged;                               /* all slots share the files, so the names have no id */
};

/* `id` is the slot's id. Stdout and stderr files that `settings` does not name go to `default_directory`, or
 * are omitted if that is nullptr. */
void log_paths_build(const struct log_path_settings *settings, const char *default_directory, int id,
                     struct log_paths *files);

/* The path for log_file = true. Like the default paths of stdout and stderr, it differs for every name. */
void log_paths_build_combined(const char *directory, const char *app_name, bool is_merged,
                              char path[PATH_MAX]);
/* Returns the id or slot that, added to `path`, gives `numbered_path`, or -1. Either may be nullptr. */
int log_path_get_added_number(const char *path, const char *numbered_path);

bool log_path_is_device(const char *path);
void log_paths_build_primary(const char *directory, char path[PATH_MAX]);
/* Slot 0 uses `configured_path`, and other slots add their number. `path` is "" if `configured_path` is
 * nullptr. */
void log_paths_build_pid_file(const char *configured_path, int slot, char path[PATH_MAX]);

/* Returns true if the logger may create a file called `name` next to the configured `path`: with an id, a
 * rotation number, ".gz" or the temporary suffix ".new", or as its index. */
bool log_path_is_variant(const char *path, const char *name);
