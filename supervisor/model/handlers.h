/* Private to model/: the event handlers, and the state transitions that they share. */
#pragma once

#include "supervisor/model/model_event.h"

typedef struct action event_handler(struct app_model *model, const struct model_event *event, msec_t now);

/* commands.c */
event_handler model_on_set_generation, model_on_restore_slot, model_on_start, model_on_reload, model_on_scale,
    model_on_stop, model_on_kill, model_on_run_job;
/* slot_policy.c */
event_handler model_on_stop_slot, model_on_replace_slot, model_on_move_slot;
/* failure_policy.c */
event_handler model_on_spawn_failed, model_on_worker_unhealthy, model_on_worker_not_ready,
    model_on_worker_stopping, model_on_worker_exit_overdue, model_on_worker_exited;
/* canary_policy.c */
event_handler model_on_restore_evaluation, model_on_responses_sampled, model_on_canary_checked;
/* recycle_policy.c */
event_handler model_on_usage_sampled;
/* autoscale_policy.c */
event_handler model_on_load_sampled;
/* eligibility.c */
event_handler model_on_pass_finished;

constexpr struct action NO_ACTION = { .type = ACTION_NONE };
constexpr struct action RECONCILE_ACTION = { .type = ACTION_RECONCILE };

/* canary_policy.c */

/* Call it before MODEL_EVENT_RELOAD changes the slots. */
void evaluation_begin(struct app_model *model, const struct model_event *event, msec_t now);
void evaluation_record_ready(struct app_model *model, struct worker_model *worker, msec_t now);
void evaluation_record_removal(struct app_model *model, const struct worker_model *worker);
/* Call it when the rollout has finished. */
void evaluation_begin_window(struct app_model *model, msec_t now);
/* Returns whether the failure of `worker` shows that its release is in a crash loop. */
bool evaluation_record_crash(struct app_model *model, const struct worker_model *worker);
/* Restores the previous release if it is restorable, and otherwise only stops the rollout, if there is one.
 */
struct action evaluation_reject_release(struct app_model *model, struct evidence evidence);

/* transitions.c */

/* `reason` is recorded unless the worker is already stopping. */
void model_set_phase(struct app_model *model, struct worker_model *worker, enum worker_phase phase,
                     enum stop_reason reason, msec_t now);
/* Clears the slot's failure count and backoff, and enables respawning. */
void model_clear_slot_failures(struct app_model *model, int slot);
/* Returns every slot from `first_slot` on to its initial state. */
void model_reset_slots(struct app_model *model, int first_slot);
void model_set_worker_count(struct app_model *model, int worker_count);
void model_stop(struct app_model *model, msec_t now);
/* Ends the rollout because of `worker` (nullptr if its spawn failed) in `slot`. */
struct action model_roll_back(struct app_model *model, struct worker_model *worker, int slot);
/* A worker has become ready, or has completed. */
void model_record_readiness(struct app_model *model, msec_t now);
