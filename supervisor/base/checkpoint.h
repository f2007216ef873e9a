/* The checkpoint: the snapshot, split into a tree of records, of which a commit writes only those that have
 * changed. It is a log in an anonymous file, with one line for each write:
 *
 *   [ID, PARENT_ID, KEY, VALUE]   a record
 *   [ID]                          its removal, with all records below it
 *
 * In the snapshot, VALUE is appended to the parent's array KEY, or becomes its member if KEY starts with a
 * dot. Without a KEY, VALUE is an object that is merged into the parent. Siblings are in the order of their
 * first writes. Only the program that wrote a checkpoint reads it. */
#pragma once

#include "supervisor/base/snapshot_schema.h"
#include "supervisor/base/transaction.h"

/* Called by the init process. */
[[nodiscard]] int checkpoint_create(struct error *err);
bool checkpoint_owns_fd(int fd);

/* Commits the current transaction. If any record has changed, `write_records` must visit them. */
void checkpoint_commit(void (*write_records)(void));
/* Returns the snapshot of the last commit, or nullptr. */
json_t *checkpoint_read(struct error *err);

/* ---- For `write_records`, which visits a parent before its children */

/* If so, every record must be visited, and not only the queued ones. */
bool checkpoint_is_rewriting(void);
/* Returns whether `record` must be written: it is new, is marked as changed, or `fingerprint` differs from
 * its last. If so, serialize its value, and pass that to checkpoint_write_record. */
bool checkpoint_open_record(struct checkpoint_record *record, struct checkpoint_record *parent,
                            uint64_t fingerprint);
/* Takes ownership of `value`. */
void checkpoint_write_record(const char *key, json_t *value);
/* Call it before freeing the memory of `record`, and after doing so for its children. */
void checkpoint_remove_record(struct checkpoint_record *record);

/* A cheap hash of the bytes of a struct, to detect changes. */
uint64_t fingerprint_add(uint64_t fingerprint, const void *bytes, size_t size);
/* The same for the members that `schema` lists. It covers no FIELD_CUSTOM, and follows no pointer. */
uint64_t fingerprint_object(uint64_t fingerprint, const void *object, const struct snapshot_schema *schema);
