/* Decides the response to a worker's exit or failure: a respawn, a backoff, a rollback, or the end of a
 * start.
 */
#include <signal.h>
#include <sys/wait.h>

#include "supervisor/model/handlers.h"

constexpr int MAX_BACKOFF_DOUBLINGS = 20;
/* How soon after it becomes ready a server that daemonizes is assumed to exit. */
constexpr msec_t DAEMONIZE_WINDOW_MS = 1000;

enum exit_condition {
    EXIT_HAS_STOP_CODE = 1 << 0, /* the exit code is in stop_exit_codes */
    EXIT_HAS_CODE_ZERO = 1 << 1,
    EXIT_BY_SIGKILL = 1 << 2,
    EXIT_WITHOUT_AUTORESTART = 1 << 3, /* autorestart = false, or a scheduled job */
    EXIT_WITH_RESTART_DELAY = 1 << 4,
    EXIT_AFTER_DAEMONIZING = 1 << 5,
};

/* The first row whose conditions all hold applies. */
static const struct exit_rule {
    unsigned conditions;
    enum exit_class exit_class;
} exit_rules[] = {
    { EXIT_HAS_STOP_CODE, EXIT_CLASS_COMPLETED },
    { EXIT_WITHOUT_AUTORESTART | EXIT_HAS_CODE_ZERO, EXIT_CLASS_COMPLETED },
    { EXIT_WITHOUT_AUTORESTART, EXIT_CLASS_FINAL },
    { EXIT_WITH_RESTART_DELAY | EXIT_HAS_CODE_ZERO, EXIT_CLASS_REPEAT },
    { EXIT_AFTER_DAEMONIZING, EXIT_CLASS_DAEMONIZED },
    { EXIT_BY_SIGKILL, EXIT_CLASS_KILLED },
    { 0, EXIT_CLASS_FAILED },
};

/* The end of a worker, or of an attempt to spawn one. */
struct worker_end {
    struct worker_model *worker; /* nullptr if the spawn failed */
    int slot;
    enum exit_class exit_class;
    bool was_ready;
    bool has_timed_out; /* a second attempt would take another ready_timeout */
};

static bool has_stop_code(const struct app_config *config, int exit_status)
{
    for (size_t i = 0; i < config->stop_exit_codes.count && WIFEXITED(exit_status); i++)
        if (config->stop_exit_codes.items[i] == WEXITSTATUS(exit_status))
            return true;
    return false;
}

static unsigned get_status_conditions(const struct app_config *config, int exit_status)
{
    return (has_stop_code(config, exit_status) ? EXIT_HAS_STOP_CODE : 0) |
           (exit_status == 0 ? EXIT_HAS_CODE_ZERO : 0) |
           (WIFSIGNALED(exit_status) && WTERMSIG(exit_status) == SIGKILL ? EXIT_BY_SIGKILL : 0);
}

/* `status_conditions` is 0 for a failure that has no exit status. */
static enum exit_class classify_exit(const struct app_config *config, unsigned status_conditions)
{
    unsigned conditions = status_conditions |
                          (!config->autorestart || config->schedule ? EXIT_WITHOUT_AUTORESTART : 0) |
                          (config->restart_delay > 0 ? EXIT_WITH_RESTART_DELAY : 0);
    const struct exit_rule *rule = exit_rules;
    while (rule->conditions & ~conditions)
        rule++;
    return rule->exit_class;
}

static bool is_success(enum exit_class exit_class)
{
    return exit_class == EXIT_CLASS_COMPLETED || exit_class == EXIT_CLASS_REPEAT;
}

/* The first respawn is immediate. Jitter of up to -25% desynchronizes slots and machines. */
static msec_t compute_backoff(struct app_model *model, int failure_count)
{
    if (failure_count < 2)
        return 0;
    msec_t delay = MIN(model->stable.config->backoff, MAX_BACKOFF_MS)
                   << MIN(failure_count - 2, MAX_BACKOFF_DOUBLINGS);
    delay = MIN(delay, MAX_BACKOFF_MS);
    model->random_state = model->random_state * 6364136223846793005U + 1442695040888963407U;
    return delay - (msec_t)(model->random_state >> 33) % (delay / 4 + 1);
}

