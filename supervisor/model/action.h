/* The model's output: the next action for lifecycle/ to execute. */
#pragma once

#include "supervisor/model/app_model.h"

enum action_type {
    /* Returned by model_apply_event. The model has already changed. All but ACTION_NONE also require a
     * reconciliation pass. */
    ACTION_NONE,
    ACTION_RECONCILE,
    ACTION_ROLL_BACK, /* `worker` (nullptr if its spawn failed) has failed `generation` in `stage` */
    /* `generation` has passed its canary stage, and `evidence` now rejects it. If a rollout is in progress
     * afterwards, it restores the previous release. For DEFECT_CRASHES, as ACTION_REPORT_EXIT too. */
    ACTION_REJECT_RELEASE,
    ACTION_REPORT_EXIT,        /* the worker in `slot` has ended: exit_class, was_ready, respawn_delay */
    ACTION_FAIL_START,         /* likewise, and operations that wait for the app to run must fail */
    ACTION_ABORT_START,        /* likewise, and the app is now stopped */
    ACTION_REPORT_REPLACEMENT, /* `worker` is replaced, or as a job stopped, for `stop_reason` */
    ACTION_SCALE,              /* reserve `worker_count` slots, then apply MODEL_EVENT_SCALE */

    /* Returned by reconcile. The model changes when the executor applies the event named here. */
    ACTION_WAIT,         /* until `deadline` or the next event */
    ACTION_SPAWN,        /* `generation` in `slot`: MODEL_EVENT_WORKER_ADDED or MODEL_EVENT_SPAWN_FAILED */
    ACTION_FAIL_STARTUP, /* `worker` exceeded ready_timeout: MODEL_EVENT_WORKER_NOT_READY */
    /* The rest: MODEL_EVENT_ACTION_EXECUTED */
    ACTION_MARK_READY,
    ACTION_PROMOTE_SPARE, /* the slot of the spare `worker` is now a serving slot */
    ACTION_DRAIN,
    ACTION_SIGNAL,
    ACTION_KILL,
    ACTION_PASS_CANARY, /* `worker` has completed its probation; nullptr if no slot can have a canary */
    ACTION_FINISH_ROLLOUT,
};

enum exit_class {
    EXIT_CLASS_FAILED,     /* respawned, with backoff */
    EXIT_CLASS_KILLED,     /* likewise, but by an external SIGKILL, so the backoff resets sooner */
    EXIT_CLASS_FINAL,      /* failed, and is not respawned */
    EXIT_CLASS_COMPLETED,  /* succeeded, and is not respawned */
    EXIT_CLASS_REPEAT,     /* succeeded, and runs again after restart_delay */
    EXIT_CLASS_DAEMONIZED, /* moved to the background; not respawned, since it would do so again */
};

struct action {
    enum action_type type;
    struct worker_model *worker;
    int slot, worker_count;
    int further_spawn_count; /* ACTION_SPAWN: how many slots directly below `slot` are also due */
    struct generation_ref generation;
    enum stop_reason stop_reason;
    enum exit_class exit_class;
    enum rollout_stage stage;
    struct evidence evidence;
    bool was_ready; /* before it ended */
    msec_t respawn_delay, deadline;
};
