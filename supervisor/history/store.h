/* Opens history.db, the SQLite database in the state directory. Only `drover record-history` writes it.
 * schema.sql defines its tables, and query.h reads them. Neither drover nor droverd may link this directory.
 */
#pragma once

#include <limits.h>

#include "supervisor/base/history_protocol.h"
#include "supervisor/base/json.h"

/* The slot of the series that sums all of an app's workers. */
constexpr int HISTORY_ALL_SLOTS = -1;

constexpr msec_t HISTORY_MINUTE_MS = 60 * 1000;
constexpr msec_t HISTORY_HOUR_MS = 60 * HISTORY_MINUTE_MS;
constexpr msec_t HISTORY_DAY_MS = 24 * HISTORY_HOUR_MS;

/* Samples are stored at each of these resolutions, finest first. Each step divides the next. */
constexpr size_t HISTORY_TIER_COUNT = 3;
extern const struct history_tier {
    msec_t step_ms, retention_ms;
} history_tiers[HISTORY_TIER_COUNT];

struct history_store {
    struct sqlite3 *database;
    char path[PATH_MAX];
};

/* Usage: AUTO_HISTORY_STORE struct history_store store = {}; */
#define AUTO_HISTORY_STORE __attribute__((cleanup(history_store_close)))

/* Opens the history for queries. A missing file reads as empty. The writer may replace the file, so a
 * long-running process opens it for each request. Returns -EBADMSG if the file is corrupt, and -EPROTO if its
 * schema is newer. Call history_store_close even after a failure. */
[[nodiscard]] int history_store_open(struct history_store *store, const char *state_directory,
                                     struct error *err);
/* Like history_store_open, but creates a missing file and begins a write transaction, which
 * history_store_close rolls back unless history_store_commit was called. */
[[nodiscard]] int history_store_begin_write(struct history_store *store, const char *state_directory,
                                            struct error *err);
[[nodiscard]] int history_store_commit(struct history_store *store, struct error *err);
void history_store_close(struct history_store *store);
