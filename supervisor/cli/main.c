/* The entry point of the drover command-line program. */
#include "supervisor/base/install_path.h"
#include "supervisor/cli/pm2_cli.h"

static int exec_tools(const struct command *command, const struct invocation *, char **argv,
                      struct error *err)
{
    struct path_buffer tools_path = install_path_get(command->program ?: "drover-tools");
    execv(tools_path.text, argv);
    return error_sys(err, "run %s", tools_path.text);
}

int main(int argc, char **argv)
{
    return pm2_or_drover_main(argc, argv, exec_tools);
}
