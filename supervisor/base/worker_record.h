/* The file DROVER_HOME/workers.jsonl, from which the next start finds the workers that outlived all of
 * drover's processes. The logger appends to it, and rewrites it when most of its lines are obsolete.
 *
 * Each line is a `guard` message of logger/protocol.h, and replaces any earlier one with the same `group`. A
 * line may describe a worker that has exited. */
#pragma once

#include "supervisor/base/install_path.h"
#include "supervisor/base/instance_paths.h"

struct path_buffer worker_record_get_path(const struct instance_paths *paths);
/* Identifies this boot and PID namespace, within which a pid and a start time identify one process. */
const char *worker_record_get_scope(void);
