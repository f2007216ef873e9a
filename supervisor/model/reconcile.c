#include "supervisor/model/reconcile.h"

/* A slot with this many stopping workers gets no new one, so that generations cannot accumulate. */
constexpr int MAX_STOPPING_PER_SLOT = 3;
constexpr int NEAR_WORKER_COUNT = 16;
/* How long the stop signal is delayed for a worker whose own exit code matters. */
constexpr msec_t EXIT_CODE_TIMEOUT_MS = 2000;

/* How long a stalled drain may delay a replacement. It covers a client's TCP retransmissions. */
constexpr msec_t STALLED_DRAIN_TIMEOUT_MS = 3000;

/* One search for an action. Each rule below returns true once it has set `action`. */
struct search {
    const struct app_model *model;
    msec_t now;
    struct action action;
};

struct slot_workers {
    int slot;
    const struct slot_model *state;
    struct worker_model *current, *replacement; /* those that are not stopping */
    int stopping_count;
    bool is_blocked;                  /* a stopping worker must exit before another is spawned */
    struct worker_model *next_worker; /* the first in a higher slot */
};

/* If `deadline` is still ahead, it also limits the deadline of ACTION_WAIT. */
static bool check_deadline(struct search *search, msec_t deadline)
{
    if (deadline > search->now)
        search->action.deadline = MIN(search->action.deadline, deadline);
    return deadline <= search->now;
}

static bool select_action(struct search *search, enum action_type type, struct worker_model *worker,
                          enum stop_reason reason)
{
    search->action = (struct action){ .type = type, .worker = worker, .stop_reason = reason };
    return true;
}

/* The worker is stopping without a stop request, and its exit code may disable respawning. */
static bool awaits_exit_code(const struct worker_model *worker)
{
    return worker->stop_reason == STOP_REASON_CRASH && worker->config->stop_exit_codes.count > 0;
}

/* The remaining processes of a crashed worker may still hold its files and ports. */
static bool blocks_slot(const struct app_model *model, const struct worker_model *worker)
{
    enum stop_reason reason = worker->stop_reason;
    return !model->allows_overlap || reason == STOP_REASON_RESTART || reason == STOP_REASON_STOP ||
           awaits_exit_code(worker) || (reason == STOP_REASON_CRASH && worker->phase == PHASE_KILLED);
}

/* `worker` is the first worker whose slot is not below `slot`. */
static inline struct slot_workers collect_slot_workers(const struct app_model *model, int slot,
                                                       struct worker_model *worker)
{
    struct slot_workers workers = { .slot = slot, .state = model->slots + slot };
    for (; worker && worker->slot == slot; worker = worker->next) {
        if (worker_model_is_stopping(worker)) {
            workers.stopping_count++;
            workers.is_blocked |= blocks_slot(model, worker);
        } else {
            *(workers.current ? &workers.replacement : &workers.current) = worker;
        }
    }
    workers.is_blocked |= workers.stopping_count >= MAX_STOPPING_PER_SLOT;
    workers.next_worker = worker;
    return workers;
}

#define FOR_EACH_SLOT(item, model)                                                     \
    for (struct slot_workers(item) = collect_slot_workers(model, 0, (model)->workers); \
         (item).slot < model_get_slot_count(model);                                    \
         (item) = collect_slot_workers(model, (item).slot + 1, (item).next_worker))

/* The slot's last worker ended and is respawned only after restart_delay, or never. */
static bool is_dormant(const struct slot_model *slot)
{
    return slot->is_respawn_disabled || slot->awaits_restart_delay;
}

static bool spawn_when_due(struct search *search, const struct slot_workers *workers,
                           struct generation_ref generation)
{
    /* An app that was a cluster may still have stopping workers in other slots. */
    if (generation.config->is_single_instance && search->model->workers)
        return false;
    if (workers->is_blocked || !check_deadline(search, workers->state->respawn_at))
        return false;
    search->action = (struct action){ .type = ACTION_SPAWN, .slot = workers->slot, .generation = generation };
    return true;
}

/* A hung worker would not handle the stop signal, so it is killed: at once, or at drain_timeout if a client
 * is waiting for it. */
static bool is_hung(const struct worker_model *worker)
{
    return worker->replace_reason == STOP_REASON_HANG && worker->is_unresponsive;
}

static bool stop_worker(struct search *search, struct worker_model *worker, enum stop_reason reason)
{
    bool should_kill = is_hung(worker) && !worker->has_waiting_clients;
    return select_action(search, should_kill ? ACTION_KILL : ACTION_DRAIN, worker, reason);
}

