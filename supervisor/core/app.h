/* The record of one app (model, generations, listeners and slot histories), and the list of all apps. */
#pragma once

#include <ev.h>

#include "common/buffer.h"
#include "common/stats.h"
#include "supervisor/base/transaction.h"
#include "supervisor/config/app_definition.h"
#include "supervisor/model/model_event.h"

/* One definition of an app. It is freed once it is neither stable, the candidate, nor run by any worker. */
struct generation {
    struct generation *next;
    int number;
    struct app_definition definition;
    json_t *config_source;       /* moves to the app when the generation becomes stable */
    struct address http_address; /* the last listener on which a tracer saw it serve HTTP/1, or unset */
};

/* A slot's counters. They outlive its workers, so that they never decrease. */
struct slot_history {
    int id; /* PM2's pm_id: unique among all apps */
    struct worker_totals exited_totals;
    uint64_t exited_cpu_us, stall_count;
    uint64_t migration_count, blocked_migration_count; /* the first includes the second */
    uint64_t restart_counts[RESTART_REASON_COUNT];
    uint64_t restart_count_at_reset; /* `drover reset` zeroes the reported count, but not the metrics */
    uint64_t crash_count; /* failures of its workers outside a rollout, since the last `drover reset` */
    int last_exit_status; /* as from waitpid; -1 before the first exit */
    int64_t last_exit_epoch_ms;
};

struct supervision_state {
    ev_timer timer; /* marks the app dirty at its next deadline */
    bool is_dirty;
    bool is_deleting;
    bool should_prune_listeners; /* once converged, close the listeners that no worker requested again */
    int last_generation;
    int64_t dependency_search_serial; /* of the last graph search that visited the app */
    int64_t last_stop_serial;         /* a reload that was requested before the last stop is cancelled */
    msec_t changed_at;                /* of the last start, restart or reload */
    msec_t converged_at;              /* 0 while not converged */
    bool should_check_daemonizing;    /* before the operation of a start or restart completes */
};

struct watchdog_state {
    msec_t active_until, ping_sent_at, balanced_at;
};

/* Generation numbers are 0 if unset. */
struct release_monitor_state {
    bool is_requested, is_in_progress;
    int target_generation, good_generation, rejected_generation, checked_generation;
    int64_t target_epoch_us; /* precedes the first spawn of target_generation */
    msec_t checked_at;
    char change_description[256]; /* why the checked generation is not restorable, or "" */
};

struct app {
    struct app *next;
    char *name;
    json_t *config_source;
    int64_t created_epoch_ms;
    struct app_model model;
    struct slot_history *slot_histories; /* model.slot_capacity elements */
    struct generation *generations;
    struct listener *listeners;
    char tracing_error[128]; /* why a plain worker could last not be traced, or "" */

    /* Each is owned by the module of the same name. */
    struct supervision_state supervision;
    struct watchdog_state watchdog;
    struct release_monitor_state release_monitor;
    struct operation_waiter *waiters;
    struct triggers *triggers;
    struct app_metrics *app_metrics;

    /* Its parts in the checkpoint; see daemon/app_snapshot.c. */
    struct checkpoint_record record, definitions_record, metrics_record, *slot_records;
    int slot_record_count;
    /* The parts that may have changed since the last commit. A queued worker includes its slot. */
    struct checkpoint_queue queued_workers, queued_sockets;
    struct buffer queued_slots; /* of int */
    bool needs_full_scan;       /* any part may have changed */
    msec_t scanned_at;
};

/* The head of the list of apps, in order of creation. */
struct app *apps_get_first(void);
struct app *app_find(const char *name);

/* Adds a stopped app, with `definition` as its first generation. Returns nullptr on failure. */
[[nodiscard]] struct app *app_new(const json_t *definition, struct error *err);
/* The last step of app_free (lifecycle/app_lifetime.h). */
void app_free_record(struct app *app);
/* Allocates slots for `worker_count` workers and the spares of `definition`. */
[[nodiscard]] int app_reserve_slots(struct app *app, int worker_count,
                                    const struct app_definition *definition, struct error *err);

/* Applies `event` to the app's model at the current time, and marks the app dirty if necessary. */
struct action app_apply_event(struct app *app, const struct model_event *event);
struct action app_apply_event_at(struct app *app, const struct model_event *event, msec_t now);
/* Has the next commit of `app` compare the record of `slot` with its state. */
void app_enqueue_slot(struct app *app, int slot);
/* Requests a reconciliation pass for `app` before the event loop next blocks. */
void app_mark_dirty(struct app *app);
/* For lifecycle/supervision.c. The event loop does not block while a pass is requested. */
bool apps_is_pass_requested(void);
void apps_clear_pass_request(void);

/* Parses one element of a resolved config's "apps". Returns nullptr on failure. */
[[nodiscard]] struct generation *app_add_generation(struct app *app, const json_t *definition,
                                                    struct error *err);
struct generation *app_find_generation(const struct app *app, int number);
/* Returns a new string that identifies the generation `number` among those of all primaries. */
json_t *app_build_generation_key(const struct app *app, int number);
struct generation_ref generation_get_ref(const struct generation *generation);
/* For a new or deserialized app. */
void app_restore_stable_generation(struct app *app, const struct generation *generation);
/* Makes the stable generation's config source the one that reloads and `drover save` use. */
void app_commit_config_source(struct app *app);
/* Frees the unused generations. */
void app_prune_generations(struct app *app);

/* The definition of the stable generation. */
const struct app_definition *app_get_definition(const struct app *app);
enum app_state app_get_state(const struct app *app);
const char *app_state_get_name(enum app_state state);
/* How many workers get new connections; for an app that does not listen, how many are ready. */
int app_count_serving_workers(const struct app *app);
/* Whether `slot` is reported in the state `backoff`. */
bool app_is_slot_in_backoff(const struct app *app, int slot);
/* Restarts for all reasons since the last reset. */
uint64_t slot_history_count_restarts(const struct slot_history *history);
