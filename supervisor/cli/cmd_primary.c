/* Commands that operate on the primary itself. */
#include <poll.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#include "supervisor/base/install_path.h"
#include "supervisor/base/terminal.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/systemd_units.h"
#include "supervisor/client/format.h"
#include "supervisor/client/leftover_workers.h"
#include "supervisor/client/selection.h"

static int send_ping(struct client *client, json_t **response, struct error *err)
{
    return client_request(client, json_pack("{ss}", "do", "ping"), nullptr, nullptr, response, err);
}

/* Returns the pid that messages show, which no upgrade or crash changes. An older primary has no init
 * process. */
static json_int_t get_main_pid(const json_t *ping_response)
{
    return json_get_integer(ping_response, "init_pid") ?: json_get_integer(ping_response, "pid");
}

static int run_ping(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON json_t *response = nullptr;
    if (client_request_once(nullptr, json_pack("{ss}", "do", "ping"), &response, err) < 0)
        return -err->code;
    if (invocation_get_flag(invocation, "json"))
        terminal_print_json(response);
    else
        terminal_print_progress("pong: drover %s, pid %lld", get_text_member(response, "version"),
                                get_main_pid(response));
    return 0;
}

const struct command command_ping = {
    .name = "ping",
    .usage = "",
    .help = "Check that the primary responds.",
    .flags = (const struct command_flag[]){ JSON_FLAG, {} },
    .run = run_ping,
};

static int run_reload_logs(const struct invocation *, struct error *err)
{
    return client_request_once(nullptr, json_pack("{ss}", "do", "reopen"), nullptr, err);
}

const struct command command_reload_logs = {
    .name = "reloadLogs",
    .aliases = "reload-logs",
    .usage = "",
    .help = "Reopen the log files, after logrotate has moved them.",
    .run = run_reload_logs,
};

static bool shares_root_directory(pid_t pid)
{
    char path[32];
    struct stat own_root, other_root;
    snprintf(path, sizeof path, "/proc/%d/root", pid);
    return stat("/", &own_root) == 0 && stat(path, &other_root) == 0 &&
           own_root.st_dev == other_root.st_dev && own_root.st_ino == other_root.st_ino;
}

/* If `program` is nullptr, the droverd beside this program is used. */
static int upgrade_primary(struct client *client, const char *program, struct error *err)
{
    struct path_buffer own_program = install_path_get("droverd");
    /* The primary of another mount namespace, such as a container's, may not have that path. */
    if (!program && shares_root_directory(client->pid))
        program = own_program.text;
    AUTO_JSON json_t *before = nullptr;
    AUTO_JSON json_t *after = nullptr;
    if (send_ping(client, &before, err) < 0)
        return -err->code;
    int result =
        client_run_operation(client, json_pack("{ss ss*}", "do", "upgrade", "program", program), err);
    if (result != 0 && result != -ECONNRESET)
        return result;
    if (client_connect(client, &client->paths, err) < 0 || send_ping(client, &after, err) < 0)
        return error_wrap(err, "the primary did not respond after its upgrade");
    if (json_get_integer(after, "upgrades") <= json_get_integer(before, "upgrades"))
        return error_set(err, EIO, "the primary was not upgraded: see `drover events`");
    terminal_print_progress("Upgraded the primary, pid %lld, from %s to %s.", get_main_pid(after),
                            get_text_member(before, "version"), get_text_member(after, "version"));
    return program ? unit_set_program(&client->paths, program, err) : 0;
}

static int run_upgrade(const struct invocation *invocation, struct error *err)
{
    AUTO_FREE char *program = invocation->argc ? realpath(invocation->argv[0], nullptr) : nullptr;
    if (invocation->argc && !program)
        return error_sys(err, "%s", invocation->argv[0]);
    AUTO_CLIENT struct client client = CLIENT_INIT;
    return client_connect(&client, nullptr, err) < 0 ? -err->code : upgrade_primary(&client, program, err);
}

const struct command command_upgrade = {
    .name = "upgrade",
    .usage = "[PROGRAM]",
    .help = "Replace the primary's program in place. Workers and connections stay.",
    .description = "PROGRAM is a droverd; by default, the one that is installed with this drover. It is "
                   "checked first: if it cannot restore the primary's state, the old program keeps running.",
    .max_args = 1,
    .run = run_upgrade,
};

/* Returns 1 if connected, 0 after printing that no primary is running, or a negative errno. */
static int connect_if_running(struct client *client, struct error *err)
{
    int result = client_connect(client, nullptr, err);
    if (result != -ESRCH)
        return result < 0 ? result : 1;
    terminal_print_progress("Nothing to do: %s.", err->text);
    return 0;
}

static int run_update(const struct invocation *, struct error *err)
{
    AUTO_CLIENT struct client client = CLIENT_INIT;
    int running = connect_if_running(&client, err);
    return running <= 0 ? running : upgrade_primary(&client, nullptr, err);
}

const struct command command_update = {
    .name = "update",
    .aliases = "updatePM2",
    .usage = "",
    .help = "Like upgrade, but also succeeds if no primary is running.",
    .run = run_update,
};

static int run_kill(const struct invocation *, struct error *err)
{
    AUTO_CLIENT struct client client = CLIENT_INIT;
    int running = client_connect(&client, nullptr, err);
    if (running == -ESRCH && leftover_workers_stop(&client.paths, err) < 0)
        return -err->code;
    if (running < 0 && (running = connect_if_running(&client, err)) <= 0)
        return running;
    /* The pidfd is opened before the request, so the response proves that it refers to the primary and not
     * to a reused pid. From another PID namespace the pid is unknown, so this waits for the connection to
     * close instead. */
    AUTO_CLOSE int pidfd = pidfd_open(client.pid, 0);
    int result = client_request(&client, json_pack("{ss}", "do", "kill"), nullptr, nullptr, nullptr, err);
    if (result < 0 && result != -ECONNRESET)
        return result;
    struct pollfd poll_fd = { .fd = pidfd >= 0 ? pidfd : client.fd, .events = POLLIN };
    if (poll_fd.fd >= 0 && TEMP_FAILURE_RETRY(poll(&poll_fd, 1, -1)) < 0)
        return error_sys(err, "wait for the primary");
    terminal_print_progress("The primary has stopped.");
    return 0;
}

const struct command command_kill = {
    .name = "kill",
    .usage = "",
    .help = "Drain and stop every app, then stop the primary. Saved apps stay saved.",
    .run = run_kill,
};
