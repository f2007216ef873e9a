/* Lists the log files of a command's targets. */
#pragma once

#include "supervisor/base/json.h"

/* The "id" of a file that does not belong to a single slot. */
constexpr int NO_ID = -1;

enum log_scope {
    LOG_SCOPE_CURRENT,         /* the files of the primary's apps */
    LOG_SCOPE_DELETED_TARGETS, /* also, for a target that is no app, its files in the log directory, or the
                                  .log file that it names */
    LOG_SCOPE_ALL,             /* also the files in the log directory that the targets no longer write */
};

/* Sets *files to a new array of {"path", "app", "id", "type": out|err|all|drover, "shared"}, with each
 * path once. "shared" is true if other apps also write to the file. If `target_count` is 0, lists every
 * app's files and the primary's log. If no primary is running, `targets` are matched against the file
 * names in the log directory. */
[[nodiscard]] int log_list_files(char *const *targets, int target_count, enum log_scope scope, json_t **files,
                                 struct error *err);
/* From now on, a file that an app's slots share has the id of the first instead of NO_ID, as in PM2. */
void log_list_assign_all_ids(void);
