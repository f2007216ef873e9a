/* Reads and writes saved.jsonl in the state directory. Only `save` and `cleardump` write it.
 *
 * The first line is {"version": 1, "digests": {NAME: DIGEST}}; `status` reads only this line. Each further
 * line is one app from the "sources" request, with its slots' "ids", and "errored": true if it was in the
 * errored state. */
#pragma once

#include "supervisor/base/instance_paths.h"
#include "supervisor/base/json.h"

/* Sets *apps to a new array. Returns -EBADMSG if `text` is corrupt, and -EPROTO for a newer format
 * version. */
[[nodiscard]] int saved_apps_parse(const char *text, size_t size, json_t **apps, struct error *err);
/* Reads and parses the file; a missing file gives an empty array. The apps would run as `user`, so a file
 * owned by neither `user` nor root returns -EPERM. */
[[nodiscard]] int saved_apps_read(const struct instance_paths *paths, uid_t user, json_t **apps,
                                  struct error *err);
/* Returns a new {NAME: DIGEST} object: empty if the file is missing, nullptr if it is unreadable. */
json_t *saved_apps_read_digests(const struct instance_paths *paths);
/* Replaces the file atomically and durably, with `owner` as its owner. An existing file that cannot be
 * parsed is first renamed to a backup, with a message on stderr. Otherwise a list that differs is kept as
 * saved.jsonl.previous, and the apps that `apps` omits are named on stderr. */
[[nodiscard]] int saved_apps_write(const struct instance_paths *paths, const json_t *apps, uid_t owner,
                                   struct error *err);
