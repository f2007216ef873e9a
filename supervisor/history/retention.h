/* Deletes old history, by age and to stay within the size limit. */
#pragma once

#include "supervisor/history/store.h"

/* A lower size limit is raised to this. */
constexpr int64_t HISTORY_MIN_SIZE = 256 << 10;

/* Call within a write transaction. After its commit the file has at most `max_size` bytes. */
[[nodiscard]] int retention_apply(struct history_store *store, int64_t now_ms, int64_t max_size,
                                  struct error *err);
