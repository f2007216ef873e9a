/* Helpers for tests of the plain runtime. The app is always named web. */
#pragma once

#include "tests/harness/app_variants.h"

/* Reserves three consecutive ports, sets PORT to the first, and returns it. */
int reserve_plain_port(void);
/* Starts `drover run` on tests/fixtures/plain_server.c with the given `steps`, and returns the primary's
 * pid without waiting. */
pid_t start_plain_app(const char *steps, int worker_count, const char *flags);
/* Like start_plain_app, but waits until the workers are serving, and returns them. */
struct pid_list run_plain_app(const char *steps, int worker_count, const char *flags);

/* Waits until each of `workers` has responded on a new connection. Fails if any request fails. */
void assert_all_workers_respond(int port, const struct pid_list *workers);
/* Starts load that opens a new connection for each request. */
struct traffic *start_new_connection_traffic(int port, const char *path);
/* Kills the first of `workers` under load, and waits for its replacement. Fails if a connection is refused
 * or times out. */
void assert_survives_kill(int port, const struct pid_list *workers);
/* Reloads under load. Fails if a request is lost or an old worker remains. */
void assert_reloads_without_loss(int port, const char *path);
