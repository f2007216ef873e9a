#include "supervisor/base/instance_paths.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "supervisor/base/init_link.h"
#include "supervisor/base/recovery_socket.h"

#define SERVICE_RUNTIME_DIRECTORY "/run/drover"
#define CONTROL_SOCKET "control.sock"
#define LOCK_FILE "primary.lock"

/* Reserves space for the names of the files in the directory. */
constexpr int MAX_HOME_LENGTH = PATH_MAX - NAME_MAX - 16;

static const char *getenv_nonempty(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : nullptr;
}

static bool set_service_paths(struct instance_paths *paths, const char *runtime_directory)
{
    if (strncmp(runtime_directory, SERVICE_RUNTIME_DIRECTORY, strlen(SERVICE_RUNTIME_DIRECTORY)) != 0)
        return false;
    const char *instance = runtime_directory + strlen(SERVICE_RUNTIME_DIRECTORY);
    if ((*instance && *instance != '-') || strchr(instance, '/'))
        return false;
    snprintf(paths->runtime_directory, sizeof paths->runtime_directory, "%s", runtime_directory);
    snprintf(paths->state_directory, sizeof paths->state_directory, "/var/lib/drover%s", instance);
    snprintf(paths->log_directory, sizeof paths->log_directory, "/var/log/drover%s", instance);
    return true;
}

static int set_paths_from_directory(struct instance_paths *paths, const char *directory, const char *suffix,
                                    struct error *err)
{
    char cwd[PATH_MAX] = "", path[PATH_MAX];
    if (directory[0] != '/' && !getcwd(cwd, sizeof cwd))
        return error_sys(err, "get the working directory");
    int length = snprintf(path, sizeof path, "%s%s%s%s", cwd, *cwd ? "/" : "", directory, suffix);
    if (length > MAX_HOME_LENGTH)
        return error_set(err, ENAMETOOLONG, "the path of drover's home is over %d bytes", MAX_HOME_LENGTH);
    while (length > 1 && path[length - 1] == '/')
        path[--length] = '\0';
    if (set_service_paths(paths, path))
        return 0;
    snprintf(paths->runtime_directory, sizeof paths->runtime_directory, "%s", path);
    snprintf(paths->state_directory, sizeof paths->state_directory, "%s", path);
    snprintf(paths->log_directory, sizeof paths->log_directory, "%s/logs", path);
    return 0;
}

int instance_paths_locate(struct instance_paths *paths, struct error *err)
{
    const char *directory = getenv_nonempty("DROVER_HOME");
    if (directory)
        return set_paths_from_directory(paths, directory, "", err);
    /* Other services, such as a CI runner, export their own RUNTIME_DIRECTORY to their children. */
    directory = getenv_nonempty("RUNTIME_DIRECTORY");
    if (directory && set_service_paths(paths, directory))
        return 0;
    return instance_paths_locate_for_user(paths, getpwuid(geteuid()), err);
}

/* HOME and the XDG variables differ between a login, sudo and cron; the passwd entry does not. */
int instance_paths_locate_for_user(struct instance_paths *paths, const struct passwd *user, struct error *err)
{
    const char *directory = user && user->pw_dir[0] == '/' ? user->pw_dir : getenv_nonempty("HOME");
    if (!directory)
        return error_set(err, ENOENT, "user %u has no home directory: set DROVER_HOME", geteuid());
    return set_paths_from_directory(paths, directory, "/.local/state/drover", err);
}

bool instance_paths_locate_service(struct instance_paths *paths)
{
    return !getenv_nonempty("DROVER_HOME") && set_service_paths(paths, SERVICE_RUNTIME_DIRECTORY);
}

bool instance_paths_is_service(const struct instance_paths *paths)
{
    return strcmp(paths->runtime_directory, paths->state_directory) != 0;
}

int instance_paths_select_service(const char *name, struct error *err)
{
    char directory[NAME_MAX];
    if (!*name || strchr(name, '/') ||
        (size_t)snprintf(directory, sizeof directory, SERVICE_RUNTIME_DIRECTORY "-%s", name) >=
            sizeof directory)
        return error_set(err, EINVAL, "'%s' cannot be the name of a service", name);
    return setenv("DROVER_HOME", directory, 1) < 0 ? error_no_memory(err) : 0;
}

static int create_directory(const char *directory, mode_t mode, struct error *err)
{
    if (mkdir(directory, mode) == 0 || errno == EEXIST)
        return 0;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/", directory);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, mode) < 0 && errno != EEXIST)
            return error_sys(err, "create %s (DROVER_HOME selects another directory)", path);
        *slash = '/';
    }
    return 0;
}

int instance_paths_create(const struct instance_paths *paths, struct error *err)
{
    /* Mode 0711 lets other users reach the control socket, whose own mode controls access. */
    if (create_directory(paths->runtime_directory, 0711, err) < 0 ||
        create_directory(paths->state_directory, 0700, err) < 0)
        return -err->code;
    return create_directory(paths->log_directory, 0750, err);
}

int instance_paths_lock_file(const struct instance_paths *paths, struct error *err)
{
    if (instance_paths_create(paths, err) < 0)
        return -err->code;
    char path[PATH_MAX], owner[16] = "";
    snprintf(path, sizeof path, "%s/" LOCK_FILE, paths->runtime_directory);
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0)
        return error_sys(err, "open %s", path);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return error_sys(err, "lock %s", path);
        long pid = read(fd, owner, sizeof owner - 1) > 0 ? strtol(owner, nullptr, 10) : 0;
        return error_set(err, EWOULDBLOCK,
                         "a primary (pid %ld) already runs in %s: use it with `drover start`, end it with "
                         "`drover kill`, or set DROVER_HOME to another directory",
                         pid, paths->runtime_directory);
    }
    /* The pid is used only in the message above, so a full disk must not prevent a start. */
    if (ftruncate(fd, 0) == 0)
        dprintf(fd, "%d\n", init_get_pid());
    return take_fd(&fd);
}

int instance_paths_lock(const struct instance_paths *paths, struct error *err)
{
    int fd = instance_paths_lock_file(paths, err);
    if (fd < 0)
        return fd;
    close(fd);
    return recovery_socket_request(paths->runtime_directory, err) < 0 ? -err->code
                                                                      : instance_paths_lock_file(paths, err);
}

bool instance_paths_is_lock_file(const struct instance_paths *paths, int lock_fd)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" LOCK_FILE, paths->runtime_directory);
    struct stat held, current;
    return fstat(lock_fd, &held) == 0 && stat(path, &current) == 0 && held.st_dev == current.st_dev &&
           held.st_ino == current.st_ino;
}

int instance_paths_get_control_address(const struct instance_paths *paths, struct address *address,
                                       struct error *err)
{
    int directory_fd = open(paths->runtime_directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory_fd < 0)
        return error_sys(err, "%s", paths->runtime_directory);
    *address = (struct address){ .local.sun_family = AF_UNIX, .length = sizeof address->local };
    char *path = address->local.sun_path;
    size_t capacity = sizeof address->local.sun_path;
    if ((size_t)snprintf(path, capacity, "%s/" CONTROL_SOCKET, paths->runtime_directory) >= capacity)
        snprintf(path, capacity, "/proc/self/fd/%d/" CONTROL_SOCKET, directory_fd);
    return directory_fd;
}
