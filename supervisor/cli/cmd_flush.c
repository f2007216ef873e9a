/* `drover flush`: truncates log files. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/base/log_index.h"
#include "supervisor/base/log_rotation.h"
#include "supervisor/base/resolved_path.h"
#include "supervisor/base/terminal.h"
#include "supervisor/cli/command.h"
#include "supervisor/client/log_list.h"

/* Truncates `path` and removes its rotated copies and their indexes. The logger uses O_APPEND, so it needs no
 * notification. Returns 0 or a negative errno. */
static int truncate_log(const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    struct stat status;
    int result = resolved_path_init(&resolved, path, false);
    if (result < 0 || fstatat(resolved.directory_fd, resolved.name, &status, 0) < 0)
        return result < 0 ? result : -errno;
    if (!S_ISREG(status.st_mode))
        return 0;
    AUTO_CLOSE int fd = resolved_path_open_file(&resolved, O_WRONLY, 0);
    if (fd < 0 || ftruncate(fd, 0) < 0)
        return fd < 0 ? fd : -errno;
    char index_name[PATH_MAX];
    snprintf(index_name, sizeof index_name, LOG_INDEX_NAME_FORMAT, resolved.name);
    unlinkat(resolved.directory_fd, index_name, 0);
    log_rotation_remove_copies(resolved.directory_fd, index_name);
    return log_rotation_remove_copies(resolved.directory_fd, resolved.name);
}

static int run_flush(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON json_t *files = nullptr;
    int result = log_list_files(invocation->argv, invocation->argc, LOG_SCOPE_CURRENT, &files, err);
    /* An unknown app is not a failure, because deploy scripts flush before the first start. */
    if (result == -ENOENT)
        terminal_printf(stderr, "drover: %s\n", err->text);
    if (result < 0)
        return result == -ENOENT ? 0 : result;

    size_t index;
    const json_t *file;
    json_array_foreach (files, index, file) {
        const char *path = json_get_string(file, "path");
        int truncate_result = truncate_log(path);
        if (truncate_result == 0)
            terminal_printf(stdout, "emptied %s\n", path);
        else if (truncate_result != -ENOENT)
            result = error_set(err, -truncate_result, "empty %s: %s", path, strerror(-truncate_result));
    }
    return result;
}

const struct command command_flush = {
    .name = "flush",
    .usage = "[APP...]",
    .help = "Empty the log files, and remove their rotated copies.",
    .description = "Without APP, it flushes the logs of all apps and drover's own log.",
    .max_args = -1,
    .run = run_flush,
};
