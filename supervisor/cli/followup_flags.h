/* PM2's --write and --attach, which take effect after their command has succeeded. */
#pragma once

#include "supervisor/config/invocation.h"

#define ATTACH_FLAG { "attach", .help = "Then follow the apps' logs." }
#define WRITE_FLAG { "write", 'w', .help = "Also write the program and its flags to NAME-pm2.json." }

/* Returns an exit status or a negative errno, like command.run. */
[[nodiscard]] int followup_flags_run(const struct invocation *invocation, struct error *err);
