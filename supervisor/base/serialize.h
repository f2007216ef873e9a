/* The primitives of the upgrade snapshot: the JSON in which the primary's state crosses an exec.
 * Describe a struct with a table from snapshot_schema.h rather than with these. Each module has two
 * functions:
 *
 *   x_serialize    returns the state, or nullptr without memory. It has no side effects on that state, since
 *                  the exec may not happen.
 *   x_deserialize  rebuilds the state in the new program, including its watchers.
 *
 * A missing key reads as zero, so a later release may add keys. Any other change to a key or an encoding
 * needs a new SNAPSHOT_VERSION and a migration. tests/fixtures/format-1 pins version 1. */
#pragma once

#include "supervisor/base/json.h"

constexpr int SNAPSHOT_VERSION = 1;

/* Registers `fd` to stay open across the exec, under the same number. `fd` may be -1. */
json_t *serialize_fd(int fd);
json_t *serialize_fds(const int *fds, size_t count);
/* Returns the descriptor that serialize_fd stored, with close-on-exec set again, or -1. */
int deserialize_fd(const json_t *json);

/* For a struct made only of uint64_t, such as struct totals, which may grow at its end. */
json_t *serialize_counters(const void *counters, size_t size);
void deserialize_counters(void *counters, size_t size, const json_t *json);

/* These take ownership of `item`. If it is nullptr or cannot be added, serialize_has_failed becomes true. */
void serialize_append(json_t *array, json_t *item);
void serialize_set(json_t *object, const char *key, json_t *item);

/* Clears the registered descriptors and the failure flag. */
void serialize_begin(void);
void serialize_record_failure(void);
bool serialize_has_failed(void);
/* Clears or sets close-on-exec on the registered descriptors. */
void serialize_set_fds_inheritable(bool is_inheritable);

/* For checkpoint.c: sets the record that is being serialized, or nullptr. It owns the descriptors in it. */
struct checkpoint_record;
void serialize_set_fd_owner(struct checkpoint_record *record);
bool serialize_is_checkpoint(void);