static void schedule_respawn(struct app_model *model, const struct worker_end *end, msec_t now)
{
    const struct app_config *config = model->stable.config;
    struct slot_model *slot = &model->slots[end->slot];
    msec_t uptime = end->was_ready ? now - end->worker->started_at : 0;
    /* An external SIGKILL is weaker evidence of a bug than a crash, so min_uptime resets the count. */
    msec_t stable_uptime =
        MIN(config->stable_uptime, end->exit_class == EXIT_CLASS_KILLED ? config->min_uptime : NEVER);
    slot->failure_count = uptime >= stable_uptime ? 1 : MIN(slot->failure_count, INT32_MAX - 1) + 1;
    slot->awaits_restart_delay = end->exit_class == EXIT_CLASS_REPEAT;
    if (slot->awaits_restart_delay)
        slot->failure_count = 0;
    slot->is_respawn_disabled = end->exit_class == EXIT_CLASS_FINAL ||
                                end->exit_class == EXIT_CLASS_DAEMONIZED ||
                                end->exit_class == EXIT_CLASS_COMPLETED ||
                                (config->max_restarts > 0 && slot->failure_count > config->max_restarts);
    msec_t backoff = compute_backoff(model, slot->failure_count);
    slot->respawn_at = now + MAX(backoff, config->restart_delay);
}

static bool has_start_failed(const struct app_model *model, const struct worker_end *end)
{
    const struct slot_model *slot = &model->slots[end->slot];
    if (model->rollout != ROLLOUT_NONE)
        return false;
    if (end->exit_class == EXIT_CLASS_DAEMONIZED)
        return true;
    return end->was_ready ? slot->failure_count > 2
                          : slot->failure_count > 1 || slot->is_respawn_disabled || end->has_timed_out;
}

/* The worker may need an app of its file that was not ready when the worker began. */
static bool may_await_peer(const struct app_model *model, const struct worker_end *end)
{
    return !model->was_ready && end->worker && end->worker->started_at < model->start.peers_ready_at &&
           !end->has_timed_out && !model->slots[end->slot].is_respawn_disabled;
}

/* For an end that does not fail a rollout. */
static struct action handle_end(struct app_model *model, const struct worker_end *end, msec_t now)
{
    if (!model->is_running || end->slot >= model_get_slot_count(model))
        return RECONCILE_ACTION;
    schedule_respawn(model, end, now);
    /* The result of a job's run is reported with its history instead. */
    if (end->worker && model->stable.config->schedule)
        return RECONCILE_ACTION;

    struct action action = { .type = ACTION_REPORT_EXIT,
                             .worker = end->worker,
                             .slot = end->slot,
                             .exit_class = end->exit_class,
                             .was_ready = end->was_ready,
                             .respawn_delay = model->slots[end->slot].respawn_at - now };
    if (is_success(end->exit_class)) {
        model_record_readiness(model, now);
        return action;
    }
    model->is_errored |= model->slots[end->slot].is_respawn_disabled;
    /* An operator's SIGKILL is no evidence against a release. */
    if (end->worker && end->exit_class != EXIT_CLASS_KILLED && evaluation_record_crash(model, end->worker)) {
        struct action rejection =
            evaluation_reject_release(model, (struct evidence){ .defect = DEFECT_CRASHES });
        action.type = rejection.type;
        action.generation = rejection.generation;
        action.evidence = rejection.evidence;
        return action;
    }
    if (end->worker)
        model->start.failed_attempt_started_at = end->worker->started_at;
    if (!has_start_failed(model, end) || may_await_peer(model, end))
        return action;
    model->start.has_failed = true;
    action.type = model->was_ready || model->retries_start ? ACTION_FAIL_START : ACTION_ABORT_START;
    if (action.type == ACTION_ABORT_START) {
        model->is_errored = true;
        model_stop(model, now);
    }
    return action;
}

/* A script that runs to completion has been deployed. A candidate that exits, however cleanly, while its
 * predecessor still runs, or before it is ready in a slot that had a server, has replaced nothing. */
static bool fails_rollout(const struct app_model *model, const struct worker_end *end)
{
    return model_is_rollout_candidate(model, end->worker) &&
           (!is_success(end->exit_class) || worker_model_find_predecessor(end->worker) ||
            (model->slots[end->slot].has_listened && !end->was_ready));
}

