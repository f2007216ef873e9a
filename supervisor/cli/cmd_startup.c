/* `drover startup` and `unstartup`: manage a system unit that runs one user's background primary. */
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "supervisor/base/install_path.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/config_resolution.h"
#include "supervisor/cli/status.h"
#include "supervisor/cli/systemd_units.h"
#include "supervisor/client/format.h"
#include "supervisor/client/saved_apps.h"
#include "supervisor/config/path.h"
#include "supervisor/config/shell.h"

extern const struct command command_save, command_kill;

constexpr int START_TIMEOUT_MS = 60000;
constexpr int POLL_INTERVAL_MS = 100;

/* The unit has no sandboxing, so that apps behave as they do when started from a shell. */
#define UNIT_TEMPLATE                                                         \
    "# Written by `drover startup`. It restores the apps of `drover save`.\n" \
    "[Unit]\n"                                                                \
    "Description=drover cluster supervisor of %1$s\n"                         \
    "Documentation=man:drover-startup(1)\n"                                   \
    "Wants=network-online.target\n"                                           \
    "After=network-online.target remote-fs.target nss-user-lookup.target\n"   \
    "StartLimitIntervalSec=0\n"                                               \
    "\n[Service]\n"                                                           \
    "Type=notify\n"                                                           \
    "User=%1$s\n"                                                             \
    "Environment=\"DROVER_HOME=%2$s\"\n"                                      \
    "ExecStart=%3$s resurrect --no-daemon\n"                                  \
    "ExecReload=%3$s reload\n"                                                \
    "TimeoutStartSec=15min\n"                                                 \
    "Restart=on-failure\n"                                                    \
    "RestartSec=1s\n"                                                         \
    "WatchdogSec=30s\n"                                                       \
    "TimeoutAbortSec=5s\n"                                                    \
    "KillMode=mixed\n"                                                        \
    "OOMPolicy=continue\n"                                                    \
    "FileDescriptorStoreMax=8192\n"                                           \
    "Environment=FDSTORE=8192\n"                                              \
    "LimitNOFILE=524288\n"                                                    \
    "LogRateLimitIntervalSec=1s\n"                                            \
    "LogRateLimitBurst=10000000\n"                                            \
    "\n[Install]\n"                                                           \
    "WantedBy=multi-user.target\n"

/* npm's prefix changes with the version of Node, and only root can rewrite a unit. This command therefore
 * prefers the link that `drover upgrade` maintains to the program in its first argument. */
#define NPM_COMMAND_PREFIX \
    "/bin/sh -c 'p=$$DROVER_HOME/" UNIT_PROGRAM_LINK "; [ -x \"$$p\" ] || p=$$0; exec \"$$p\" \"$$@\"' "

struct startup {
    uid_t uid;
    char user[NAME_MAX];
    struct instance_paths paths;
    struct systemd_unit unit;
    struct path_buffer file;
    char alias[NAME_MAX + 1]; /* empty if there is none */
};

static int set_alias(struct startup *startup, const char *name, struct error *err)
{
    if (!name)
        return 0;
    if (!unit_is_safe_name(name) || snprintf(startup->alias, sizeof startup->alias, "%s%s", name,
                                             text_ends_with(name, ".service") ? "" : ".service") > NAME_MAX)
        return error_set(err, EUSAGE, "'%s' cannot be the name of a unit", name);
    if (strcmp(startup->alias, startup->unit.name) == 0)
        startup->alias[0] = '\0';
    return 0;
}

static int init_startup(const struct invocation *invocation, struct startup *startup, struct error *err)
{
    if (invocation->argc && !is_word_in_list(invocation->argv[0], "systemd ubuntu centos arch oracle amazon"))
        return error_set(err, ENOTSUP, "drover has units only for systemd, and none for '%s'",
                         invocation->argv[0]);
    bool has_explicit_home = !instance_paths_locate_service(&startup->paths);
    if (has_explicit_home && instance_paths_locate(&startup->paths, err) < 0)
        return -err->code;
    const char *name = invocation_get_flag(invocation, "user");
    const struct passwd *user = name ? getpwnam(name) : getpwuid(geteuid());
    if (!user)
        return name ? error_set(err, ENOENT, "there is no user named '%s'", name)
                    : error_set(err, ENOENT, "user %u has no passwd entry", geteuid());
    if (!has_explicit_home && instance_paths_locate_for_user(&startup->paths, user, err) < 0)
        return -err->code;
    if (instance_paths_is_service(&startup->paths))
        return error_set(err, EINVAL, "%s has its unit already: use `systemctl enable` or `disable`",
                         startup->paths.runtime_directory);
    AUTO_FREE char *user_name = unit_format_user(user);
    snprintf(startup->user, sizeof startup->user, "%s", user_name);
    startup->uid = user->pw_uid;
    startup->unit = unit_get_startup_unit(user, &startup->paths);
    snprintf(startup->file.text, sizeof startup->file.text, SYSTEM_UNIT_DIRECTORY "%s", startup->unit.name);
    return set_alias(startup, invocation_get_flag(invocation, "service-name"), err);
}

