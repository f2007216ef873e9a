/* Runs one scenario of a drill: applies load, injects a fault, and records the app's recovery. */
#pragma once

#include "supervisor/lab/load_client.h"
#include "supervisor/lab/report_format.h"
#include "supervisor/lab/target_app.h"

/* The user's limits. SETTING_AUTO selects the scenario's default limit. */
struct drill_limits {
    int max_lost;
    msec_t max_recovery;
};

struct drill {
    struct target_app *target;
    struct load_options load; /* if its address is unset, the target's is used */
    struct drill_limits limits;
    const char *block_path;   /* a route that blocks the app's event loop, or nullptr */
    msec_t baseline_duration; /* duration of the load before and after a fault */
};

constexpr size_t MAX_LOSS_INTERVALS = 8;

struct time_interval {
    int64_t from_us, to_us;
};

/* Times come from get_monotonic_usec; 0 means that the event did not occur. */
struct scenario_run {
    const struct drill *drill;
    struct target_app *target;
    const struct scenario *scenario;
    struct load_client *client;
    int worker_count; /* serving before the fault */

    int64_t fault_us, detected_us, recovered_us;
    int64_t recovery_from_us; /* time of the fault, or of the last of several */
    msec_t recovery_limit;    /* the default limit on recovery time */
    int64_t migration_count;  /* connections migrated during the load; -1 if unknown */
    bool replaces_frozen, leaves_degraded;

    /* Requests in flight during one of these intervals may belong to the target worker, and may be lost. */
    struct time_interval loss_intervals[MAX_LOSS_INTERVALS];
    size_t loss_interval_count;
    int held_connection_count;  /* one more loss is allowed per keep-alive connection */
    bool serves_faulty_release; /* so any request may fail until the recovery */
    bool closes_port;           /* later connection refusals are expected, and are not losses */

    char description[256];                /* of the injected fault */
    json_t *markers, *violations, *notes; /* markers are [time, text]; the others are strings */
};

enum live_app_policy { LIVE_BY_DEFAULT, LIVE_IF_NAMED, LIVE_NEVER };

struct scenario {
    const char *name, *title;
    enum live_app_policy live_policy;
    bool kills_workers; /* recovery requires starting a replacement worker */
    void (*inject)(struct scenario_run *run);
};

extern const struct scenario scenario_table[];
extern const size_t scenario_count;
/* Each kind of release that boots and then fails. These take longer, so they run only if they are named. */
extern const struct scenario release_scenario_table[];
extern const size_t release_scenario_count;
/* Returns nullptr if there is no scenario `name`. */
const struct scenario *scenario_find(const char *name);

/* Runs one scenario, and stores its part of the report in `result`; see verdict.h. */
[[nodiscard]] int scenario_run_execute(const struct drill *drill, const struct scenario *scenario,
                                       json_t **result, struct error *err);

/* The remaining functions are for scenarios. The first marker sets the fault time, from which recovery is
 * measured. */
void scenario_run_add_marker(struct scenario_run *run, const char *text);
PRINTF_LIKE(2) void scenario_run_set_description(struct scenario_run *run, const char *format, ...);
void scenario_run_allow_losses(struct scenario_run *run, int64_t from_us, int64_t to_us);
/* Returns the time allowed for a worker to start: the app's measured startup time, with a margin for a
 * loaded machine. */
msec_t scenario_run_get_startup_limit(const struct scenario_run *run);
/* Returns how long to wait for recovery. It exceeds both limits, so that a violation can be quantified. */
msec_t scenario_run_get_timeout(const struct scenario_run *run);
/* Sleeps for one poll interval and refreshes the app's status. Returns false once the timeout has expired. */
bool scenario_run_poll_status(struct scenario_run *run);
/* Polls until the app is fully serving without any of `target_workers`, and records when the primary
 * detected the fault. */
bool scenario_run_await_recovery(struct scenario_run *run, const struct process_set *target_workers);

void inject_kill_one(struct scenario_run *run);
void inject_kill_all(struct scenario_run *run);
void inject_crash_loop(struct scenario_run *run);
void inject_freeze(struct scenario_run *run);
void inject_block(struct scenario_run *run);
void inject_reload(struct scenario_run *run);
void inject_bad_release(struct scenario_run *run);
void inject_faulty_release(struct scenario_run *run);
void inject_scale(struct scenario_run *run);
void inject_upgrade(struct scenario_run *run);
void inject_kill_primary(struct scenario_run *run);
void inject_stop(struct scenario_run *run);
