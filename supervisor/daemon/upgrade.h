/* Upgrades the primary in place: it execs a new droverd, which restores its workers, listeners and
 * counters from a snapshot. */
#pragma once

#include "supervisor/core/operation.h"

/* `droverd --can-resume`: prints whether this program can read the snapshot in `fd`, with no other effect.
 * Returns the exit status. */
int upgrade_check_snapshot(int fd);
/* `droverd --resume`: restores the snapshot in `fd` and runs the primary. If the restore fails, execs the
 * previous program again. Returns the exit status. */
int upgrade_restore_snapshot(int fd);

/* Implements primary_upgrade. */
void upgrade_start(const char *program, struct operation *operation);
