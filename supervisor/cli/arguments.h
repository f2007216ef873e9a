/* Parses a command line into a command and its invocation. */
#pragma once

#include "supervisor/cli/command.h"

/* Parses `args`, the arguments after the program name. Flags may appear anywhere before --. Returns
 * -EUSAGE for a usage error. With --help, the argument count is not checked, and *command is nullptr if
 * none was given. Call invocation_deinit even after a failure. */
[[nodiscard]] int arguments_parse(int arg_count, char **args, const struct command **command,
                                  struct invocation *invocation, struct error *err);
/* The same for the arguments after the name of `command`, which need not be in the command table. */
[[nodiscard]] int arguments_parse_for_command(int arg_count, char **args, const struct command *command,
                                              struct invocation *invocation, struct error *err);
