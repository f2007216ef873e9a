/* What the primary (recorder/) passes to `drover record-history STATE_DIRECTORY MAX_SIZE` (history/).
 *
 * Its stdin is the spool: the line {"spool": ID}, then one JSON record on each line. A spool only grows until
 * it is emptied and gets a new ID. Every record has "type", "app" and "time":
 *
 *   type     further members
 *   sample   slot, and the value columns of `samples` in history/schema.sql; those that are unknown are
 * absent event    seq, kind, slot, text crash    slot, pid, generation, release_key, uptime_ms, code, signal,
 * rss_bytes, heap_bytes, is_oom, description, stderr stall    duration_ms, stack job_run  ended, ok, result
 *
 * Its exit code is 0 or an errno. EBADMSG means that it renamed a corrupt database and imported nothing, and
 * EPROTO that the database has a newer schema. */
#pragma once

#include "common/util.h"

#define HISTORY_FILE_NAME "history.db"
#define HISTORY_CORRUPT_FILE_NAME HISTORY_FILE_NAME ".corrupt"

constexpr msec_t HISTORY_SAMPLE_INTERVAL_MS = 10000;
constexpr int HISTORY_MAX_SPOOL_SIZE = 8 << 20;
