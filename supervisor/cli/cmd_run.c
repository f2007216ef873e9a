/* `drover run`: resolves the config, then execs the primary in the foreground. */
#include <fcntl.h>
#include <stdio.h>

#include "supervisor/base/install_path.h"
#include "supervisor/cli/commands.h"
#include "supervisor/client/leftover_workers.h"
#include "supervisor/config/config_source.h"

/* Fails early: otherwise each worker would fail with this error, after the primary had bound its ports. */
static int check_privilege(const json_t *resolved_config, struct error *err)
{
    const json_t *apps = json_object_get(resolved_config, "apps");
    for (size_t i = 0; geteuid() != 0 && i < json_array_size(apps); i++) {
        const json_t *app = json_array_get(apps, i);
        if (json_object_get(app, "uid") && json_get_integer(app, "uid") != geteuid())
            return error_set(err, EPERM, "app %s: only root can run it as another user",
                             json_get_string(app, "name"));
    }
    return 0;
}

static int run_foreground(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON json_t *resolved_config = nullptr;
    struct instance_paths paths;
    if (resolved_config_from_invocation(invocation, &resolved_config, err) < 0 ||
        check_privilege(resolved_config, err) < 0 || instance_paths_locate(&paths, err) < 0 ||
        leftover_workers_stop(&paths, err) < 0)
        return -err->code;
    AUTO_CLOSE int fd = json_to_memfd(resolved_config, err);
    if (fd < 0)
        return fd;
    char fd_text[16];
    snprintf(fd_text, sizeof fd_text, "%d", fd);
    struct path_buffer primary_path = install_path_get("droverd");
    fflush(nullptr);
    if (fcntl(fd, F_SETFD, 0) == 0)
        execl(primary_path.text, primary_path.text, "--foreground", fd_text, (char *)nullptr);
    return error_sys(err, "run %s", primary_path.text);
}

const struct command command_run = {
    .name = "run",
    .usage = "[TARGET] [-- ARGUMENTS]",
    .help = "Run apps in the foreground.",
    .description = "TARGET is an INI file, a directory of INI files, a PM2 file, a script, a program or a "
                   "quoted command "
                   "line; by default, drover.ini or ecosystem.config.js. Flags override a file's keys. This "
                   "process becomes the init process of a primary, and logs go to its standard output.",
    .max_args = -1,
    .takes_settings = true,
    .run = run_foreground,
};
