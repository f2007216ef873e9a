/* `drover exec`: runs a command in an app's directory, user and environment. */
#include <signal.h>

#include "supervisor/base/terminal.h"
#include "supervisor/cli/commands.h"
#include "supervisor/client/selection.h"
#include "supervisor/config/app_process.h"

constexpr int EXIT_NOT_EXECUTABLE = 126;
constexpr int EXIT_NOT_FOUND = 127;

/* Returns only on failure. */
static int exec_in_context(const struct app_definition *definition, char *const *argv, struct error *err)
{
    AUTO_FREE char *terminal_type = strdup(getenv("TERM") ?: "");
    if (app_process_enter_context(definition, err) < 0)
        return -err->code;
    if (terminal_type && *terminal_type)
        setenv("TERM", terminal_type, 1);
    signal(SIGPIPE, SIG_DFL);
    execvp(argv[0], argv);
    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
    terminal_printf(stderr, "drover: cannot run %s: %s\n", argv[0], strerror(errno));
    return status;
}

static int run_exec(const struct invocation *invocation, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    AUTO_JSON json_t *request = json_pack("{ss}", "do", "definitions");
    AUTO_JSON json_t *definitions = nullptr;
    if (selection_open(&selection, BRIEF_REPORT, invocation->argv, 1, err) < 0 ||
        selection_query_workers(&selection, request, &definitions, err) < 0)
        return -err->code;
    if (json_array_size(definitions) != 1)
        return error_set(err, EUSAGE, "'%s' selects %zu apps: name one", invocation->argv[0],
                         json_array_size(definitions));
    __attribute__((cleanup(app_definition_deinit))) struct app_definition definition;
    /* An app without `user` runs as the primary's user, who may not be the caller. */
    if (app_definition_from_json(json_array_get(definitions, 0), &definition, err) < 0 ||
        (!definition.should_switch_user && client_become_primary_user(&selection.client, err) < 0))
        return -err->code;
    AUTO_STRING_LIST struct string_list words = {};
    for (int i = 1; i < invocation->argc; i++)
        if (!string_list_add(&words, invocation->argv[i]))
            return error_no_memory(err);
    if (!words.items)
        return error_set(err, EUSAGE, "no command follows '%s'", invocation->argv[0]);
    char **caller_environment = environ;
    int result = exec_in_context(&definition, words.items, err);
    environ = caller_environment;
    return result;
}

const struct command command_exec = {
    .name = "exec",
    .usage = "APP -- COMMAND [ARGUMENTS]",
    .help = "Run a command in an app's directory, user and environment.",
    .description = "The command replaces this process, so it has the terminal and gives the exit status. No "
                   "shell reads it: use `sh -c` for shell syntax. The app may be stopped.",
    .min_args = 2,
    .max_args = -1,
    .run = run_exec,
};
