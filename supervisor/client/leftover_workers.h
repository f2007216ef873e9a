/* Stops the workers that a killed primary left running, as listed by base/worker_record.h. */
#pragma once

#include "supervisor/base/instance_paths.h"

/* Returns once they have exited, or at once if a primary runs in `paths`. Each gets its drain timeout if it
 * drains itself, its stop signal, and SIGKILL after its kill timeout. Returns 0, or a negative errno, as when
 * one survives SIGKILL. */
[[nodiscard]] int leftover_workers_stop(const struct instance_paths *paths, struct error *err);
