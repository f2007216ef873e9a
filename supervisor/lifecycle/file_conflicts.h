/* Detects a log file or pid file that two apps would share only because drover adds a number to a path. */
#pragma once

#include "supervisor/core/app.h"

/* Fails with -EEXIST if `app`, with `config` and `worker_count` workers, has such a file. */
[[nodiscard]] int file_conflicts_check(const struct app *app, const struct app_config *config,
                                       int worker_count, struct error *err);
