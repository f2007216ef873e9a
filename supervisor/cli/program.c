#include "supervisor/cli/program.h"

#include <fcntl.h>

#include "supervisor/base/instance_paths.h"
#include "supervisor/base/terminal.h"
#include "supervisor/cli/arguments.h"
#include "supervisor/cli/followup_flags.h"
#include "supervisor/cli/help.h"

constexpr int EXIT_USAGE = 2;

/* Opens /dev/null for each closed standard descriptor. Otherwise the control socket could get that number
 * and receive the program's output. */
static void open_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            exit(EXIT_FAILURE);
}

static int run_with_global_flags(const struct program *program, const struct command *command,
                                 const struct invocation *invocation, char **argv, tool_runner *run_tool,
                                 struct error *err)
{
    if (invocation_get_flag(invocation, "no-color"))
        terminal_disable_color();
    if (invocation_get_flag(invocation, "silent"))
        terminal_set_silent();
    if (invocation_get_flag(invocation, "help")) {
        help_print(stdout, command);
        return 0;
    }
    const char *service = invocation_get_flag(invocation, "service");
    if (service && instance_paths_select_service(service, err) < 0)
        return -err->code;
    int result = program->run_command(command, invocation, argv, run_tool, err);
    return result != 0 ? result : followup_flags_run(invocation, err);
}

int program_run(const struct program *program, int argc, char **argv, tool_runner *run_tool)
{
    open_standard_descriptors();
    if (argc < 2) {
        help_print(stderr, nullptr);
        return program->usage_exit_status;
    }
    const struct command *command =
        program->find_command ? program->find_command(argc - 1, argv + 1) : nullptr;
    struct invocation invocation;
    struct error err = {};
    int result = command ? arguments_parse_for_command(argc - 2, argv + 2, command, &invocation, &err)
                         : arguments_parse(argc - 1, argv + 1, &command, &invocation, &err);
    if (result == 0)
        result = run_with_global_flags(program, command, &invocation, argv, run_tool, &err);
    invocation_deinit(&invocation);
    if (fflush(stdout) != 0 && result == 0)
        result = error_sys(&err, "write the output");
    if (result >= 0)
        return result;
    terminal_printf(stderr, "drover: %s\n", err.text);
    return result == -EUSAGE ? program->usage_exit_status : EXIT_FAILURE;
}

static int run_command(const struct command *command, const struct invocation *invocation, char **argv,
                       tool_runner *run_tool, struct error *err)
{
    return command->run ? command->run(invocation, err) : run_tool(command, invocation, argv, err);
}

int program_main(int argc, char **argv, tool_runner *run_tool)
{
    static const struct program drover = { .run_command = run_command, .usage_exit_status = EXIT_USAGE };
    return program_run(&drover, argc, argv, run_tool);
}
