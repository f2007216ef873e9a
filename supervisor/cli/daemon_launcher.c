#include "supervisor/cli/daemon_launcher.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "supervisor/base/install_path.h"
#include "supervisor/base/spawn.h"
#include "supervisor/base/terminal.h"
#include "supervisor/cli/systemd_units.h"
#include "supervisor/client/leftover_workers.h"

constexpr int LOCK_TIMEOUT_MS = 10000;
constexpr int UNIT_TIMEOUT_MS = 3000;
constexpr int RETRY_INTERVAL_MS = 5;
constexpr int MAX_REASON_SIZE = 64 << 10;

/* Changes to /, so that the primary keeps no file system busy. DROVER_HOME is made absolute first. */
static int enter_root_directory(void *context, struct error *err)
{
    const struct instance_paths *paths = context;
    if (getenv("DROVER_HOME") && setenv("DROVER_HOME", paths->runtime_directory, 1) < 0)
        return error_no_memory(err);
    return chdir("/") < 0 ? error_sys(err, "change directory to /") : 0;
}

static int wait_until_listening(int pipe_fd, struct error *err)
{
    AUTO_BUFFER struct buffer reason = {};
    if (buffer_read_fd(&reason, pipe_fd, MAX_REASON_SIZE, err) < 0)
        return -err->code;
    const char *text = buffer_get_text(&reason);
    return *text ? error_set(err, EIO, "the primary could not start: %.*s", (int)strcspn(text, "\n"), text)
                 : 0;
}

static int prepare_launch(struct path_buffer *program, int pipe_fds[2], struct error *err)
{
    *program = install_path_get("droverd");
    if (access(program->text, X_OK) < 0)
        return error_sys(err, "%s", program->text);
    return pipe2(pipe_fds, O_CLOEXEC) < 0 ? error_sys(err, "create a pipe") : 0;
}

static int launch_primary(struct instance_paths *paths, struct error *err)
{
    struct path_buffer program;
    int pipe_fds[2] = { -1, -1 };
    if (prepare_launch(&program, pipe_fds, err) < 0)
        return -err->code;
    AUTO_CLOSE int read_fd = pipe_fds[0];
    char fd_text[16];
    struct spawn_options spawn = { .program = program.text,
                                   .argv = (char *[]){ program.text, "--background", fd_text, nullptr },
                                   .stdio = { -1, -1, -1 },
                                   .prepare = enter_root_directory,
                                   .context = paths };
    snprintf(fd_text, sizeof fd_text, "%d", inherited_fds_add(&spawn.inherited_fds, pipe_fds[1]));
    pid_t pid = spawn_process(&spawn, err);
    close(pipe_fds[1]);
    return pid < 0 ? pid : wait_until_listening(read_fd, err);
}

/* Returns 0 once connected, or -ESRCH once primary.lock is free. Retries while the lock is held without a
 * listening socket, which means that a primary is starting or exiting. */
static int connect_or_check_unlocked(struct client *client, struct error *err)
{
    for (int elapsed_ms = 0;; elapsed_ms += RETRY_INTERVAL_MS) {
        int result = client_connect(client, &client->paths, err);
        if (result != -ESRCH)
            return result;
        AUTO_CLOSE int lock_fd = instance_paths_lock(&client->paths, err);
        if (lock_fd >= 0)
            return -ESRCH;
        if (lock_fd != -EWOULDBLOCK)
            return lock_fd;
        if (elapsed_ms >= LOCK_TIMEOUT_MS)
            return error_set(err, EBUSY,
                             "a primary holds %s/primary.lock, but its control socket is missing: terminate "
                             "the process whose pid is in that file",
                             client->paths.runtime_directory);
        usleep(RETRY_INTERVAL_MS * 1000);
    }
}

/* Retries the connection, because `unit` may be restarting its primary. */
static int wait_for_unit(struct client *client, const struct systemd_unit *unit, struct error *err)
{
    for (int elapsed_ms = 0; systemd_is_running() && elapsed_ms < UNIT_TIMEOUT_MS;
         elapsed_ms += RETRY_INTERVAL_MS) {
        usleep(RETRY_INTERVAL_MS * 1000);
        int result = client_connect(client, nullptr, err);
        if (result != -ESRCH)
            return result;
    }
    return error_set(err, ESRCH, "%s is not running, and no second primary is started: run `%s start %s`",
                     unit->name, unit->is_user_unit ? "systemctl --user" : "sudo systemctl", unit->name);
}

int daemon_connect(struct client *client, struct error *err)
{
    int result = client->fd >= 0 ? 0 : client_connect(client, nullptr, err);
    if (result != -ESRCH)
        return result;
    struct instance_paths *paths = &client->paths;
    struct systemd_unit unit;
    if (unit_find_owner(paths, &unit))
        return wait_for_unit(client, &unit, err);
    if (instance_paths_create(paths, err) < 0)
        return -err->code;
    AUTO_CLOSE int launch_lock_fd = open(paths->runtime_directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (launch_lock_fd < 0 || flock(launch_lock_fd, LOCK_EX) < 0)
        return error_sys(err, "lock %s", paths->runtime_directory);
    result = connect_or_check_unlocked(client, err);
    if (result != -ESRCH)
        return result;
    if (leftover_workers_stop(paths, err) < 0 || launch_primary(paths, err) < 0)
        return -err->code;
    if (client_connect(client, paths, err) < 0)
        return error_wrap(err, "the new primary exited immediately (see %s)", paths->log_directory);
    terminal_print_progress("Started the background primary, pid %d, in %s.", client->pid,
                            paths->runtime_directory);
    return 0;
}

int daemon_exec_primary(struct error *err)
{
    struct instance_paths paths;
    struct path_buffer program;
    int pipe_fds[2] = { -1, -1 };
    if (instance_paths_locate(&paths, err) < 0 || leftover_workers_stop(&paths, err) < 0)
        return -err->code;
    /* Tests the lock before the fork: an error from the child, after its parent has failed, is less clear. */
    int lock_fd = instance_paths_lock(&paths, err);
    if (lock_fd < 0)
        return lock_fd;
    close(lock_fd);
    if (enter_root_directory(&paths, err) < 0 || prepare_launch(&program, pipe_fds, err) < 0)
        return -err->code;
    AUTO_CLOSE int read_fd = pipe_fds[0];
    AUTO_CLOSE int write_fd = pipe_fds[1];
    pid_t child = fork();
    if (child < 0)
        return error_sys(err, "fork");
    if (child == 0) {
        close_if_open(&write_fd);
        return wait_until_listening(read_fd, err);
    }
    char fd_text[16];
    snprintf(fd_text, sizeof fd_text, "%d", write_fd);
    if (fcntl(write_fd, F_SETFD, 0) == 0)
        execl(program.text, program.text, "--background", fd_text, nullptr);
    return error_sys(err, "run %s", program.text);
}