/* Escapes `text` for a double-quoted value in a unit file. Each character of `specials` is doubled.
 * The caller frees the result. */
static char *escape_unit_value(const char *text, const char *specials)
{
    AUTO_BUFFER struct buffer escaped = {};
    for (const unsigned char *cursor = (const unsigned char *)text; *cursor; cursor++) {
        if (*cursor < ' ' || *cursor > '~' || strchr("\"\\", *cursor))
            buffer_printf(&escaped, "\\x%02x", *cursor);
        else
            buffer_printf(&escaped, "%.*s%c", strchr(specials, *cursor) ? 1 : 0, cursor, *cursor);
    }
    return text_take(&escaped);
}

static int write_unit(const struct startup *startup, int fd, struct error *err)
{
    struct path_buffer program = install_path_get("drover");
    if (strpbrk(program.text, "\"'\\\n\t"))
        return error_set(err, EINVAL,
                         "systemd cannot run %s: move it to a path without quotes or backslashes",
                         program.text);
    AUTO_FREE char *home = escape_unit_value(startup->paths.runtime_directory, "%");
    bool is_from_npm = strstr(program.text, "/node_modules/");
    /* systemd expands variables in arguments, but not in the program's path. */
    AUTO_FREE char *path = escape_unit_value(program.text, is_from_npm ? "%$" : "%");
    AUTO_FREE char *command = text_printf("%s\"%s\"", is_from_npm ? NPM_COMMAND_PREFIX : "", path);
    if (dprintf(fd, UNIT_TEMPLATE, startup->user, home, command) < 0 ||
        (*startup->alias && dprintf(fd, "Alias=%s\n", startup->alias) < 0))
        return error_sys(err, "write the unit");
    return 0;
}

