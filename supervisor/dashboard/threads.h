/* Background threads that the program waits for before it exits. */
#pragma once

#include "common/error.h"

/* Calls `run(context)` in a new thread. Fails once threads_wait_for_all has been called. */
[[nodiscard]] int threads_start(void (*run)(void *context), void *context, struct error *err);
void threads_wait_for_all(void);
