/* The record of one worker: its model, process group, runtime state and listeners. */
#pragma once

#include <ev.h>

#include "common/buffer.h"
#include "supervisor/base/channel.h"
#include "supervisor/base/child_process.h"
#include "supervisor/core/app.h"

/* The watchdog's state for one worker. Times are from clock_get_ms. */
struct liveness {
    msec_t ping_sent_at; /* of the outstanding ping, or 0 */
    msec_t pong_received_at;
    msec_t unresponsive_since; /* or 0 */
    msec_t stall_logged_at;
    uint64_t last_activity_count;
    bool is_stall_counted, is_stall_logged;
    /* See lifecycle/stall_scan.h. */
    bool is_scan_requested, had_open_connections;
    msec_t scanned_at, accepted_at;
    uint64_t scan_checksum, scan_connection_count;
};

struct utilization_sample {
    msec_t sampled_at; /* 0 before the first sample */
    uint64_t busy_us;  /* cumulative, at sampled_at */
    /* 0 to 1, over about the last second: event loop time, or CPU time for an autoscaled plain worker. */
    double ratio;
};

/* Connections that were sent to the worker, and that it has not yet acknowledged. */
struct handoff_state {
    struct buffer unacknowledged; /* of struct handoff, oldest first */
    msec_t sent_at, refusing_until;
    uint64_t migrated_count;      /* migrated to it since its connection count was last updated */
    bool is_cancelling_migration; /* it has not yet confirmed the end of a migration */
    bool is_migrating;
    bool is_shedding;             /* it gives up active connections for a canary */
    struct channel block_channel; /* see block_channel.h */
    msec_t blocked_at;            /* when the block watcher last sent a request, or 0 */
    msec_t fd_limit_warned_at;
    unsigned unused_quota; /* of migration_get_quota; those connections may be in transit */
};

/* The last CPU sample of a worker that is starting, or has just become ready. */
struct startup_sample {
    msec_t sampled_at; /* or 0 */
    uint64_t cpu_us;
    bool is_sleeping, is_idle;
    msec_t sleeping_since; /* sampled once it is ready; 0 while it is busy */
};

struct worker {
    struct worker_model model;
    struct app *app;
    const struct app_definition *definition;
    int64_t id; /* never reused by one primary */
    int64_t started_epoch_ms;

    pid_t leader_pid; /* the primary's child, and the id of the session and process group */
    pid_t pid;        /* the server process: the leader, until the runtime reports another */
    bool is_server_known;
    ev_child leader_watcher;
    ev_io server_watcher; /* on a pidfd, when the server is not the leader */
    ev_timer exit_timer;
    bool is_drain_requested, should_migrate, is_group_signalled, is_reaped;
    bool is_group_signal_pending; /* the group gets the stop signal once the main process has exited */
    bool is_orphan_reported;
    struct child_process stop_command;
    int exit_status;

    bool has_reported_ready, is_healthy;
    struct startup_sample startup_sample;
    struct liveness liveness;
    struct utilization_sample utilization;
    /* Owned by the runtime; never nullptr. The worker writes it, so no value is trusted. */
    const struct worker_stats *stats;
    struct worker_listener *listeners;
    char *listen_error; /* the error of its last failed listen, or nullptr */
    int last_listener_key;
    struct handoff_state handoffs;
    struct diagnostic_request *diagnostic_requests;
    struct action_call *action_calls;
    msec_t transfer_deadline; /* see diagnostic_is_in_transfer */

    /* Mark it after a change to `runtime_state` that the snapshot stores. For other changes, see
     * worker_enqueue_record. */
    struct checkpoint_record record;
    uint64_t counters_fingerprint; /* see workers_checkpoint_counters */

    const struct runtime_ops *runtime;
    /* Each is owned by the module of the same name. */
    void *runtime_state;
    struct worker_log *log;
    struct health *health;
    struct worker_metrics *metrics;
    struct worker_recording *recording;
    uint64_t tree_cpu_us; /* the highest value scraped; added to the slot history at exit */
    struct usage_sample {
        int64_t sampled_at_us;
        uint64_t cpu_us;
        double percent;
    } usage;
};

static inline struct worker *worker_from_model(const struct worker_model *model)
{
    return CONTAINER_OF(model, struct worker, model);
}

/* Has the next commit of the app compare the records of the worker and its slot with their state. Call it for
 * a change to a stored member of the worker, its worker listeners or its slot history. An event about the
 * worker does so too. */
static inline void worker_enqueue_record(struct worker *worker)
{
    checkpoint_enqueue(&worker->app->queued_workers, &worker->record);
}

/* The same, and requests a reconciliation pass. */
static inline void worker_mark_dirty(struct worker *worker)
{
    worker_enqueue_record(worker);
    app_mark_dirty(worker->app);
}

/* For an event that has no arguments and can require no action other than a reconciliation pass. */
void worker_apply_event(struct worker *worker, enum model_event_type type);

/* Returns "starting", "serving", "stalled", "spare" or "draining". */
const char *worker_get_state_name(const struct worker *worker);
/* Whether the worker has been unresponsive for at least STALL_THRESHOLD_MS. */
bool worker_is_stalled(const struct worker *worker);
/* How long the worker has been unresponsive without accepting a connection, or 0. */
msec_t worker_get_stall_duration(const struct worker *worker);
/* Whether a serving worker has clients and accepts no more, possibly because keep-alive connections occupy
 * all its threads or processes. */
bool worker_may_be_at_connection_limit(const struct worker *worker);

/* Puts the workers' current counters in the checkpoint. Call it when a client sees them, so that they do not
 * fall after a crash. */
void workers_checkpoint_counters(void);
/* For a recovery that has lost a step of the worker's startup: kills it if it is still starting. */
void worker_abort_startup(struct worker *worker);

/* Signals the server process if it is known, otherwise the process group. Returns 0 or a negative errno. */
int worker_send_signal(struct worker *worker, int signal);
/* Returns 0 or a negative errno. */
int worker_signal_group(const struct worker *worker, int signal);

/* Reports from runtimes, dispatch and health checks. None frees the worker or calls back into its runtime. */

void worker_report_server_pid(struct worker *worker, pid_t pid);
/* The worker listens on a fixed address. */
void worker_report_listening(struct worker *worker);
void worker_report_ready(struct worker *worker);
void worker_report_pong(struct worker *worker);
void worker_report_drained(struct worker *worker);
/* The drain only waits for clients: no handler is working, and no connection is transferring data. That
 * holds until worker_report_drain_progressed. A runtime that cannot tell reports neither. */
void worker_report_drain_stalled(struct worker *worker);
void worker_report_drain_progressed(struct worker *worker);
/* The worker began to stop without a stop request: an external signal, or cluster.worker.disconnect(). */
void worker_report_stopping(struct worker *worker);
/* The IPC channel closed or had a protocol error. The worker gets no more connections, and is killed unless
 * it exits soon. `description` is logged; it is nullptr for a plain end of file. */
void worker_report_disconnected(struct worker *worker, const char *description);
void worker_report_healthy(struct worker *worker);
/* Requests a replacement. `reason` is STOP_REASON_HEALTH or STOP_REASON_HANG. A rollout candidate fails its
 * rollout instead. */
void worker_report_unhealthy(struct worker *worker, enum stop_reason reason, const char *description);