/* Spawns the replacement first. Without overlap, stops the current worker, and fill_empty_slots follows. */
static bool replace_worker(struct search *search, const struct slot_workers *workers,
                           struct generation_ref generation, enum stop_reason reason)
{
    return search->model->allows_overlap ? spawn_when_due(search, workers, generation)
                                         : stop_worker(search, workers->current, reason);
}

/* When the app stops, its wait for queued connections counts against drain_timeout. */
static msec_t get_drain_start(const struct app_model *model, const struct worker_model *worker)
{
    return model->is_running ? worker->phase_started_at : MIN(worker->phase_started_at, model->stopped_at);
}

static bool advance_startup(struct search *search, struct worker_model *worker)
{
    const struct app_config *config = worker->config;
    if (worker->is_disconnected)
        return false;
    if (worker->startup_status == STARTUP_READY)
        return select_action(search, ACTION_MARK_READY, worker, STOP_REASON_NONE);
    if (worker->startup_status == STARTUP_READY_AFTER_MIN_UPTIME)
        return check_deadline(search, worker->started_at + config->min_uptime +
                                          2 * search->model->startup_duration) &&
               select_action(search, ACTION_MARK_READY, worker, STOP_REASON_NONE);
    return check_deadline(search, worker->started_at + config->ready_timeout) &&
           select_action(search, ACTION_FAIL_STARTUP, worker, STOP_REASON_NOT_READY);
}

/* While the slot's next worker waits for this one, only progress extends the drain. A blocked event loop is
 * running a handler, and cannot report that. */
static bool has_stalled_too_long(struct search *search, const struct worker_model *worker)
{
    const struct app_model *model = search->model;
    return worker->is_drain_stalled && !worker->is_unresponsive && model->is_running &&
           worker->slot < model_get_slot_count(model) && blocks_slot(model, worker) &&
           check_deadline(search, worker->drain_stalled_at + STALLED_DRAIN_TIMEOUT_MS);
}

static bool advance_drain(struct search *search, struct worker_model *worker)
{
    msec_t deadline = get_drain_start(search->model, worker) + worker->config->drain_timeout;
    if (is_hung(worker))
        return (!worker->has_waiting_clients || worker->is_disconnected ||
                check_deadline(search, deadline)) &&
               select_action(search, ACTION_KILL, worker, worker->stop_reason);
    if (awaits_exit_code(worker) && !check_deadline(search, worker->phase_started_at + EXIT_CODE_TIMEOUT_MS))
        return false;
    return (worker->is_drained || worker->is_disconnected || has_stalled_too_long(search, worker) ||
            check_deadline(search, deadline)) &&
           select_action(search, ACTION_SIGNAL, worker, worker->stop_reason);
}

static bool advance_phase(struct search *search, struct worker_model *worker)
{
    const struct app_config *config = worker->config;
    if (config->schedule && config->timeout && !worker_model_is_stopping(worker) &&
        check_deadline(search, worker->started_at + config->timeout))
        return select_action(search, ACTION_DRAIN, worker, STOP_REASON_TIMEOUT);

    switch (worker->phase) {
    case PHASE_STARTING:
        return advance_startup(search, worker);
    case PHASE_DRAINING:
        return advance_drain(search, worker);
    case PHASE_SIGNALLED:
        return check_deadline(search, worker->phase_started_at + worker_model_get_kill_timeout(worker)) &&
               select_action(search, ACTION_KILL, worker, worker->stop_reason);
    case PHASE_KILLED:
        return !worker->is_kill_sent && select_action(search, ACTION_KILL, worker, worker->stop_reason);
    default:
        return false;
    }
}

static bool match_desired_state(struct search *search, struct worker_model *worker)
{
    const struct app_model *model = search->model;
    if (worker_model_is_stopping(worker))
        return false;
    if (!model->is_running)
        return (!model->has_queued_connections ||
                check_deadline(search, model->stopped_at + worker->config->drain_timeout)) &&
               stop_worker(search, worker, STOP_REASON_STOP);
    if (worker->slot >= (worker->is_spare ? model_get_slot_count(model) : model->worker_count))
        return stop_worker(search, worker, STOP_REASON_SCALE);
    if (worker->is_spare && worker->slot < model->worker_count)
        return select_action(search, ACTION_PROMOTE_SPARE, worker, STOP_REASON_NONE);
    /* A worker of a rejected generation is stopped if it is still starting. If it is ready and has replaced
     * its predecessor, it stays. */
    if (worker->phase == PHASE_STARTING && worker->generation != model->stable.number &&
        !worker->config->schedule && !model_is_rollout_candidate(model, worker))
        return stop_worker(search, worker, STOP_REASON_ROLLBACK);
    return false;
}

