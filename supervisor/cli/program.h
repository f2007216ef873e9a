/* The entry point shared by drover and drover-tools: parses the command line and runs the command. */
#pragma once

#include "supervisor/cli/command.h"

/* Runs a command whose `run` is nullptr; see tools/tools.h. */
typedef int tool_runner(const struct command *command, const struct invocation *invocation, char **argv,
                        struct error *err);

/* What differs between the names under which the CLI runs. */
struct program {
    /* Optional. Returns the command for `args`, the arguments after the program name, or nullptr to use the
     * command table. */
    const struct command *(*find_command)(int arg_count, char *const *args);
    int (*run_command)(const struct command *command, const struct invocation *invocation, char **argv,
                       tool_runner *run_tool, struct error *err);
    int usage_exit_status;
};

int program_run(const struct program *program, int argc, char **argv, tool_runner *run_tool);
/* Calls program_run for `drover`. */
int program_main(int argc, char **argv, tool_runner *run_tool);
