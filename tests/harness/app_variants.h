/* Runs one test on each combination of runtime and dispatch mode. Each variant is an app named web with
 * the routes of tests/fixtures/server.js. */
#pragma once

#include "tests/harness/harness.h"

struct test_app {
    const char *runtime, *dispatch;
    int port;
    pid_t primary_pid;
};

/* Calls `test` for the native and Node runtimes, in reuseport and round-robin mode, each as a TEST_CASE.
 * Afterwards it stops `app->primary_pid`, unless that is 0. */
void for_each_test_app(void (*test)(struct test_app *app));
/* Like for_each_test_app, but also in `shared` mode. */
void for_each_test_app_with_shared(void (*test)(struct test_app *app));

const char *test_app_get_program(const struct test_app *app);
/* Returns a wrapper that delays the program's exec while the file "gate" exists. Runtime detection does
 * not apply to it, so set `runtime`. */
const char *test_app_get_gated_program(const struct test_app *app);
/* Starts `drover run` with the extra `flags`, and waits until `worker_count` workers are serving. */
struct pid_list test_app_run(struct test_app *app, int worker_count, const char *flags);
/* Writes app.ini, with `lines` added to the app's section. */
void test_app_write_ini(const struct test_app *app, int worker_count, const char *lines);
/* Writes app.ini and runs it. */
struct pid_list test_app_run_ini(struct test_app *app, int worker_count, const char *lines);

/* Sends `count` requests, each on a new connection, and returns how many `pid` served. Fails unless all
 * get status 200. */
int count_responses_from(int port, int count, pid_t pid);
