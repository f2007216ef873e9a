/* The desired and actual state of one app, and read-only queries on it.
 *
 * model/ is pure: it does no I/O, reads no clock and has no global state. Its state changes only through
 * model_apply_event (model_event.h), and reconcile (reconcile.h) derives the next action from it.
 * scripts/check-model enforces both rules. The one exception is the upgrade snapshot, which restores the
 * members of apps and workers by offset. */
#pragma once

#include "supervisor/config/config.h"
#include "supervisor/config/timing.h"
#include "supervisor/model/response_counts.h"

/* Marks state that only model/ may write. scripts/check-model compiles all other code with this as `const`.
 */
#ifndef MODEL_OWNED
#define MODEL_OWNED
#endif

/* The snapshot stores these values: add new ones at the end. */
enum worker_phase {
    PHASE_STARTING,
    PHASE_READY,
    PHASE_DRAINING,  /* gets no new connections, and finishes its requests */
    PHASE_SIGNALLED, /* has received its stop signal */
    PHASE_KILLED,
};

/* The reason for stopping or replacing a worker. The snapshot stores these values. */
enum stop_reason {
    STOP_REASON_NONE,
    STOP_REASON_CRASH, /* any exit without a stop request */
    STOP_REASON_NOT_READY,
    STOP_REASON_HANG,
    STOP_REASON_HEALTH,
    STOP_REASON_MEMORY,
    STOP_REASON_REQUESTS,
    STOP_REASON_UPTIME,
    STOP_REASON_RELOAD,
    STOP_REASON_RESTART,
    /* The reasons below do not count as restarts: no worker replaces the stopped one. */
    STOP_REASON_ROLLBACK,
    STOP_REASON_SCALE,
    STOP_REASON_TIMEOUT,
    STOP_REASON_STOP,
    STOP_REASON_COUNT,
};
constexpr int RESTART_REASON_COUNT = STOP_REASON_ROLLBACK;

enum startup_status {
    STARTUP_PENDING, /* a listen, a ready message or a passed health check is outstanding */
    /* Not a server so far: ready once min_uptime and twice the app's startup_duration have passed. */
    STARTUP_READY_AFTER_MIN_UPTIME,
    STARTUP_READY,
    STARTUP_BUSY, /* not a server so far, but still using CPU, so it may be loading its code */
};

enum rollout_stage { ROLLOUT_NONE, ROLLOUT_CANARY, ROLLOUT_BATCHES };

enum app_state {
    APP_STARTING,
    APP_ONLINE,
    APP_RELOADING,
    APP_DEGRADED,
    APP_STOPPING,
    APP_STOPPED,
    APP_ERRORED,
};

/* What a started app waits for before its first spawn. */
enum start_stage { START_RELEASED, START_AWAITS_DEPENDENCIES, START_AWAITS_PRE_DEPLOY };

/* The state of an app for those that depend on it, from best to worst. */
enum dependency_status {
    DEPENDENCY_SATISFIED, /* it is ready, or has completed */
    DEPENDENCY_PENDING,
    DEPENDENCY_STOPPED,
    DEPENDENCY_FAILING, /* it is still retried */
    DEPENDENCY_ERRORED,
};

/* The progress of an app's last start. */
struct start_model {
    enum start_stage stage;
    bool skips_pre_deploy, is_post_deploy_pending;
    bool has_failed; /* a failure has failed the waiting operations, and no worker has been ready since */
    int pre_deploy_failure_count;
    msec_t pre_deploy_due_at;
    msec_t first_spawn_at;
    msec_t ready_at;                  /* when it first became ready, completed or listened, or 0 */
    msec_t failed_attempt_started_at; /* of the last worker that failed, or 0 */
    msec_t peers_ready_at;            /* NEVER while another app of its file is starting */
};

struct generation_ref {
    int number;
    const struct app_config *config;
};

enum defect { DEFECT_ERRORS, DEFECT_LOSSES, DEFECT_LATENCY, DEFECT_CRASHES };

/* Why a release is rejected. */
struct evidence {
    enum defect defect;
    struct proportion sample, baseline; /* the failed requests of this and of the previous release */
    msec_t latency_threshold;
};