/* Moves `worker` to `phase`, unless it is already stopping. */
static struct action end_worker(struct app_model *model, struct worker_model *worker, enum worker_phase phase,
                                enum stop_reason reason, unsigned status_conditions, msec_t now)
{
    if (worker_model_is_stopping(worker))
        return RECONCILE_ACTION;
    struct worker_end end = { .worker = worker,
                              .slot = worker->slot,
                              .exit_class = classify_exit(worker->config, status_conditions),
                              .was_ready = worker->phase == PHASE_READY,
                              .has_timed_out = reason == STOP_REASON_NOT_READY };
    bool is_rollback = fails_rollout(model, &end);
    model_set_phase(model, worker, phase,
                    is_rollback && reason != STOP_REASON_CRASH ? STOP_REASON_ROLLBACK : reason, now);
    return is_rollback ? model_roll_back(model, worker, worker->slot) : handle_end(model, &end, now);
}

/* A server may be ready before it forks. A consumer that has run before is excluded: it may exit after one
 * short job, just ahead of a child process. */
bool model_is_daemonizing_exit(const struct app_model *model, const struct worker_model *worker,
                               int exit_status, msec_t now)
{
    const struct slot_model *slot = &model->slots[worker->slot];
    return exit_status == 0 && !worker_model_is_stopping(worker) &&
           classify_exit(worker->config, get_status_conditions(worker->config, 0)) == EXIT_CLASS_FAILED &&
           (slot->has_listened || !slot->has_served) &&
           (worker->phase == PHASE_STARTING || now - worker->phase_started_at < DAEMONIZE_WINDOW_MS);
}

struct action model_on_worker_exited(struct app_model *model, const struct model_event *event, msec_t now)
{
    struct worker_model *worker = event->worker;
    unsigned conditions = get_status_conditions(worker->config, event->exit_status);
    if (event->has_descendants && model_is_daemonizing_exit(model, worker, event->exit_status, now))
        conditions |= EXIT_AFTER_DAEMONIZING;
    worker->is_disconnected = true;
    /* A worker that reported that it was stopping was classified before it had an exit code. */
    if (worker->stop_reason == STOP_REASON_CRASH && (conditions & EXIT_HAS_STOP_CODE) &&
        !worker->has_failed_rollout)
        model->slots[worker->slot].is_respawn_disabled = true;
    return end_worker(model, worker, PHASE_KILLED, STOP_REASON_CRASH, conditions, now);
}

struct action model_on_worker_exit_overdue(struct app_model *model, const struct model_event *event,
                                           msec_t now)
{
    return end_worker(model, event->worker, PHASE_KILLED, STOP_REASON_CRASH, 0, now);
}

struct action model_on_worker_stopping(struct app_model *model, const struct model_event *event, msec_t now)
{
    return end_worker(model, event->worker, PHASE_DRAINING, STOP_REASON_CRASH, 0, now);
}

struct action model_on_worker_not_ready(struct app_model *model, const struct model_event *event, msec_t now)
{
    return end_worker(model, event->worker, PHASE_DRAINING, STOP_REASON_NOT_READY, 0, now);
}

struct action model_on_worker_unhealthy(struct app_model *model, const struct model_event *event, msec_t now)
{
    struct worker_model *worker = event->worker;
    if (worker->phase == PHASE_STARTING || worker->replace_reason == event->reason ||
        worker->replace_reason == STOP_REASON_HANG)
        return NO_ACTION;
    worker->replace_reason = event->reason;
    if (worker_model_is_stopping(worker))
        return RECONCILE_ACTION;
    if (model_is_rollout_candidate(model, worker))
        return end_worker(model, worker, event->reason == STOP_REASON_HANG ? PHASE_KILLED : PHASE_DRAINING,
                          STOP_REASON_ROLLBACK, 0, now);
    return (
        struct action){ .type = ACTION_REPORT_REPLACEMENT, .worker = worker, .stop_reason = event->reason };
}

/* A failed spawn is retried even with autorestart = false, since the program has not run. */
struct action model_on_spawn_failed(struct app_model *model, const struct model_event *event, msec_t now)
{
    if (model_is_candidate_generation(model, event->generation.number))
        return model_roll_back(model, nullptr, event->slot);
    enum exit_class exit_class = event->generation.config->schedule ? EXIT_CLASS_FINAL : EXIT_CLASS_FAILED;
    return handle_end(model, &(struct worker_end){ .slot = event->slot, .exit_class = exit_class }, now);
}