/* For a slot with two active workers: stops one of them once it is known which. */
static bool resolve_overlap(struct search *search, const struct slot_workers *workers)
{
    const struct app_model *model = search->model;
    struct worker_model *current = workers->current, *replacement = workers->replacement;
    if (replacement->phase == PHASE_READY && current->phase == PHASE_STARTING)
        return stop_worker(search, current, STOP_REASON_ROLLBACK);
    if (replacement->generation != model_get_target_generation(model).number)
        return stop_worker(search, replacement, STOP_REASON_ROLLBACK);
    if (replacement->phase != PHASE_READY || replacement->is_disconnected || model->rollout == ROLLOUT_CANARY)
        return false;
    return stop_worker(search, current,
                       current->replace_reason ? current->replace_reason : STOP_REASON_RELOAD);
}

static bool resolve_overlaps(struct search *search)
{
    FOR_EACH_SLOT (workers, search->model)
        if (workers.replacement && resolve_overlap(search, &workers))
            return true;
    return false;
}

static bool fill_empty_slots(struct search *search)
{
    const struct app_model *model = search->model;
    FOR_EACH_SLOT (workers, model)
        if (!workers.current && !workers.state->is_respawn_disabled &&
            spawn_when_due(search, &workers,
                           model->rollout == ROLLOUT_BATCHES ? model->candidate : model->stable))
            return true;
    return false;
}

/* The canary runs in the highest serving slot. */
static bool advance_canary(struct search *search)
{
    const struct app_model *model = search->model;
    FOR_EACH (worker, model->workers)
        if (model_is_canary(model, worker))
            return worker->phase == PHASE_READY &&
                   check_deadline(search, worker->phase_started_at + worker->config->probation) &&
                   !worker->has_failing_check && !model->evaluation.is_inconclusive &&
                   !worker->is_disconnected &&
                   select_action(search, ACTION_PASS_CANARY, worker, STOP_REASON_NONE);
    FOR_EACH_SLOT (workers, model) {
        if (workers.slot != MAX(model->worker_count - 1, 0) || is_dormant(workers.state))
            continue;
        if (workers.current && !check_deadline(search, model->evaluation.baseline_ends_at))
            return false;
        return model->allows_overlap || !workers.current
                   ? spawn_when_due(search, &workers, model->candidate)
                   : stop_worker(search, workers.current, STOP_REASON_RELOAD);
    }
    return select_action(search, ACTION_PASS_CANARY, nullptr, STOP_REASON_NONE);
}

/* Stops every old worker, and starts the canary in slot 0 when the last has exited. */
static bool advance_single_instance(struct search *search)
{
    const struct app_model *model = search->model;
    FOR_EACH (worker, model->workers)
        if (!worker_model_is_stopping(worker) && !model_is_rollout_candidate(model, worker))
            return check_deadline(search, model->evaluation.baseline_ends_at) &&
                   stop_worker(search, worker, STOP_REASON_RELOAD);
    if (model->rollout == ROLLOUT_BATCHES)
        return select_action(search, ACTION_FINISH_ROLLOUT, nullptr, STOP_REASON_NONE);
    if (model->workers)
        return model_is_canary(model, model->workers) && advance_canary(search);
    struct slot_workers workers = collect_slot_workers(model, 0, nullptr);
    return is_dormant(workers.state) || model->worker_count == 0
               ? select_action(search, ACTION_PASS_CANARY, nullptr, STOP_REASON_NONE)
               : spawn_when_due(search, &workers, model->candidate);
}

int rollout_get_batch_size(const struct app_config *config, int worker_count)
{
    return config->batch > 0 ? config->batch : MAX(worker_count / 4, 1);
}

/* Replaces slots from the highest down. Slot 0, which often runs singleton tasks, goes last and alone. */
static bool advance_batches(struct search *search)
{
    const struct app_model *model = search->model;
    struct slot_workers next = {};
    int in_progress_count = 0, stopping_count = 0;
    int due_count = 0; /* the consecutive slots directly below next.slot that can also spawn now */
    FOR_EACH_SLOT (workers, model) {
        stopping_count += workers.stopping_count;
        if (workers.replacement) {
            in_progress_count++;
        } else if (workers.current && !model_is_rollout_candidate(model, workers.current)) {
            bool is_previous_due = next.slot > 0 && next.slot == workers.slot - 1 && !next.is_blocked &&
                                   next.state->respawn_at <= search->now;
            due_count = is_previous_due ? due_count + 1 : 0;
            next = workers;
        } else if (!workers.current || workers.current->phase == PHASE_STARTING) {
            /* A script that repeats after restart_delay may exit before it is ever ready, so no run is
             * awaited. */
            in_progress_count += !is_dormant(workers.state);
        }
    }
    if (!next.current)
        return in_progress_count == 0 &&
               select_action(search, ACTION_FINISH_ROLLOUT, nullptr, STOP_REASON_NONE);

    int limit = next.slot == 0 ? 1 : rollout_get_batch_size(model->candidate.config, model->worker_count);
    /* Without memory headroom, waits for the stopping workers to exit, then replaces one slot at a time. */
    if (model->allows_overlap)
        limit = MIN(limit, MAX(model->memory_headroom, stopping_count == 0));
    if (in_progress_count >= limit || !replace_worker(search, &next, model->candidate, STOP_REASON_RELOAD))
        return false;
    if (search->action.type == ACTION_SPAWN)
        search->action.further_spawn_count = MIN(due_count, limit - in_progress_count - 1);
    return true;
}

