/* Derives the cause of a crash from its exit status and the end of its stderr. */
#pragma once

#include "supervisor/base/json.h"

/* Adds to a crash `record` (base/history_protocol.h): "cause", a keyword; "reason", in words; "stack", if
 * stderr has one; and "signature", which is equal for repeats of one fault. */
void crash_add_cause(json_t *record);
