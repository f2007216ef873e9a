#include "supervisor/cli/pm2_cli.h"

#include <string.h>

#include "supervisor/cli/commands.h"
#include "supervisor/cli/daemon_launcher.h"
#include "supervisor/cli/pm2_output.h"
#include "supervisor/cli/pm2_process.h"
#include "supervisor/cli/status.h"
#include "supervisor/cli/status_order.h"
#include "supervisor/client/format.h"
#include "supervisor/client/log_list.h"
#include "supervisor/config/path.h"

static int fetch_processes(char *const *targets, int target_count, json_t **processes, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    const struct report_options options = { .include_detail = true, .include_env = true };
    int result = selection_open(&selection, options, targets, target_count, err);
    *processes = pm2_list_processes(selection.apps);
    return result;
}

/* `level` is "ERROR" or "WARN". Returns the exit status. */
PRINTF_LIKE(2) static int report_failure(const char *level, const char *format, ...)
{
    AUTO_BUFFER struct buffer text = {};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    terminal_printf(stderr, "[PM2][%s] %s\n", level, buffer_get_text(&text));
    return EXIT_FAILURE;
}

/* ---- Commands that replace drover's */

static int run_version(const struct invocation *, struct error *)
{
    puts(PM2_VERSION);
    return 0;
}

/* Scripts use `pm2 ping` to start the daemon. */
static int run_ping(const struct invocation *, struct error *err)
{
    AUTO_CLIENT struct client client = CLIENT_INIT;
    terminal_set_silent();
    if (daemon_connect(&client, err) < 0 ||
        client_request(&client, json_pack("{ss}", "do", "ping"), nullptr, nullptr, nullptr, err) < 0)
        return -err->code;
    puts("{ msg: 'pong' }");
    return 0;
}

static int run_jlist(const struct invocation *, struct error *err)
{
    AUTO_JSON json_t *processes = nullptr;
    if (fetch_processes(nullptr, 0, &processes, err) < 0)
        return -err->code;
    terminal_print_json(processes);
    return 0;
}

static int run_prettylist(const struct invocation *, struct error *err)
{
    AUTO_JSON json_t *processes = nullptr;
    if (fetch_processes(nullptr, 0, &processes, err) < 0)
        return -err->code;
    pm2_print_literal(processes, 0);
    puts("");
    return 0;
}

/* Returns the processes of `selection` in `order`. */
static json_t *list_sorted_processes(const struct selection *selection, struct status_order order)
{
    AUTO_JSON json_t *processes = pm2_list_processes(selection->apps);
    size_t count = json_array_size(processes), i;
    if (!order.field || count == 0)
        return json_incref(processes);
    AUTO_FREE struct status_row *rows = exit_if_null(calloc(count, sizeof *rows));
    AUTO_JSON json_t *workers = exit_if_null(json_array());
    json_t *process, *sorted = json_array();
    json_array_foreach (processes, i, process) {
        const json_t *app = find_by_name(selection->apps, get_text_member(process, "name"));
        const json_t *worker =
            pm2_find_instance_worker(app, (size_t)pm2_get_process_integer(process, "NODE_APP_INSTANCE"));
        json_t *row =
            worker ? json_copy((json_t *)worker) : json_pack("{sO}", "id", json_object_get(process, "pm_id"));
        json_object_set(row, "process", process);
        json_array_append_new(workers, row);
        rows[i] = (struct status_row){ .app = app, .worker = row };
    }
    status_order_sort_rows(order, rows, count);
    for (i = 0; i < count; i++)
        json_array_append(sorted, json_object_get(rows[i].worker, "process"));
    return sorted;
}

/* As in PM2, arguments select nothing. */
static int run_list(const struct invocation *invocation, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    struct status_order order = {};
    const char *sort = invocation_get_flag(invocation, "sort");
    if ((sort && status_order_parse(sort, &order, err) < 0) ||
        selection_open(&selection, DETAILED_REPORT, nullptr, 0, err) < 0)
        return -err->code;
    AUTO_JSON json_t *processes = list_sorted_processes(&selection, order);
    if (invocation_get_flag(invocation, "mini-list"))
        pm2_print_mini_list(processes);
    else if (!terminal_is_silent())
        pm2_print_list(processes);
    return 0;
}

