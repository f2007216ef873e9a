/* Properties of the model under seeded random events. */
#include "supervisor/model/dependency_policy.h"
#include "supervisor/model/slot_policy.h"
#include "tests/unit/model_simulator.h"

constexpr int STOP_CODE = 42;
constexpr msec_t TICK_MS = 100;
constexpr msec_t ROLLOUT_TIMEOUT_MS = 600000;

/* The behavior of every worker of the candidate generation. */
enum behavior {
    BEHAVIOR_SERVES,
    BEHAVIOR_CANNOT_SPAWN,
    BEHAVIOR_NEVER_READY,
    BEHAVIOR_CRASHES,
    BEHAVIOR_EXITS_ZERO,
    BEHAVIOR_EXITS_WITH_STOP_CODE,
    BEHAVIOR_EXITS_ZERO_WHEN_READY,
    BEHAVIOR_STOPS_WHEN_READY,
    BEHAVIOR_HANGS_WHEN_READY,
    BEHAVIOR_COUNT,
};

static unsigned seed, random_state;

#define CHECK(condition)                                                       \
    do {                                                                       \
        if (!(condition))                                                      \
            FAIL("seed %u, at %lld ms: %s", seed, (long long)now, #condition); \
    } while (0)

static int get_random(int limit)
{
    return rand_r(&random_state) % limit;
}

static struct worker_model *select_random_worker(void)
{
    struct worker_model *selected = nullptr;
    int count = 0;
    FOR_EACH (worker, model.workers)
        if (get_random(++count) == 0)
            selected = worker;
    return selected;
}

static int count_ready_slots(void)
{
    int count = 0;
    for (int slot = 0; slot < model.worker_count; slot++)
        count += find_worker(slot, PHASE_READY) != nullptr;
    return count;
}

/* This and the next two return whether the event may leave a slot without a ready worker. */
static bool apply_random_failure(struct worker_model *worker)
{
    static const int exit_statuses[] = { 0, W_EXITCODE(1, 0), W_EXITCODE(STOP_CODE, 0), SIGKILL };
    bool was_ready = worker->phase == PHASE_READY, is_candidate = model_is_rollout_candidate(&model, worker);
    switch (get_random(12)) {
    case 0:
        APPLY_EVENT(WORKER_STOPPING, .worker = worker);
        return was_ready;
    case 1:
        APPLY_EVENT(WORKER_DISCONNECTED, .worker = worker);
        APPLY_EVENT(WORKER_EXIT_OVERDUE, .worker = worker);
        return was_ready;
    case 2:
    case 3:
        exceed_max_memory(worker);
        return false;
    case 4:
    case 5:
        APPLY_EVENT(WORKER_UNHEALTHY, .worker = worker,
                    .reason = get_random(2) ? STOP_REASON_HANG : STOP_REASON_HEALTH);
        return is_candidate;
    case 6:
        APPLY_EVENT(WORKER_UNRESPONSIVE, .worker = worker);
        APPLY_EVENT(CLIENTS_SAMPLED, .worker = worker, .has_waiting_clients = get_random(2));
        return false;
    case 7:
        APPLY_EVENT(WORKER_RESPONSIVE, .worker = worker);
        APPLY_EVENT(WORKER_HEALTHY, .worker = worker);
        return false;
    default:
        exit_worker(worker, exit_statuses[get_random(countof(exit_statuses))]);
        return was_ready;
    }
}

static bool apply_random_command(void)
{
    int choice = get_random(20), slot = get_random(MAX(model.worker_count, 1));
    struct slot_selection selection = {};
    selection.contains[slot] = true;
    if (choice < 8 && model_can_reload(&model, &config)) {
        begin_reload();
        return false;
    }
    if (choice < 13) {
        APPLY_EVENT(SCALE, .worker_count = get_random(7));
    } else if (choice < 14) {
        if (slot_policy_check_replace(&model) == SLOT_VERDICT_APPLY)
            APPLY_EVENT(REPLACE_SLOT, .slot = slot);
        return false;
    } else if (choice < 15) {
        if (slot_policy_check_stop(&model, &selection) == SLOT_VERDICT_APPLY)
            APPLY_EVENT(STOP_SLOT, .slot = slot);
    } else if (choice < 17) {
        APPLY_EVENT(STOP);
    } else {
        begin_start(model.worker_count);
    }
    return true;
}

static bool apply_random_event(bool is_server)
{
    struct worker_model *worker = select_random_worker();
    int choice = get_random(100);
    if (choice < 40 && worker && worker->phase == PHASE_STARTING) {
        if (is_server)
            APPLY_EVENT(WORKER_LISTENING, .worker = worker);
        make_ready(worker);
    } else if (choice < 40 && worker && worker_model_is_stopping(worker)) {
        if (choice == 39)
            APPLY_EVENT(WORKER_DRAIN_STALLED, .worker = worker);
        else
            APPLY_EVENT(WORKER_DRAINED, .worker = worker);
        if (choice < 30)
            exit_worker(worker, SIGTERM);
    } else if (choice < 68) {
        advance_clock(get_random(choice < 66 ? 1500 : 70000));
    } else if (choice < 82 && worker) {
        return apply_random_failure(worker);
    } else {
        return apply_random_command();
    }
    return false;
}

static void check_invariants(void)
{
    int active_counts[MAX_SLOTS] = {}, total_counts[MAX_SLOTS] = {};
    FOR_EACH (worker, model.workers) {
        bool is_stopping = worker_model_is_stopping(worker);
        active_counts[worker->slot] += !is_stopping;
        total_counts[worker->slot]++;
        CHECK(!worker->next || worker->slot <= worker->next->slot);
        CHECK(!worker->is_eligible || worker->phase == PHASE_READY);
        CHECK(is_stopping || (model.is_running && worker->slot < model_get_slot_count(&model)));
        CHECK(is_stopping == (worker->stop_reason != STOP_REASON_NONE));
        CHECK(worker->is_kill_sent == (worker->phase == PHASE_KILLED));
        CHECK(active_counts[worker->slot] <= 2);
        CHECK(total_counts[worker->slot] <= (model.allows_overlap ? 4 : 1));
    }
    CHECK(model.is_running || model.rollout == ROLLOUT_NONE);
    CHECK(deadline > now);
}

/* Starts an app whose settings depend on `seed`, and checks the invariants after each random event. */
static void run_random_events(int event_count)
{
    static int stop_codes[] = { STOP_CODE };
    reset_model();
    random_state = seed;
    config.spares = get_random(3);
    config.batch = get_random(4);
    config.autorestart = get_random(3) != 0;
    config.restart_delay = get_random(2) ? 0 : 100 * (1 + get_random(5));
    config.stop_exit_codes.items = stop_codes;
    config.stop_exit_codes.count = (size_t)get_random(2);
    inputs.inputs.allows_overlap = get_random(4) != 0;
    inputs.inputs.memory_headroom = get_random(4) ? MAX_SLOTS : 0;
    bool is_server = get_random(2);
    start_app(4);
    for (int step = 0; step < event_count; step++) {
        int ready_before = count_ready_slots();
        bool may_shrink = apply_random_event(is_server);
        run_pass();
        check_invariants();
        /* No slot loses its worker before the replacement is ready. */
        CHECK(!model.allows_overlap || may_shrink || count_ready_slots() >= ready_before);
    }
}

static void model_keeps_invariants_and_converges_after_random_events(void **)
{
    for (seed = 0; seed < 1000; seed++) {
        run_random_events(400);
        if (model_can_reload(&model, &config))
            begin_reload();
        run_until_idle();
        CHECK(count_workers(PHASE_READY) == (model_is_active(&model) ? model_get_slot_count(&model) : 0));
        FOR_EACH (worker, model.workers) {
            CHECK(worker->generation == last_generation);
            CHECK(worker->is_spare == (worker->slot >= model.worker_count));
        }
    }
}

static void single_instance_never_has_two_workers_after_random_events(void **)
{
    for (seed = 0; seed < 500; seed++) {
        reset_model();
        random_state = seed;
        config.is_single_instance = true;
        config.autorestart = get_random(3) != 0;
        inputs.inputs.allows_overlap = false;
        start_app(1);
        for (int step = 0; step < 400; step++) {
            apply_random_event(seed % 2);
            /* lifecycle/ converts the app to a cluster before it scales up. */
            if (model.worker_count != 1)
                APPLY_EVENT(SCALE, .worker_count = 1);
            run_pass();
            check_invariants();
            CHECK(!model.workers || !model.workers->next);
        }
        if (model_can_reload(&model, &config))
            begin_reload();
        run_until_idle();
        CHECK(count_workers(PHASE_READY) == model_is_active(&model));
        CHECK(!model.workers || model.workers->generation == last_generation);
    }
}

/* Plays the other apps and the hooks. */
static void apply_random_dependency_event(void)
{
    enum start_stage stage = model.start.stage;
    enum dependency_status status = get_random(2) ? DEPENDENCY_SATISFIED : get_random(DEPENDENCY_ERRORED + 1);
    int choice = get_random(20);
    if (choice < 8) {
        APPLY_EVENT(DEPENDENCIES_SAMPLED, .dependency_status = status);
        CHECK(status == DEPENDENCY_SATISFIED || model.start.stage == stage ||
              (model.is_errored && !model.is_running));
    } else if (choice < 15 && model_is_pre_deploy_due(&model, now)) {
        APPLY_EVENT(PRE_DEPLOY_FINISHED, .generation = model.stable, .exit_status = get_random(3) == 0);
    } else if (choice == 15) {
        APPLY_EVENT(STOP, .has_dependents = true);
        CHECK(!model_has_essential_failure(&model));
    } else if (choice == 16) {
        APPLY_EVENT(START, .generation = create_generation(), .worker_count = 2,
                    .retries_start = get_random(2));
    } else if (choice > 16 && model_is_post_deploy_due(&model)) {
        APPLY_EVENT(POST_DEPLOY_STARTED);
        CHECK(!model_is_post_deploy_due(&model));
    }
}

static void check_dependency_invariants(void)
{
    enum dependency_status status = model_get_dependency_status(&model, now);
    if (model.start.stage != START_RELEASED) {
        CHECK(model.is_running && model.rollout == ROLLOUT_NONE && !model_is_post_deploy_due(&model));
        CHECK(count_workers(PHASE_STARTING) + count_workers(PHASE_READY) == 0);
    }
    CHECK(!model.is_stop_pending || (model.is_running && status != DEPENDENCY_SATISFIED));
    CHECK(!model_has_essential_failure(&model) || (config.essential && status == DEPENDENCY_ERRORED));
}

static void dependent_app_keeps_invariants_and_starts_after_random_events(void **)
{
    int blocked_count = 0, essential_failure_count = 0;
    for (seed = 0; seed < 300; seed++) {
        reset_model();
        random_state = seed;
        config.depends_on = (struct string_list){ .items = (char *[]){ "database" }, .count = 1 };
        config.pre_deploy = config.post_deploy = get_random(2) ? "true" : nullptr;
        config.essential = get_random(2);
        config.max_restarts = get_random(3);
        begin_start(2);
        for (int step = 0; step < 300; step++) {
            if (get_random(3) == 0)
                apply_random_dependency_event();
            else
                apply_random_event(seed % 2);
            run_pass();
            check_invariants();
            check_dependency_invariants();
            blocked_count += model.start.stage != START_RELEASED;
            essential_failure_count += model_has_essential_failure(&model);
        }
        begin_start(2);
        APPLY_EVENT(DEPENDENCIES_SAMPLED, .dependency_status = DEPENDENCY_SATISFIED);
        APPLY_EVENT(PRE_DEPLOY_FINISHED, .generation = model.stable);
        run_pass();
        run_until_idle();
        CHECK(count_workers(PHASE_READY) == 2);
    }
    assert_true(blocked_count > 1000 && essential_failure_count > 100);
}

static void advance_worker(struct worker_model *worker, enum behavior behavior)
{
    bool is_ready = worker->phase == PHASE_READY;
    if (worker_model_is_stopping(worker))
        exit_worker(worker, SIGTERM);
    else if (behavior == BEHAVIOR_CRASHES)
        crash_worker(worker);
    else if (behavior == BEHAVIOR_EXITS_ZERO || (behavior == BEHAVIOR_EXITS_ZERO_WHEN_READY && is_ready))
        exit_worker(worker, 0);
    else if (behavior == BEHAVIOR_EXITS_WITH_STOP_CODE)
        exit_worker(worker, W_EXITCODE(STOP_CODE, 0));
    else if (behavior == BEHAVIOR_STOPS_WHEN_READY && is_ready)
        APPLY_EVENT(WORKER_STOPPING, .worker = worker);
    else if (behavior == BEHAVIOR_HANGS_WHEN_READY && is_ready)
        APPLY_EVENT(WORKER_UNHEALTHY, .worker = worker, .reason = STOP_REASON_HANG);
    else if (behavior != BEHAVIOR_NEVER_READY && !is_ready)
        make_ready(worker);
}

static void rollout_ends_from_any_state_for_any_candidate_behavior(void **)
{
    int finished_count = 0, rollback_count = 0;
    for (seed = 0; seed < 5000; seed++) {
        enum behavior behavior = seed % BEHAVIOR_COUNT;
        run_random_events((int)(seed % 50));
        if (!model_can_reload(&model, &config))
            continue;
        unspawnable_generation = behavior == BEHAVIOR_CANNOT_SPAWN ? last_generation + 1 : 0;
        begin_reload();
        for (msec_t started_at = now; model.rollout != ROLLOUT_NONE;) {
            if (now - started_at > ROLLOUT_TIMEOUT_MS)
                FAIL("seed %u, behavior %d: the rollout is still in stage %d", seed, behavior, model.rollout);
            struct worker_model *worker = select_random_worker();
            if (worker)
                advance_worker(worker, worker->generation == last_generation ? behavior : BEHAVIOR_SERVES);
            advance_clock(TICK_MS);
            check_invariants();
        }
        bool has_finished = model.stable.number == last_generation;
        CHECK(has_finished != model.is_degraded);
        CHECK(has_finished || behavior != BEHAVIOR_SERVES);
        finished_count += has_finished;
        rollback_count += !has_finished;
    }
    assert_true(finished_count > 500 && rollback_count > 500);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(model_keeps_invariants_and_converges_after_random_events),
        MODEL_TEST(single_instance_never_has_two_workers_after_random_events),
        MODEL_TEST(dependent_app_keeps_invariants_and_starts_after_random_events),
        MODEL_TEST(rollout_ends_from_any_state_for_any_candidate_behavior),
    };
    return RUN_TESTS(tests, argc, argv);
}
