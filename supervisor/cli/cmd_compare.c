/* The descriptor of `drover compare`, which tools/compare.c implements. */
#include "supervisor/cli/command.h"
#include "supervisor/lab/options.h"

const struct command command_compare = {
    .name = "compare",
    .usage = "TARGET [-- ARGS]",
    .help = "Measure one cluster of N against N replicas.",
    .description = "Runs isolated instances of the app as a single process, as a cluster in each dispatch "
                   "mode, and as replicas behind HAProxy, in interleaved rounds, and recommends one "
                   "topology. The instances still connect to the app's real databases and queues.",
    .max_args = -1,
    .flags =
        (const struct command_flag[]){
            { "workers", 'i', "N,...",
              "The worker counts to measure. By default 1, 2, 4 and so on, up to the number of cores." },
            { "rounds", 0, "N", "How many times each topology is measured. By default, 3." },
            { "duration", 0, "DURATION", "The length of each measurement. By default, 2s." },
            { "block-path", 0, "PATH",
              "A route that blocks the app's loop. Adds the latency of the other requests during that "
              "block." },
            { "haproxy", 0, "FILE", "The HAProxy program, if it is not in PATH or sbin." },
            { "rate", 0, "N",
              "Requests per second for the latency and crash measurements. By default a third of one "
              "process's throughput, "
              "up to 5000." },
            LAB_FLAGS,
            {},
        },
    .takes_settings = true,
};
