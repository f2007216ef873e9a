/* The init process: the one that `drover run`, systemd or a container starts. It is the parent of the primary
 * and of every worker, forwards signals and exit statuses, and replaces a primary that crashes or freezes.
 * It reads nothing from workers or clients. */
#pragma once

#include "common/error.h"

/* Makes the caller the init process. Returns 0 only in a primary: first once, and again after each crash,
 * with init_link->crashed_pid set. The init process itself exits with the last primary's status.
 * If `can_repeat_start`, a primary that crashes before its first commit is also replaced. */
[[nodiscard]] int init_process_run(bool can_repeat_start, struct error *err);

/* Ends the primary, and makes the init process exec `program --resume snapshot_fd`. If that exec fails, the
 * next primary recovers from the checkpoint. */
[[noreturn]] void init_request_exec(const char *program, int snapshot_fd);
