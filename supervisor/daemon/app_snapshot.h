/* The snapshot representation of apps, their slots and their workers. */
#pragma once

#include "supervisor/base/json.h"
#include "supervisor/base/transaction.h"

/* Returns an object with the top-level keys "apps", "sources" and "source". */
json_t *apps_serialize(void);
/* Whether this program accepts the app definitions in `snapshot`. Has no side effects. */
[[nodiscard]] int apps_validate_snapshot(const json_t *snapshot, struct error *err);
[[nodiscard]] int apps_deserialize(const json_t *snapshot, struct error *err);
/* Writes the records of the checkpoint that have changed. */
void apps_write_records(struct checkpoint_record *root);
