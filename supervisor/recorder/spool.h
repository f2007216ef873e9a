/* Buffers history records in an anonymous file, which a short-lived `drover record-history` process imports
 * into the database. The primary therefore neither links SQLite nor touches the disk. base/history_protocol.h
 * gives the format. */
#pragma once

#include "supervisor/base/json.h"
#include "supervisor/core/operation.h"

/* Whether history_max_size is nonzero. */
bool spool_is_enabled(void);
/* Takes ownership of `record`, which may be nullptr. An urgent record is imported within 2 s, and any other
 * within a minute. A record that exceeds the spool's size limit is dropped. */
void spool_append(json_t *record, bool is_urgent);
/* Between these calls a record is being assembled, and a flush waits for it. */
void spool_begin_deferred_record(void);
void spool_end_deferred_record(void);

/* Keeps `operation` pending until the records so far are imported, and fails it if they cannot be. */
void spool_flush(struct operation *operation);
/* For a shutdown: starts the last import, and returns whether it has ended or timed out. The primary checks
 * again when that happens. */
bool spool_finish(void);

[[nodiscard]] int spool_start(struct error *err);
json_t *spool_serialize(void);
/* Replaces spool_start. `state` is nullptr in a snapshot of a primary that had no spool. */
[[nodiscard]] int spool_deserialize(const json_t *state, struct error *err);