static int install_unit(const struct startup *startup, struct error *err)
{
    AUTO_FREE char *temporary_path = text_printf("%s.new", startup->file.text);
    AUTO_CLOSE int fd = open(temporary_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    int result = fd < 0 ? error_sys(err, "create %s", temporary_path) : write_unit(startup, fd, err);
    if (result == 0 &&
        (fchmod(fd, 0644) < 0 || fsync(fd) < 0 || rename(temporary_path, startup->file.text) < 0))
        result = error_sys(err, "write %s", startup->file.text);
    if (result < 0) {
        unlink(temporary_path);
        return result;
    }
    /* The link of an earlier upgrade would take precedence over this program. */
    AUTO_FREE char *link_path = text_printf("%s/" UNIT_PROGRAM_LINK, startup->paths.runtime_directory);
    struct stat link_stat;
    if (lstat(link_path, &link_stat) == 0 && S_ISLNK(link_stat.st_mode) && unlink(link_path) < 0)
        return error_sys(err, "remove %s", link_path);
    return 0;
}

/* `unit` may be nullptr. */
static int run_systemctl(const char *verb, const char *unit, struct error *err)
{
    char *argv[] = { "systemctl", "--quiet", (char *)verb, (char *)unit, nullptr };
    pid_t pid;
    int status;
    fflush(stdout);
    errno = posix_spawnp(&pid, argv[0], nullptr, nullptr, argv, environ);
    if (errno || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return error_sys(err, "run systemctl");
    return status ? error_set(err, EIO, "`systemctl %s%s%s` failed", verb, unit ? " " : "", unit ?: "") : 0;
}

static int require_root_and_systemd(const struct startup *startup, const char *command, struct error *err)
{
    if (!systemd_is_running())
        return error_set(err, ENOTSUP,
                         "systemd is not this host's init system: have the init system run `drover resurrect "
                         "--no-daemon`, or `drover run FILE` in a container");
    if (geteuid() == 0)
        return 0;
    AUTO_BUFFER struct buffer line = {};
    AUTO_FREE char *assignment = text_printf("DROVER_HOME=%s", startup->paths.runtime_directory);
    struct instance_paths unused;
    if (!instance_paths_locate_service(&unused)) {
        shell_append_word(&line, "env");
        shell_append_word(&line, assignment);
    }
    shell_append_word(&line, install_path_get("drover").text);
    return error_set(err, EPERM, "only root can change the system's units. Run:\n  sudo %s %s --user %s%s%s",
                     buffer_get_text(&line), command, startup->user,
                     *startup->alias ? " --service-name " : "", startup->alias);
}

static int check_takeover(const struct startup *startup, const struct selection *selection, struct error *err)
{
    const struct client *client = &selection->client;
    struct stat directory_stat;
    if (json_get_bool(json_object_get(selection->report, "primary"), "foreground"))
        return error_set(err, EBUSY, "a `drover run` (pid %d) is using %s: stop it, and use `drover start`",
                         client->pid, client->paths.runtime_directory);
    uid_t owner = client->fd >= 0                                               ? client->uid
                  : stat(client->paths.runtime_directory, &directory_stat) == 0 ? directory_stat.st_uid
                                                                                : startup->uid;
    if (owner != startup->uid)
        return error_set(err, EPERM, "%s belongs to user %u, not to %s: name its owner with --user",
                         client->paths.runtime_directory, owner, startup->user);
    return 0;
}

static bool have_all_started(const json_t *saved, const json_t *apps)
{
    size_t i;
    const json_t *saved_app;
    json_array_foreach (saved, i, saved_app) {
        const json_t *app = find_by_name(apps, get_text_member(saved_app, "name"));
        if (!app || strcmp(get_text_member(app, "state"), "starting") == 0)
            return false;
    }
    return true;
}

static int wait_for_saved_apps(const struct startup *startup, struct selection *selection, struct error *err)
{
    AUTO_JSON json_t *saved = nullptr;
    if (saved_apps_read(&startup->paths, startup->uid, &saved, err) < 0)
        return -err->code;
    client_close(&selection->client);
    for (int elapsed_ms = 0; elapsed_ms < START_TIMEOUT_MS; elapsed_ms += POLL_INTERVAL_MS) {
        if (selection_open(selection, BRIEF_REPORT, nullptr, 0, err) < 0)
            return -err->code;
        if (have_all_started(saved, selection->apps)) {
            status_refresh_and_print(selection);
            return 0;
        }
        usleep(POLL_INTERVAL_MS * 1000);
    }
    return error_set(err, ETIMEDOUT,
                     "not every saved app has started: see `drover status` and `journalctl -u %s`",
                     startup->unit.name);
}

static int run_startup(const struct invocation *invocation, struct error *err)
{
    struct startup startup = {};
    if (init_startup(invocation, &startup, err) < 0)
        return -err->code;
    if (invocation_get_flag(invocation, "print"))
        return write_unit(&startup, STDOUT_FILENO, err);
    if (require_root_and_systemd(&startup, "startup", err) < 0)
        return -err->code;
    if (setenv("DROVER_HOME", startup.paths.runtime_directory, 1) < 0)
        return error_no_memory(err);

    const char *unit = startup.unit.name;
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    if (selection_open(&selection, BRIEF_REPORT, nullptr, 0, err) < 0 ||
        check_takeover(&startup, &selection, err) < 0)
        return -err->code;
    bool needs_start = run_systemctl("is-active", unit, err) < 0,
         is_takeover = needs_start && selection.client.fd >= 0;
    const struct invocation empty_invocation = {};
    /* The running apps are stopped last, after the steps that are likely to fail. */
    if ((is_takeover && json_array_size(selection.apps) && command_save.run(&empty_invocation, err) < 0) ||
        install_unit(&startup, err) < 0 || run_systemctl("enable", unit, err) < 0 ||
        (is_takeover && command_kill.run(&empty_invocation, err) < 0) ||
        run_systemctl("start", unit, err) < 0)
        return -err->code;
    terminal_print_progress("%s runs the primary of %s. At boot it restores the apps of `drover save`.", unit,
                            startup.user);
    return needs_start ? wait_for_saved_apps(&startup, &selection, err) : 0;
}

#define USER_FLAG                                           \
    { "user", 'u', .value_name = "NAME",                    \
      .help = "The primary's user. By default the caller, " \
              "which under sudo is root." }

const struct command command_startup = {
    .name = "startup",
    .usage = "",
    .help = "Install a systemd unit that restores the saved apps at boot.",
    .description =
        "The unit is drover-USER.service, and is started immediately. If a background primary is running, "
        "its "
        "apps are saved, drained and started again under the unit, so they are down while they boot. From "
        "then on, no command starts another primary in that DROVER_HOME. Without root, this prints the "
        "command "
        "to run.",
    .max_args = 1,
    .flags = (const struct command_flag[]){ USER_FLAG,
                                            { "service-name", .value_name = "NAME",
                                              .help = "A second name for the unit, for systemctl." },
                                            { "print", .help = "Print the unit, and change nothing." },
                                            { "hp", .value_name = "DIRECTORY" },
                                            {} },
    .run = run_startup,
};

static int run_unstartup(const struct invocation *invocation, struct error *err)
{
    struct startup startup = {};
    if (init_startup(invocation, &startup, err) < 0)
        return -err->code;
    const char *unit = startup.unit.name;
    if (!path_is_file(startup.file.text)) {
        terminal_print_progress("Nothing to do: there is no %s.", startup.file.text);
        return 0;
    }
    if (require_root_and_systemd(&startup, "unstartup", err) < 0 || run_systemctl("stop", unit, err) < 0 ||
        run_systemctl("disable", unit, err) < 0)
        return -err->code;
    if (unlink(startup.file.text) < 0)
        return error_sys(err, "remove %s", startup.file.text);
    terminal_print_progress("Stopped and removed %s. `drover resurrect` starts the saved apps without it.",
                            unit);
    return run_systemctl("daemon-reload", nullptr, err);
}

const struct command command_unstartup = {
    .name = "unstartup",
    .usage = "",
    .help = "Stop and remove the unit that startup installed. Saved apps stay saved.",
    .max_args = 1,
    .flags =
        (const struct command_flag[]){
            USER_FLAG, { "service-name", .value_name = "NAME" }, { "hp", .value_name = "DIRECTORY" }, {} },
    .run = run_unstartup,
};
