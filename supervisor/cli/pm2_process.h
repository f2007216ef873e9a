/* Converts the apps of a status report to PM2's process records, of which each instance has one. */
#pragma once

#include "supervisor/base/json.h"

/* The release of PM2 whose formats and protocol drover implements. */
#define PM2_VERSION "7.1.4"

/* Returns the worker that serves `slot`, or else the slot's newest, or nullptr. */
const json_t *pm2_find_instance_worker(const json_t *app, size_t slot);

typedef json_t *pm2_instance_mapper(const json_t *app, size_t slot);
/* Returns a new array with the result of `mapper` for each selected slot. Spares are not instances. */
json_t *pm2_map_instances(const json_t *apps, pm2_instance_mapper *mapper);

/* Returns a new array of {"name", "pm_id", "pid", "pm2_env", "monit"}. `apps` is from a detailed report. */
json_t *pm2_list_processes(const json_t *apps);
/* Both return the member `key` of the record's "pm2_env", or "" and 0 if it is missing. */
const char *pm2_get_process_text(const json_t *process, const char *key);
json_int_t pm2_get_process_integer(const json_t *process, const char *key);
