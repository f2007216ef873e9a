/* Runs tests/fixtures/release.js or release.py as an app named web, and reloads it with a fault. */
#pragma once

#include "tests/harness/harness.h"

/* `runtime` is "node" or "plain". Returns the app's port once the app is ready. */
int start_release_app(const char *runtime, const char *fault, const char *flags);
/* Reloads to a release that differs from every earlier one. */
struct command_result reload_with_fault(const char *fault, const char *flags);
/* Starts load with one connection for each request, or with a pool of 8. */
struct traffic *start_release_traffic(int port, int rate, bool is_pooled);
/* Returns the text of the app's rollback events. */
const char *get_rollback_events(void);
