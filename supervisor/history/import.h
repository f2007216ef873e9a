/* Imports a spool (base/history_protocol.h) into the database. */
#pragma once

#include "common/error.h"

/* Adds the records of the `size` bytes at `spool` that no earlier call added, and applies the retention and
 * `max_size`, all in one transaction. If the database is corrupt, renames it and returns -EBADMSG. */
[[nodiscard]] int history_import(const char *state_directory, const char *spool, size_t size,
                                 int64_t max_size, struct error *err);
