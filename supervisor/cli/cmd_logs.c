/* The descriptor of `drover logs`, which tools/logs.c implements. */
#include "supervisor/cli/command.h"

const struct command command_logs = {
    .name = "logs",
    .aliases = "log",
    .usage = "[APP...]",
    .help = "Show the last lines of the logs and follow them, or search them.",
    .description =
        "Follows files across rotations. Without APP, it shows the logs of all apps and drover's own log. "
        "A search merges all files in time order, including rotated files and those of deleted apps.",
    .max_args = -1,
    .flags =
        (const struct command_flag[]){
            { "lines", 'n', "N",
              "Begin with the last N lines of each file (15), or the last N results of a search." },
            { "nostream", 0, nullptr, "Print those lines and exit." },
            { "follow", 'f', nullptr, "Keep printing new lines; the default without --since and --until." },
            { "since", 0, "TIME", "Only lines from this time on: an age such as 2h, 03:00, or a date." },
            { "until", 0, "TIME", "Only lines up to this time." },
            { "grep", 0, "PATTERN", "Only lines that match this extended regular expression." },
            { "ignore-case", 'i', nullptr, "Ignore case in --grep." },
            { "out", 0, nullptr, "Only stdout." },
            { "err", 0, nullptr, "Only stderr." },
            { "raw", 0, nullptr, "Only the lines, with no names or headings." },
            { "json", 0, nullptr, "One JSON object for each line." },
            { "timestamp", 0, nullptr,
              "Add the time at which each line is shown, or in a search was written; a date format may "
              "follow." },
            { "format", 0, nullptr, "Not supported: use --json." },
            { "highlight", 0, "TEXT", "Not supported: use --grep." },
            { nullptr },
        },
};
