/* The descriptors of the commands that use the history database, which tools/ implements. */
#include "supervisor/cli/commands.h"

#define SINCE_FLAG(default_help)     \
    { "since", .value_name = "TIME", \
      .help = "Start at an age, such as 2h, or at a time, such as 03:00." default_help }
#define UNTIL_FLAG { "until", .value_name = "TIME", .help = "End at this age or time." }

const struct command command_events = {
    .name = "events",
    .usage = "[APP...]",
    .help = "Show events and their causes: crashes, rollbacks, stalls, scaling.",
    .description =
        "It reads the history, so it needs no running primary. Without --since it shows the last 256 "
        "events. `--json` prints an array; with `--follow`, one object for each event.",
    .max_args = -1,
    .flags =
        (const struct command_flag[]){ { "follow", 'f', .help = "Print new events until the primary exits." },
                                       SINCE_FLAG(""),
                                       UNTIL_FLAG,
                                       JSON_FLAG,
                                       {} },
};

const struct command command_crashes = {
    .name = "crashes",
    .usage = "[APP...]",
    .help = "Show crashes: cause, stack, last stderr, release and memory.",
    .description = "Newest first. Repeats of one fault are shown once, with their count.",
    .max_args = -1,
    .flags =
        (const struct command_flag[]){
            { "all", .help = "Show each repeat separately." }, SINCE_FLAG(""), UNTIL_FLAG, JSON_FLAG, {} },
};

const struct command command_stalls = {
    .name = "stalls",
    .usage = "[APP...]",
    .help = "Show the functions that blocked an event loop most.",
    .description = "Each has its total time, its count, and the stack of its longest stall.",
    .max_args = -1,
    .flags = (const struct command_flag[]){ SINCE_FLAG(" By default, 7d."), UNTIL_FLAG, JSON_FLAG, {} },
};

const struct command command_record_history = {
    .name = "record-history",
    .usage = "STATE_DIRECTORY MAX_SIZE",
    .help = "Import the primary's spool, on standard input, into the history.",
    .min_args = 2,
    .max_args = 2,
};
