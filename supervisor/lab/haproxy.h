/* Runs HAProxy as a load balancer in front of replicas. */
#pragma once

#include "supervisor/lab/target_app.h"

#define HAPROXY_MISSING_MESSAGE \
    "HAProxy was not found, so replicas are left out. Install the package haproxy (apt install haproxy)."

/* Stores `configured_path` in `path`, or searches PATH and the sbin directories if it is nullptr. Returns
 * whether an executable was found. */
bool haproxy_find(const char *configured_path, char path[PATH_MAX]);
/* Starts HAProxy and waits until it accepts connections at *frontend. Returns its pid, for
 * child_terminate. Requires cleanup_process_start. */
[[nodiscard]] pid_t haproxy_start(const char *program, const struct target_app *replicas, int count,
                                  int connection_count, struct address *frontend, struct error *err);