/* See canary_policy.h. */
struct release_evaluation {
    int generation; /* 0 once the evaluation has ended */
    struct generation_ref previous;
    int previous_worker_count;
    bool is_same_definition, was_previous_crashing;
    bool skips_window;       /* the evaluation ends with the rollout */
    msec_t baseline_ends_at; /* until then, the old workers are observed and no canary starts */
    msec_t ends_at;          /* set when the rollout finishes */
    int crash_count;
    struct response_counts exited_old_responses, exited_new_responses, old_responses_before_canary;

    /* The probation */
    int canary_share;     /* of the new connections, per mille */
    bool is_inconclusive; /* the canary cannot pass yet */
    uint64_t last_request_count;
    msec_t last_request_at;

    /* The latency test */
    struct response_counts responses_before_interval;
    msec_t interval_started_at, slow_since;
    bool is_latency_accepted;
};

struct worker_model {
    MODEL_OWNED struct {
        struct worker_model *next; /* sorted by slot, and within a slot oldest first */
        struct worker_model *previous;
        const struct app_config *config;
        int slot, generation;
        msec_t started_at, phase_started_at;
        enum worker_phase phase;
        enum stop_reason stop_reason;    /* set when it begins to stop */
        enum stop_reason replace_reason; /* set when a replacement is due */
        enum startup_status startup_status;
        bool is_spare;
        bool is_drained;
        bool is_drain_stalled; /* since drain_stalled_at, it has only waited for silent clients */
        msec_t drain_stalled_at;
        bool is_kill_sent;
        bool is_finishing_job;    /* it had no connections to drain, and handles its stop signal */
        bool is_unresponsive;     /* a ping is overdue, or its accept queue is not being emptied */
        bool has_waiting_clients; /* while unresponsive: it may still complete a request */
        bool is_disconnected;     /* its server process or IPC channel is gone, though a process may remain */
        bool has_failing_check;   /* a canary with a failing ping or health probe cannot pass */
        bool has_failed_rollout;  /* its failure caused a rollback */
        bool is_eligible;         /* gets new connections; see eligibility.h */
        int served_slot;          /* if eligible: its own slot, or the one that it serves as a spare */
        /* Cumulative. Sampled only while a release is evaluated. */
        struct response_counts responses, responses_before_ready;
    };
};

/* Visits the older workers in the slot of `worker`, newest first. */
#define FOR_EACH_OLDER_WORKER(item, worker)                                                           \
    for (struct worker_model * (item) = (worker)->previous; (item) && (item)->slot == (worker)->slot; \
         (item) = (item)->previous)

struct slot_model {
    MODEL_OWNED struct {
        int failure_count; /* consecutive, without a stable run between them */
        msec_t respawn_at;
        bool is_respawn_disabled;
        bool awaits_restart_delay; /* its last exit was EXIT_CLASS_REPEAT */
        bool has_listened;         /* so its next worker must also listen */
        bool has_served;           /* has had a ready worker since the app started */
    };
};

struct app_model {
    MODEL_OWNED struct {
        /* Desired state */
        bool is_running;
        bool is_stop_pending; /* it keeps running until its dependents have stopped */
        bool retries_start;   /* keeps respawning even if no worker has ever been ready */
        int worker_count;
        struct generation_ref stable;    /* run by respawns */
        struct generation_ref candidate; /* deployed by the rollout; valid only during one */
        enum rollout_stage rollout;
        int count_after_rollout; /* -1: worker_count stays */

        /* Inputs from MODEL_EVENT_INPUTS_SAMPLED */
        bool allows_overlap;         /* two workers may run in one slot */
        bool has_queued_connections; /* a stop waits until they are accepted */
        int memory_headroom;         /* how many more workers fit in memory */

        /* Actual state */
        struct start_model start;
        struct worker_model *workers;
        struct slot_model *slots;
        int slot_capacity;
        bool was_ready;   /* a worker has been ready, or has completed, since the start */
        bool is_errored;  /* a slot, or the start, was abandoned after failures */
        bool is_degraded; /* a rollout failed, so only the running workers may have working code */
        /* The generation that was stable at the last check of its files, if they were unchanged; otherwise 0.
         * A rollout checks them when it begins and when it fails, so after a successful one this is the
         * previous generation. */
        int restorable_generation;
        msec_t stopped_at;
        struct release_evaluation evaluation;
        msec_t startup_duration;        /* the most recent time from spawn to a slot's first listen */
        int busy_seconds, idle_seconds; /* consecutive load samples beyond each autoscale threshold */
        uint64_t random_state;          /* for backoff jitter */
    };
};

