/* The model's input: commands, reports about workers, and samples. To add a decision, add an event type here
 * and its handler to the table in model_event.c. */
#pragma once

#include "supervisor/model/action.h"

/* Each comment names the members of struct model_event that the type uses. */
enum model_event_type {
    /* Commands. The slots for `worker_count` workers and their spares must already be reserved. */
    MODEL_EVENT_SET_GENERATION,     /* generation: the stable one of a new or deserialized app */
    MODEL_EVENT_RESTORE_SLOT,       /* slot, slot_state: from the upgrade snapshot */
    MODEL_EVENT_RESTORE_EVALUATION, /* evaluation: likewise */
    MODEL_EVENT_START,              /* generation, worker_count, retries_start, skips_pre_deploy */
    MODEL_EVENT_RELOAD,       /* generation, worker_count, inputs.allows_overlap; see model_can_reload */
    MODEL_EVENT_SCALE,        /* worker_count */
    MODEL_EVENT_STOP,         /* has_dependents: only sets is_stop_pending */
    MODEL_EVENT_KILL,         /* kills every worker without a drain */
    MODEL_EVENT_RUN_JOB,      /* returns ACTION_NONE if the app is stopped or its last run has not ended */
    MODEL_EVENT_STOP_SLOT,    /* slot; see slot_policy.h for this and the next two */
    MODEL_EVENT_REPLACE_SLOT, /* slot */
    MODEL_EVENT_MOVE_SLOT,    /* slot, source_slot: `slot` restarts, or stops if source_slot is stopped */

    /* Results of actions */
    MODEL_EVENT_ACTION_EXECUTED,     /* action */
    MODEL_EVENT_PRE_DEPLOY_FINISHED, /* generation.number, exit_status */
    MODEL_EVENT_POST_DEPLOY_STARTED,
    MODEL_EVENT_SPAWN_FAILED, /* slot, generation */

    /* Reports about `worker` */
    MODEL_EVENT_WORKER_ADDED, /* slot, generation: initializes `worker` */
    MODEL_EVENT_WORKER_REMOVED,
    MODEL_EVENT_WORKER_LISTENING,
    MODEL_EVENT_WORKER_DRAINED,
    MODEL_EVENT_WORKER_DRAIN_STALLED,
    MODEL_EVENT_WORKER_DRAIN_PROGRESSED,
    MODEL_EVENT_WORKER_FINISHING_JOB, /* it has no listener, and handles the stop signal that it now gets */
    MODEL_EVENT_WORKER_UNRESPONSIVE,
    MODEL_EVENT_WORKER_RESPONSIVE,
    MODEL_EVENT_WORKER_HEALTHY,
    MODEL_EVENT_WORKER_UNHEALTHY, /* reason: STOP_REASON_HEALTH or STOP_REASON_HANG */
    MODEL_EVENT_WORKER_NOT_READY,
    MODEL_EVENT_WORKER_STOPPING, /* it began to stop without a stop request */
    MODEL_EVENT_WORKER_DISCONNECTED,
    MODEL_EVENT_WORKER_EXIT_OVERDUE, /* it is disconnected, and has not exited in time */
    MODEL_EVENT_WORKER_EXITED,       /* exit_status, has_descendants */

    /* Samples */
    MODEL_EVENT_INPUTS_SAMPLED,    /* inputs */
    MODEL_EVENT_STARTUP_SAMPLED,   /* worker, startup_status */
    MODEL_EVENT_RESPONSES_SAMPLED, /* worker, responses */
    MODEL_EVENT_CANARY_CHECKED, /* has_failing_check, of the canary: follows a response sample of every worker
                                 */
    MODEL_EVENT_CLIENTS_SAMPLED, /* worker, has_waiting_clients */
    MODEL_EVENT_USAGE_SAMPLED,   /* worker, usage */
    MODEL_EVENT_LOAD_SAMPLED,    /* load: once per second */
    MODEL_EVENT_RELEASE_CHECKED, /* generation.number, is_restorable */

    /* Samples of other apps */
    MODEL_EVENT_DEPENDENCIES_SAMPLED, /* dependency_status */
    MODEL_EVENT_PEERS_SAMPLED,        /* peers_ready_at */

    /* Ends a reconciliation pass. Eligibility changes only here, so that dispatch sees each change. */
    MODEL_EVENT_PASS_FINISHED,

    MODEL_EVENT_TYPE_COUNT,
};

struct model_event {
    enum model_event_type type;
    struct worker_model *worker;
    const struct action *action;
    const struct slot_model *slot_state;
    const struct release_evaluation *evaluation;
    struct generation_ref generation;
    int slot, source_slot, worker_count;
    int exit_status; /* as from waitpid */
    enum stop_reason reason;
    enum startup_status startup_status;
    enum dependency_status dependency_status;
    msec_t peers_ready_at;
    bool skips_pre_deploy, has_dependents;
    bool retries_start, has_descendants, has_failing_check;
    bool is_restorable;
    bool has_waiting_clients;
    bool is_same_command;    /* MODEL_EVENT_START: as that of the stable generation */
    bool is_same_definition; /* MODEL_EVENT_RELOAD: likewise */
    bool is_rollback;        /* MODEL_EVENT_START and MODEL_EVENT_RELOAD: for `drover rollback` */
    bool needs_baseline;     /* MODEL_EVENT_RELOAD: the old workers' responses are counted only from now on */
    struct response_counts responses;
    struct {
        bool allows_overlap, has_queued_connections;
        int memory_headroom;
    } inputs;
    struct {
        uint64_t request_count;
        uint64_t rss_bytes; /* 0 if not sampled */
        int64_t worker_id;  /* seeds the jitter of the limits */
    } usage;
    struct {
        double total_utilization; /* summed over the ready workers in serving slots */
        bool has_capacity;        /* for one more worker; read only if autoscale_needs_capacity */
    } load;
};

/* Updates `model`, and returns the action that the caller must execute. */
struct action model_apply_event(struct app_model *model, const struct model_event *event, msec_t now);
