/* Error values: an errno and a message, to which each caller adds context. Only the top level reports it. */
#pragma once

#include <errno.h>

#include "common/util.h"

struct error {
    int code; /* a positive errno */
    char text[1024];
};

/* Each function returns the negative errno, so that a failure needs one return statement. */
PRINTF_LIKE(3) int error_set(struct error *err, int code, const char *format, ...);
/* Uses the current errno as the code, and appends its description. */
PRINTF_LIKE(2) int error_sys(struct error *err, const char *format, ...);
/* Prefixes the message in `err` with the caller's context. */
PRINTF_LIKE(2) int error_wrap(struct error *err, const char *format, ...);
int error_no_memory(struct error *err);
