/* droverd, the program of the init process, the primary and its helper processes. Users run `drover` instead.
 *
 *   --foreground FD   `drover run`: FD contains a resolved config. Logs go to stdout.
 *   --background FD   starts with no apps; logs go to files. FD is a pipe that is closed once the control
 *                     socket listens. If the primary cannot start, it writes the reason there.
 *   --resume FD, --can-resume FD   see upgrade.h
 *   --logger          see logger/logger.h
 *   --tracer FD       see tracer/tracer.h
 *   --watcher FD      see triggers/watcher.h */
#include <stdio.h>
#include <string.h>

#include "supervisor/base/allocator.h"
#include "supervisor/base/init_link.h"
#include "supervisor/base/json.h"
#include "supervisor/core/daemon_ops.h"
#include "supervisor/core/primary.h"
#include "supervisor/daemon/daemon.h"
#include "supervisor/daemon/init_process.h"
#include "supervisor/daemon/modules.h"
#include "supervisor/daemon/recovery.h"
#include "supervisor/daemon/upgrade.h"
#include "supervisor/lifecycle/app_commands.h"
#include "supervisor/logger/logger.h"
#include "supervisor/systemd/notify.h"
#include "supervisor/tracer/tracer.h"
#include "supervisor/triggers/watcher.h"

constexpr int EXIT_USAGE = 2;

static int report_failure(int fd, const struct error *err)
{
    dprintf(fd, "%s%s\n", fd == STDERR_FILENO ? "drover: " : "", err->text);
    return EXIT_FAILURE;
}

static int start_primary(const json_t *settings, struct error *err)
{
    return daemon_init(err) < 0 ? -err->code : modules_start(settings, err);
}

static void on_started(void *retries_start, const char *failure)
{
    if (primary.is_stopping)
        return;
    if (failure)
        log_printf(LOG_ERR, "%s", failure);
    if (failure &&
        (!apps_get_first() || (!*(const bool *)retries_start && apps_get_first()->model.is_errored)))
        primary_stop(EXIT_FAILURE);
    else
        service_notify_ready();
}

static int run_foreground(int config_fd)
{
    static const struct operation_observer observer = { .on_done = on_started };
    static bool retries_start;
    struct error err;
    json_t *config = json_from_memfd(config_fd, RESOLVED_CONFIG_SIZE_LIMIT, &err);
    close(config_fd);
    primary.is_foreground = true;
    if (!config || start_primary(json_object_get(config, "settings"), &err) < 0) {
        json_decref(config);
        return report_failure(STDERR_FILENO, &err);
    }
    primary.config_source = json_incref(json_object_get(config, "source"));
    /* A dependency such as a database may only be late, so a failed first start is final only for a single
     * app outside a service manager. */
    retries_start = service_is_managed() || json_array_size(json_object_get(config, "apps")) > 1;
    struct operation *operation = operation_new(&observer, &retries_start);
    if (operation) {
        apps_apply_config(config, UPDATE_NONE, retries_start, operation);
        operation_submit(operation);
    } else {
        on_started(&retries_start, "out of memory");
    }
    json_decref(config);
    return daemon_run();
}

static int run_background(int ready_fd)
{
    struct error err;
    if (start_primary(nullptr, &err) < 0)
        return report_failure(ready_fd, &err);
    close(ready_fd);
    service_notify_ready();
    return daemon_run();
}

static int run_logger(int)
{
    return logger_main();
}

static int print_version(int)
{
    puts("droverd " DROVER_VERSION);
    return EXIT_SUCCESS;
}

static const struct mode {
    const char *flag;
    bool takes_fd;
    int (*run)(int fd);
    bool is_primary; /* it runs below an init process */
} modes[] = {
    { "--foreground", true, run_foreground, true },
    { "--background", true, run_background, true },
    { "--resume", true, upgrade_restore_snapshot, true },
    { "--can-resume", true, upgrade_check_snapshot },
    { "--logger", false, run_logger },
    { "--tracer", true, tracer_main },
    { "--watcher", true, watcher_main },
    { "--version", false, print_version },
};

static int run_mode(const struct mode *mode, int fd)
{
    struct error err;
    if (!mode->is_primary)
        return mode->run(fd);
    if (init_process_run(mode->run == upgrade_restore_snapshot, &err) < 0)
        return report_failure(mode->run == run_background ? fd : STDERR_FILENO, &err);
    return transaction_get_commit().log_fd ? recovery_run() : mode->run(fd);
}

int main(int argc, char **argv)
{
    allocator_init();
    for (const struct mode *mode = modes; mode < modes + countof(modes); mode++)
        if (argc == 2 + mode->takes_fd && strcmp(argv[1], mode->flag) == 0)
            return run_mode(mode, mode->takes_fd ? (int)strtol(argv[2], nullptr, 10) : -1);
    bool is_help = argc == 2 && strcmp(argv[1], "--help") == 0;
    fputs("droverd is drover's primary process, which `drover run` and `drover start` start.\n"
          "See `drover --help`.\n",
          is_help ? stdout : stderr);
    return is_help ? EXIT_SUCCESS : EXIT_USAGE;
}
