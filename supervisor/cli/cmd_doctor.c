/* The descriptor of `drover doctor`, which tools/doctor.c implements. */
#include "supervisor/cli/commands.h"

const struct command command_doctor = {
    .name = "doctor",
    .usage = "[APP...]",
    .help = "Sample apps for a few seconds, then report problems and remedies.",
    .description =
        "It distinguishes a blocked loop, a saturated loop, a saturated thread pool, more workers than "
        "the CPU quota, memory near its limit, steady memory growth, descriptors running out, accept "
        "queue overflow, uneven load, a crash loop, a stalled plain worker, a failed reload and a port that "
        "no worker serves. From the history it finds slow leaks, and regressions since the last release. It "
        "exits 0 if it finds nothing, and 1 otherwise.",
    .max_args = -1,
    .flags =
        (const struct command_flag[]){
            { "duration", 'd', "TIME", "The sampling duration. By default, 4s." }, JSON_FLAG, {} },
};
