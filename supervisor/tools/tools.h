/* The commands of drover-tools, which need libarchive, libuv, ncurses, SQLite or libm. `drover` execs
 * drover-tools for them, so that other commands do not load these libraries, which would take a quarter of
 * their run time.
 */
#pragma once

#include "supervisor/config/invocation.h"

/* Returns the exit code: 0, or an errno. */
int compress_logs_main(const char *path);

int tool_run_compare(const struct invocation *invocation, struct error *err);
int tool_run_deploy(const struct invocation *invocation, struct error *err);
int tool_run_doctor(const struct invocation *invocation, struct error *err);
int tool_run_drill(const struct invocation *invocation, struct error *err);
int tool_run_logs(const struct invocation *invocation, struct error *err);
int tool_run_crashes(const struct invocation *invocation, struct error *err);
int tool_run_events(const struct invocation *invocation, struct error *err);
int tool_run_record_history(const struct invocation *invocation, struct error *err);
int tool_run_stalls(const struct invocation *invocation, struct error *err);
int tool_run_top(const struct invocation *invocation, struct error *err);
