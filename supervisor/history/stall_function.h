/* Selects the function to which a stall is attributed. */
#pragma once

#include "supervisor/base/json.h"

/* Returns a new string, "NAME (FILE)", for the innermost frame of `stack` that is not in Node itself or in a
 * shared library. It omits what differs between releases: directories, addresses and, unless the function is
 * anonymous, the line. Returns "(unknown)" if there is no such frame. */
json_t *stall_find_function(const char *stack);
