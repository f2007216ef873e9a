/* The app under test, either live or an isolated instance, and its status as reported by its primary. */
#pragma once

#include "supervisor/base/instance_paths.h"
#include "supervisor/base/json.h"
#include "supervisor/config/app_definition.h"
#include "supervisor/lab/process_set.h"

struct target_app {
    struct instance_paths paths;
    struct app_definition definition;
    struct address requested_address; /* the listener's configured address; if unset, the first listener */
    struct address address;           /* that listener's bound address */
    json_t *status, *app_status;      /* from the last refresh; `app_status` points into `status` */

    /* Set only for an isolated instance */
    json_t *resolved_config;
    pid_t primary_pid; /* 0 if it is not running */
    char log_path[PATH_MAX];
    msec_t startup_duration; /* from start to convergence */
};

/* Attaches to the running app `name` of the user's primary. Set `requested_address` first. */
[[nodiscard]] int target_app_attach(struct target_app *target, const char *name, struct error *err);
/* Also terminates a running isolated instance. */
void target_app_deinit(struct target_app *target);

#define AUTO_TARGET_APP __attribute__((cleanup(target_app_deinit)))

/* Sends `request`, and takes its reference. Returns -EREMOTEIO for an error response, and -ECONNRESET for
 * a closed connection. */
[[nodiscard]] int target_app_request(const struct target_app *target, json_t *request, msec_t timeout,
                                     json_t **result, struct error *err);
/* Returns this app's events after sequence number *seq, and advances *seq. Returns nullptr if the primary
 * does not respond. */
json_t *target_app_fetch_events(const struct target_app *target, json_int_t *seq);
/* Returns the app's drover_migrations_total over all slots, or -1 if the primary does not respond or exports
 * no such series, as for a plain program. */
int64_t target_app_fetch_migration_count(const struct target_app *target);
/* Updates `status`, `app_status` and `address`. After a failure, `app_status` is nullptr. */
int target_app_refresh_status(struct target_app *target, struct error *err);

/* Returns the number of source addresses that a load needs to reach every worker. */
int target_app_get_source_count(const struct target_app *target);

/* The following functions read the status of the last refresh. */
int target_app_get_desired_count(const struct target_app *target);
int target_app_count_workers_in_state(const struct target_app *target, const char *state);
/* Returns nullptr if the status has no worker with `pid`. */
const json_t *target_app_find_worker(const struct target_app *target, pid_t pid);
/* Returns the serving worker into which a fault should be injected, or nullptr. */
const json_t *target_app_select_worker(const struct target_app *target);
/* Returns whether the desired number of workers receive connections. */
bool target_app_is_fully_serving(const struct target_app *target);
/* Returns whether the app is fully serving, has all its spares, and has no starting or stopping worker. */
bool target_app_is_converged(const struct target_app *target);
bool worker_status_has_state(const json_t *worker, const char *state);

static inline int64_t get_monotonic_usec(void)
{
    return clock_get_usec(CLOCK_MONOTONIC);
}

void sleep_until(int64_t time_us);
/* Sleeps between two polls of a wait that began at `start_us`. The interval is short at first, when it
 * determines a measurement's precision, and grows so that polling adds little load. */
void sleep_poll_interval(int64_t start_us);
