/* `drover init`: writes a sample drover.ini. */
#include <stdio.h>

#include "supervisor/base/terminal.h"
#include "supervisor/cli/commands.h"
#include "supervisor/config/path.h"

#define FILE_NAME "drover.ini"

/* The first of these files that exists determines the command. */
static const struct {
    const char *file, *command;
} command_by_file[] = {
    { "package.json", "npm start" }, { "server.js", "server.js" }, { "app.js", "app.js" },
    { "index.js", "index.js" },      { "app.py", "app.py" },       { "main.py", "main.py" },
};

static const char config_template[] =
    "; Check this file with `drover check`, and start it with `drover start`.\n"
    "; `drover run --help` lists every key.\n"
    "\n"
    "[drover]\n"
    "; admin = 127.0.0.1:9615    ; /metrics, /livez and /readyz\n"
    "\n"
    "[app web]\n"
    "command = %s\n"
    "workers = auto              ; one for each CPU\n"
    "; listen = 127.0.0.1:3000   ; by default, the port that the program binds\n"
    "; env.NODE_ENV = production\n"
    "; env_file = .env\n"
    "; max_memory = 512M\n";

static const char *guess_command(void)
{
    for (size_t i = 0; i < countof(command_by_file); i++)
        if (path_is_file(command_by_file[i].file))
            return command_by_file[i].command;
    return "./server";
}

static int run_init(const struct invocation *, struct error *err)
{
    FILE *file = fopen(FILE_NAME, "wxe");
    if (!file)
        return error_sys(err, "create " FILE_NAME);
    fprintf(file, config_template, guess_command());
    if (fclose(file) != 0)
        return error_sys(err, "write " FILE_NAME);
    terminal_print_progress("Wrote " FILE_NAME ", which runs %s.", guess_command());
    return 0;
}

const struct command command_init = {
    .name = "init",
    .aliases = "ecosystem",
    .usage = "",
    .help = "Write a sample drover.ini in the current directory.",
    .max_args = 1, /* PM2's `init simple` */
    .run = run_init,
};
