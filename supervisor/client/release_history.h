/* An app's release history: releases/APP/history.json in the state directory. Only `drover record-releases`
 * writes it.
 *
 *   {"version": 1, "last_id", "current": ID, "generations": {KEY: ID}, "releases": [RELEASE, newest first]}
 *
 * A RELEASE is {"id", "time" (epoch ms), "definition", "source", "previous" (the id that was current before
 * it), "commit" (of git_get_commit), "good" (all its workers have been ready), "rejected", "strict" (an added
 * file counts as a change)}. KEY is CREATED-GENERATION, from a status report. The manifest of a release is
 * manifest-ID beside the history, or DIRECTORY.manifest if `drover deploy` created its directory. That
 * command passes the commit as the target of the symlink DIRECTORY.commit. */
#pragma once

#include "supervisor/base/instance_paths.h"
#include "supervisor/base/json.h"
#include "supervisor/client/file_manifest.h"

struct release_history {
    const struct instance_paths *paths;
    char *directory;
    json_t *json, *releases;
};

/* A missing file gives an empty history. Returns -EBADMSG if it is corrupt, and -EPROTO for a newer format.
 * Call release_history_deinit even after a failure. */
[[nodiscard]] int release_history_read(struct release_history *history, const struct instance_paths *paths,
                                       const char *app_name, struct error *err);
[[nodiscard]] int release_history_write(const struct release_history *history, struct error *err);
[[nodiscard]] int release_history_create_directory(const struct release_history *history, struct error *err);
void release_history_deinit(struct release_history *history);
#define AUTO_RELEASE_HISTORY __attribute__((cleanup(release_history_deinit)))

/* Each returns nullptr if there is no such release. */
json_t *release_history_find(const struct release_history *history, json_int_t id);
json_t *release_history_find_by_key(const struct release_history *history, const char *key);
json_t *release_history_get_current(const struct release_history *history);
/* Returns `release` if it is good and not rejected, or else the first such release that preceded it. */
json_t *release_history_find_good(const struct release_history *history, json_t *release);

/* The caller frees both results. */
char *release_get_directory(const json_t *release);
char *release_get_manifest_path(const struct release_history *history, const json_t *release);
/* Whether `drover deploy` created the directory of `release`. */
bool release_is_deployed(const json_t *release);
/* Sets `scope` to the files of `release`. Only its "definition" and "source" are read. */
[[nodiscard]] int release_get_scope(const struct release_history *history, const json_t *release,
                                    struct file_scope *scope, struct error *err);
/* Returns 0 if `release` is restorable, or else a negative errno with the reason in `err`. An added file
 * counts as a change if `is_strict` is true, or the release is "strict". */
[[nodiscard]] int release_check_files(const struct release_history *history, const json_t *release,
                                      bool is_strict, struct error *err);
