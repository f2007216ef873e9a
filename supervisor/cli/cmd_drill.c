/* The descriptor of `drover drill`, which tools/drill.c implements. */
#include "supervisor/cli/command.h"
#include "supervisor/lab/options.h"

const struct command command_drill = {
    .name = "drill",
    .usage = "TARGET [-- ARGS] | --live APP",
    .help = "Inject faults under load, and count the requests lost.",
    .description = "Starts an isolated instance of the app on separate ports, and injects crashes, stalls, "
                   "deploys and stops. The instance still connects to the app's real databases and queues. "
                   "Exits 1 if a scenario exceeds its limits, so that it can gate a deploy.",
    .max_args = -1,
    .flags =
        (const struct command_flag[]){
            { "scenario", 0, "NAME,...",
              "Any of kill-worker, kill-all, crash-loop, freeze, block, reload, bad-release, scale, upgrade, "
              "kill-primary and stop. By default, all of these. bad-releases adds each kind of release that "
              "boots and then fails." },
            { "seed", 0, "N|random",
              "Run the scenarios in random order; the same seed gives the same sequence." },
            { "live", 0, "APP", "Drill a running app instead of an isolated instance." },
            { "max-lost", 0, "N",
              "The maximum number of requests that a scenario may lose. By default, drover's guarantee." },
            { "max-recovery", 0, "DURATION",
              "The maximum time until all workers serve again. By default, drover's guarantee." },
            { "block-path", 0, "PATH",
              "A route that blocks the app's loop. Without one, SIGSTOP is used instead." },
            { "calm", 0, "DURATION",
              "The duration of baseline load before and after each fault. By default, 1s." },
            { "rate", 0, "N", "Requests per second. By default 200, half of them on new connections." },
            LAB_FLAGS,
            { "junit", 0, "FILE", "Write the report as JUnit XML." },
            {},
        },
    .takes_settings = true,
};
