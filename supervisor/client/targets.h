/* Resolves target arguments to apps. A target is `all`, an app name, a namespace, a worker id, a config
 * file, a script or a /regex/. */
#pragma once

#include "supervisor/base/json.h"

/* Sets *apps to a new array of the apps in `report` that match `targets`, in report order and without
 * duplicates. An app matched only by worker ids gets "chosen_slots": [SLOT]. A target without a match
 * returns -ENOENT and suggests the closest name. If `target_count` is 0, every app matches. */
[[nodiscard]] int targets_select(const json_t *report, char *const *targets, int target_count, json_t **apps,
                                 struct error *err);
/* Returns true if `slot` of an `app` from targets_select is selected. */
bool targets_has_slot(const json_t *app, int slot);
/* Returns false if worker ids selected only some of the slots of `app`. */
bool targets_has_all_slots(const json_t *app);
/* Returns a new array of the names of `apps`, for a request's "apps". */
json_t *targets_get_names(const json_t *apps);
/* Returns true if no target refers to a file: each is a name, a namespace, an id, `all` or a /regex/. */
bool targets_are_names(const json_t *report, char *const *targets, int target_count);