static int run_describe(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON json_t *processes = nullptr;
    int result = fetch_processes(invocation->argv, invocation->argc, &processes, err);
    if (result == -ENOENT)
        return report_failure("WARN", "%s doesn't exist", invocation->argv[0]);
    for (size_t i = 0; i < json_array_size(processes); i++)
        pm2_print_description(json_array_get(processes, i));
    return result;
}

static int run_pid(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON json_t *processes = nullptr;
    int result = fetch_processes(invocation->argv, invocation->argc, &processes, err);
    if (result < 0 && result != -ENOENT)
        return result;
    for (size_t i = 0; i < json_array_size(processes); i++)
        printf("%s%lld", i ? "\n" : "", json_get_integer(json_array_get(processes, i), "pid"));
    puts("");
    return 0;
}

/* ---- Checks that precede drover's command. Each returns 0 to continue, or like command.run. */

/* Scripts rely on this failure: `pm2 start app.js || pm2 restart app`. */
static int check_script_is_not_running(const struct invocation *invocation, struct error *err)
{
    AUTO_FREE char *script = invocation->argc > 0 ? realpath(invocation->argv[0], nullptr) : nullptr;
    AUTO_JSON json_t *processes = nullptr;
    if (!script || invocation_get_flag(invocation, "force") || invocation_get_flag(invocation, "no-daemon"))
        return 0;
    if (fetch_processes(nullptr, 0, &processes, err) < 0)
        return -err->code;
    const char *file_name = path_get_basename(invocation->argv[0]), *extension = strrchr(file_name, '.');
    AUTO_FREE char *default_name =
        exit_if_null(strndup(file_name, extension ? (size_t)(extension - file_name) : strlen(file_name)));
    const json_t *process =
        find_by_name(processes, invocation_get_setting(invocation, "name") ?: default_name);
    AUTO_FREE char *running_script = realpath(pm2_get_process_text(process, "pm_exec_path"), nullptr);
    if (!running_script || strcmp(script, running_script) != 0 ||
        is_word_in_list(pm2_get_process_text(process, "status"), "stopped stopping errored"))
        return 0;
    return report_failure("ERROR",
                          "Script already launched: `pm2 reload %s` updates it, and -f starts another copy",
                          get_text_member(process, "name"));
}

static int check_targets_exist(const struct invocation *invocation, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    if (selection_open(&selection, BRIEF_REPORT, nullptr, 0, err) < 0)
        return -err->code;
    for (int i = 0; i < invocation->argc; i++) {
        char *target = invocation->argv[i];
        if (access(target, F_OK) == 0 || selection_select_apps(&selection, &target, 1, err) != -ENOENT)
            continue;
        return strcmp(target, "all") == 0
                   ? report_failure("WARN", "No process found")
                   : report_failure("ERROR", "Process or Namespace %s not found", target);
    }
    return 0;
}

static int check_count_changes(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON json_t *processes = nullptr;
    int result = fetch_processes(invocation->argv, 1, &processes, err);
    if (result == -ENOENT)
        return report_failure("ERROR", "Application %s not found", invocation->argv[0]);
    bool is_unchanged =
        strcmp(format_value("%zu", json_array_size(processes)).text, invocation->argv[1]) == 0;
    return result == 0 && is_unchanged ? report_failure("ERROR", "Nothing to do") : result;
}

/* In PM2 the argument names an environment of the ecosystem file. */
static int check_deploy_target_exists(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON json_t *processes = nullptr;
    int result = fetch_processes(invocation->argv, 1, &processes, err);
    if (result != -ENOENT)
        return result;
    report_failure("ERROR", "%s", err->text);
    return report_failure("ERROR", PM2_DEPLOY_HINT);
}

/* ---- Dispatch */

static const struct pm2_rule {
    const char *names; /* of drover's commands */
    int (*check)(const struct invocation *invocation, struct error *err);
    int (*run)(const struct invocation *invocation, struct error *err); /* nullptr: drover's command */
    bool prints_list;                                                   /* after a success */
    int ignored_error; /* an errno that PM2 treats as a success */
} rules[] = {
    { "version", .run = run_version },
    { "ping", .run = run_ping },
    { "jlist", .run = run_jlist },
    { "status list", .run = run_list },
    { "describe", .run = run_describe },
    { "pid", .run = run_pid },
    { "start", .check = check_script_is_not_running, .prints_list = true },
    { "restart stop delete reset", .check = check_targets_exist, .prints_list = true },
    { "reload", .check = check_targets_exist },
    { "deploy", .check = check_deploy_target_exists },
    { "scale", .check = check_count_changes, .prints_list = true },
    { "startOrReload startOrRestart resurrect serve", .prints_list = true },
    { "logs flush", .ignored_error = ENOENT },
    { "reloadLogs", .ignored_error = ESRCH },
};