/* Hung and unhealthy workers are replaced concurrently; those that exceed a limit, one at a time. */
static bool recycle_workers(struct search *search)
{
    const struct app_model *model = search->model;
    bool is_any_slot_changing = false;
    FOR_EACH_SLOT (workers, model) {
        bool is_refilling = !workers.current || workers.current->phase == PHASE_STARTING;
        is_any_slot_changing |= workers.replacement || (is_refilling && !workers.state->is_respawn_disabled &&
                                                        workers.state->failure_count < 2);
    }
    FOR_EACH_SLOT (workers, model) {
        enum stop_reason reason =
            workers.current && !workers.replacement ? workers.current->replace_reason : STOP_REASON_NONE;
        bool is_urgent = reason == STOP_REASON_HANG || reason == STOP_REASON_HEALTH;
        if (reason && (is_urgent || !is_any_slot_changing) && !workers.state->is_respawn_disabled &&
            replace_worker(search, &workers, model->stable, reason))
            return true;
    }
    return false;
}

static bool advance_worker(struct search *search, struct worker_model *worker)
{
    return match_desired_state(search, worker) || advance_phase(search, worker);
}

static bool is_deploying_single_instance(const struct app_model *model)
{
    return model->rollout != ROLLOUT_NONE && model->candidate.config->is_single_instance;
}

static bool find_action(struct search *search)
{
    const struct app_model *model = search->model;
    FOR_EACH (worker, model->workers)
        if (advance_worker(search, worker))
            return true;
    if (!model->is_running)
        return false;
    if (model->start.stage != START_RELEASED) {
        check_deadline(search, model->start.pre_deploy_due_at);
        return false;
    }
    if (is_deploying_single_instance(model))
        return advance_single_instance(search);
    if (resolve_overlaps(search) || (model->rollout == ROLLOUT_CANARY && advance_canary(search)) ||
        fill_empty_slots(search))
        return true;
    if (model->rollout == ROLLOUT_BATCHES)
        return advance_batches(search);
    return model->rollout == ROLLOUT_NONE && !model_may_respawn_rejected_code(model) &&
           recycle_workers(search);
}

struct action reconcile(const struct app_model *model, msec_t now)
{
    struct search search = { .model = model,
                             .now = now,
                             .action = { .type = ACTION_WAIT, .deadline = NEVER } };
    find_action(&search);
    return search.action;
}

/* Applies the first rules of find_action to `worker` and the next few. */
static bool find_action_near(struct search *search, struct worker_model *worker)
{
    const struct app_model *model = search->model;
    bool resolves_overlaps =
        model->is_running && model->start.stage == START_RELEASED && !is_deploying_single_instance(model);
    struct worker_model *first_in_slot = nullptr; /* unknown in the slot where the search begins */
    for (int i = 0; worker && i < NEAR_WORKER_COUNT; i++, worker = worker->next) {
        if (advance_worker(search, worker))
            return true;
        if (worker->next && worker->next->slot == worker->slot)
            continue;
        if (resolves_overlaps && first_in_slot && worker->slot < model_get_slot_count(model)) {
            struct slot_workers workers = collect_slot_workers(model, worker->slot, first_in_slot);
            if (workers.replacement && resolve_overlap(search, &workers))
                return true;
        }
        first_in_slot = worker->next;
    }
    return false;
}

struct action reconcile_near(const struct app_model *model, const struct action *previous, msec_t now)
{
    /* A failed spawn ends the rollout. */
    if (previous->further_spawn_count > 0 && model->rollout == ROLLOUT_BATCHES)
        return (struct action){ .type = ACTION_SPAWN,
                                .slot = previous->slot - 1,
                                .further_spawn_count = previous->further_spawn_count - 1,
                                .generation = previous->generation };
    struct search search = { .model = model, .now = now };
    return find_action_near(&search, previous->worker) ? search.action : reconcile(model, now);
}
