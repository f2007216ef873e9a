/* The bridge's requests to the primary. They block, so they are only those that it answers at once. */
#pragma once

#include "supervisor/base/json.h"

/* Like client_request. *result is set only on success. */
[[nodiscard]] int primary_request(json_t *request, json_t **result, struct error *err);
/* Sets *report to a detailed status report. */
[[nodiscard]] int primary_fetch_report(bool include_env, json_t **report, struct error *err);
/* Sets *processes to PM2's process records (cli/pm2_process.h), with their environments. */
[[nodiscard]] int primary_fetch_processes(json_t **processes, struct error *err);

/* Returns the record whose pm_id is `id`, a number or its decimal text, or nullptr. */
json_t *find_process_by_id(const json_t *processes, const json_t *id);
/* Returns a new array of the records of the app `name`. */
json_t *filter_processes_by_name(const json_t *processes, const char *name);