static int run_command(const struct command *command, const struct invocation *invocation, char **argv,
                       tool_runner *run_tool, struct error *err)
{
    struct pm2_rule rule = {};
    for (size_t i = 0; i < countof(rules); i++)
        if (is_word_in_list(command->name, rules[i].names))
            rule = rules[i];
    int result = rule.check ? rule.check(invocation, err) : 0;
    if (result != 0)
        return result;
    status_disable_refresh();
    log_list_assign_all_ids();
    rule.run = rule.run ?: command->run;
    result = rule.run ? rule.run(invocation, err) : run_tool(command, invocation, argv, err);
    if (result < 0 && result == -rule.ignored_error) {
        report_failure("WARN", "%s", err->text);
        return 0;
    }
    return result == 0 && rule.prints_list ? run_list(&(struct invocation){}, err) : result;
}

static int run_logrotate_command(const struct invocation *, struct error *)
{
    report_failure("WARN",
                   "pm2-logrotate and its settings are ignored: drover rotates logs itself, as log_max_size, "
                   "log_keep, log_rotate_daily and log_compress specify");
    return 0;
}

/* Returns a command that only `pm2` has, or nullptr. */
static const struct command *find_command(int arg_count, char *const *args)
{
    static const struct command_flag list_flags[] = { { "mini-list", 'm' },
                                                      { "sort", .value_name = "FIELD" },
                                                      {} };
    static const struct command list = { "list", .usage = "", .help = "List the processes.", .max_args = -1,
                                         .flags = list_flags },
                                prettylist = { "prettylist", .usage = "",
                                               .help = "Print the processes as a JavaScript literal.",
                                               .run = run_prettylist },
                                logrotate = { "pm2-logrotate", .usage = "",
                                              .help = "Do nothing: log rotation is built in.", .max_args = -1,
                                              .run = run_logrotate_command };
    if (is_word_in_list(args[0], "list ls l ps status"))
        return &list;
    if (arg_count > 1 && is_word_in_list(args[0], "install module:install set") &&
        text_starts_with(args[1], "pm2-logrotate"))
        return &logrotate;
    return strcmp(args[0], "prettylist") == 0 ? &prettylist : nullptr;
}

static const struct program pm2_program = { .find_command = find_command,
                                            .run_command = run_command,
                                            .usage_exit_status = EXIT_FAILURE };

/* Runs `pm2-runtime [start] TARGET` as `pm2 run TARGET`. */
static int run_runtime(int argc, char **argv, tool_runner *run_tool)
{
    AUTO_FREE char **args = exit_if_null(calloc((size_t)argc + 2, sizeof *args));
    int count = 0;
    args[count++] = "pm2";
    args[count++] = argc == 2 && is_word_in_list(argv[1], "-v -V --version") ? "version" : "run";
    bool is_app_argument = false, has_start = false;
    for (int i = 1; i < argc && strcmp(args[1], "run") == 0; i++) {
        is_app_argument |= strcmp(argv[i], "--") == 0;
        if (!is_app_argument && !has_start && strcmp(argv[i], "start") == 0)
            has_start = true;
        else if (!is_app_argument && strcmp(argv[i], "--json") == 0)
            args[count++] = "--log-format=json";
        else if (is_app_argument || !is_word_in_list(argv[i], "--raw --no-daemon --auto-exit"))
            args[count++] = argv[i];
    }
    return program_run(&pm2_program, count, args, run_tool);
}

int pm2_or_drover_main(int argc, char **argv, tool_runner *run_tool)
{
    const char *name = argc > 0 ? path_get_basename(argv[0]) : "";
    if (is_word_in_list(name, "pm2-runtime pm2-docker"))
        return run_runtime(argc, argv, run_tool);
    return strcmp(name, "pm2") == 0 ? program_run(&pm2_program, argc, argv, run_tool)
                                    : program_main(argc, argv, run_tool);
}