/* Initializes a stopped app without slots. MODEL_EVENT_SET_GENERATION must follow before any query. */
void model_init(struct app_model *model, uint64_t random_seed);
/* The caller owns the workers. */
void model_deinit(struct app_model *model);
/* Allocates slots 0 to slot_count - 1, so that no event needs to allocate. Returns 0 or -ENOMEM. */
[[nodiscard]] int model_reserve_slots(struct app_model *model, int slot_count);

const char *stop_reason_get_name(enum stop_reason reason);

static inline bool worker_model_is_stopping(const struct worker_model *worker)
{
    return worker->phase >= PHASE_DRAINING;
}

/* The time from the stop signal to SIGKILL. A queue consumer's drain begins only with that signal. */
static inline msec_t worker_model_get_kill_timeout(const struct worker_model *worker)
{
    return worker->config->kill_timeout + (worker->is_finishing_job ? worker->config->drain_timeout : 0);
}

/* The serving slots, followed by those of the spares. */
static inline int model_get_slot_count(const struct app_model *model)
{
    return model->worker_count + model->stable.config->spares;
}

static inline bool model_is_candidate_generation(const struct app_model *model, int generation)
{
    return model->rollout != ROLLOUT_NONE && generation == model->candidate.number;
}

/* Whether the directory of `generation` is known to still hold its files. */
static inline bool model_is_restorable(const struct app_model *model, int generation)
{
    return model->restorable_generation == generation;
}

/* Whether a new worker of the stable generation might run the code that a rollout rejected. */
static inline bool model_may_respawn_rejected_code(const struct app_model *model)
{
    return model->is_degraded && !model_is_restorable(model, model->stable.number);
}

/* The candidate during a rollout, otherwise the stable generation. */
static inline struct generation_ref model_get_target_generation(const struct app_model *model)
{
    return model->rollout != ROLLOUT_NONE ? model->candidate : model->stable;
}

/* Whether a failure of `worker` fails the rollout: it runs the candidate generation and is not stopping. */
bool model_is_rollout_candidate(const struct app_model *model, const struct worker_model *worker);
/* Whether `worker` is a rollout candidate in the canary stage. */
bool model_is_canary(const struct app_model *model, const struct worker_model *worker);
/* Returns the older worker in the slot of `worker` that is not stopping, or nullptr. */
const struct worker_model *worker_model_find_predecessor(const struct worker_model *worker);

/* Whether an exit with `exit_status` means that `worker` has daemonized, provided that a descendant remains.
 */
bool model_is_daemonizing_exit(const struct app_model *model, const struct worker_model *worker,
                               int exit_status, msec_t now);

/* Whether no rollout is in progress, and each slot has exactly one ready worker, has respawning disabled, or
 * waits for restart_delay. */
bool model_is_converged(const struct app_model *model);
enum app_state model_get_state(const struct app_model *model);
/* Whether the app is running and has not abandoned all its slots. */
bool model_is_active(const struct app_model *model);
/* Whether MODEL_EVENT_RELOAD can deploy `config`. Otherwise it needs MODEL_EVENT_START. */
bool model_can_reload(const struct app_model *model, const struct app_config *config);
/* Both exclude starting workers, which are eligible only to answer health_command. */
int model_count_eligible_workers(const struct app_model *model);
bool model_has_eligible_worker(const struct app_model *model);
/* Whether `slot` has no active worker and waits for its respawn_at. */
bool model_is_slot_in_backoff(const struct app_model *model, int slot);
