/* The descriptor of `drover dashboard`, which the program drover-dashboard implements. */
#include "supervisor/cli/command.h"

const struct command command_dashboard = {
    .name = "dashboard",
    .aliases = "dash",
    .usage = "",
    .help = "Serve the web dashboard and its JSON API.",
    .description = "It stays in the foreground, and prints a URL that contains the access token. Whoever has "
                   "the token can read the logs and operate the apps.",
    .flags =
        (const struct command_flag[]){
            { "listen", .value_name = "ADDRESS",
              .help = "HOST:PORT, or a PORT on loopback (127.0.0.1:9610)." },
            { "read-only", .help = "Refuse reload, restart, scale, stop, start and rollback." },
            { "token-file", .value_name = "FILE",
              .help = "Read the token from FILE, which is created if it is missing." },
            { "allow-host", .value_name = "NAMES",
              .help = "Further host names that clients may use, separated by commas." },
            {} },
    .program = "drover-dashboard",
};
