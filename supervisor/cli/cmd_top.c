/* The descriptor of `drover top`, which tools/top.c implements. */
#include "supervisor/cli/command.h"

const struct command command_top = {
    .name = "top",
    .aliases = "monit",
    .usage = "[APP...]",
    .help = "Watch each worker's traffic, lag, utilisation, CPU and memory.",
    .description = "A sparkline has one bar for each second. A wider terminal shows more of them.",
    .max_args = -1,
};
