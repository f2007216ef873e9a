/* Prints process records (pm2_process.h) in the layouts of PM2's CLI, which scripts parse. */
#pragma once

#include "supervisor/base/json.h"

/* `pm2 list`: a table with a row for each process. */
void pm2_print_list(const json_t *processes);
/* `pm2 list --mini-list`: a `key : value` line for each field. */
void pm2_print_mini_list(const json_t *processes);
/* `pm2 describe`. */
void pm2_print_description(const json_t *process);
/* `pm2 prettylist`: prints `value` as a JavaScript literal, whose lines are indented by `depth` levels. */
void pm2_print_literal(const json_t *value, int depth);
