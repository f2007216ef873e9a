/* The CLI under the names `pm2` and `pm2-runtime`: PM2's output and exit statuses, where they differ from
 * drover's. */
#pragma once

#include "supervisor/cli/program.h"

/* Selects the program by the basename of argv[0]. For any other name it calls program_main. */
int pm2_or_drover_main(int argc, char **argv, tool_runner *run_tool);
