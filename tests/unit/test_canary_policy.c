/* The evaluation of a release on a fake clock, including a seeded simulation of its error rates. */
#include "supervisor/model/canary_policy.h"
#include "tests/unit/model_simulator.h"

constexpr msec_t TICK_MS = 100;
constexpr msec_t ROLLBACK_WINDOW_MS = 60000;

struct behavior {
    double error_rate, drop_rate;
    msec_t latency, warm_up_duration; /* it is 20 times slower while it warms up */
};

struct outcome {
    bool is_rejected;
    msec_t canary_duration;
    int failure_count; /* of the new release */
};

static unsigned short random_state[3];
/* A plain program has no history, and its canary takes the only active connection of a pool. */
static bool is_plain_with_pool;

static void proportion_is_worse_only_when_rate_is_clearly_higher(void **)
{
    static const struct {
        const char *name;
        struct proportion sample, baseline;
        enum comparison expected;
    } cases[] = {
        { "too few failures", { 6, 6 }, { 0, 1000 }, COMPARISON_INCONCLUSIVE },
        { "seven of seven", { 7, 7 }, { 0, 20 }, COMPARISON_WORSE },
        { "no baseline", { 7, 7 }, { 0, 0 }, COMPARISON_WORSE },
        { "one in five fails", { 40, 200 }, { 0, 200 }, COMPARISON_WORSE },
        { "within the sampling error", { 8, 40 }, { 1, 40 }, COMPARISON_INCONCLUSIVE },
        { "within the margin", { 400, 10000 }, { 0, 10000 }, COMPARISON_NOT_WORSE },
        { "both fail alike", { 260, 500 }, { 240, 500 }, COMPARISON_NOT_WORSE },
        { "both always fail", { 500, 500 }, { 3, 3 }, COMPARISON_NOT_WORSE },
        { "only the baseline fails", { 0, 500 }, { 500, 500 }, COMPARISON_NOT_WORSE },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i].name);
        assert_int_equal(proportion_compare(cases[i].sample, cases[i].baseline), cases[i].expected);
    }
}

static void begin_restorable_reload(void)
{
    config.rollback_window = ROLLBACK_WINDOW_MS;
    APPLY_EVENT(RELOAD, .generation = create_generation(), .worker_count = model.worker_count,
                .inputs = inputs.inputs, .needs_baseline = is_plain_with_pool);
    run_pass();
    APPLY_EVENT(RELEASE_CHECKED, .generation = model.stable, .is_restorable = true);
}

static struct worker_model *select_worker(void)
{
    struct worker_model *canary = canary_find_ready(&model), *selected = nullptr;
    if (canary && (is_plain_with_pool || erand48(random_state) * FULL_SHARE < model.evaluation.canary_share))
        return canary;
    int count = 0;
    FOR_EACH (worker, model.workers)
        if (worker->is_eligible && worker != canary && erand48(random_state) * ++count < 1)
            selected = worker;
    return selected ?: canary;
}

/* Returns whether the request failed. */
static bool serve_request(struct worker_model *worker, const struct behavior *behavior)
{
    struct histogram histogram = {};
    msec_t latency = behavior->latency * (now - worker->started_at < behavior->warm_up_duration ? 20 : 1);
    histogram_observe(&histogram, (uint64_t)((double)latency * 1000 * (0.5 + erand48(random_state))));
    struct response_counts counts = { .dropped = erand48(random_state) < behavior->drop_rate };
    if (!counts.dropped) {
        counts.total = 1;
        counts.errors = erand48(random_state) < behavior->error_rate;
        memcpy(counts.durations, histogram.counts, sizeof counts.durations);
    }
    APPLY_EVENT(RESPONSES_SAMPLED, .worker = worker,
                .responses = response_counts_add(worker->responses, counts));
    return counts.errors + counts.dropped > 0;
}

static void advance_workers(void)
{
    for (struct worker_model *worker; (worker = find_worker(ANY_SLOT, PHASE_DRAINING));)
        exit_worker(worker, SIGTERM);
    for (struct worker_model *worker; (worker = find_worker(ANY_SLOT, PHASE_STARTING));)
        make_ready(worker);
}

/* Runs the old release for 10 s, and then the new one until the evaluation ends or `duration` has passed. */
static struct outcome simulate_release(int rate, struct behavior old, struct behavior new, msec_t duration)
{
    reset_model();
    start_app(2);
    for (int i = 0; i < 10 * rate && !is_plain_with_pool; i++)
        serve_request(select_worker(), &old);
    begin_restorable_reload();
    struct outcome outcome = {};
    for (msec_t started_at = now; !outcome.is_rejected && now - started_at < duration;) {
        advance_workers();
        for (int i = 0; i < rate * TICK_MS / 1000 && !outcome.is_rejected; i++) {
            struct worker_model *worker = select_worker();
            bool is_new = worker->generation == last_generation;
            outcome.failure_count += serve_request(worker, is_new ? &new : &old) && is_new;
            if (i % 2 > 0)
                continue;
            enum action_type type = APPLY_EVENT(CANARY_CHECKED).type;
            outcome.is_rejected = type == ACTION_ROLL_BACK || type == ACTION_REJECT_RELEASE;
        }
        outcome.canary_duration += model.rollout == ROLLOUT_CANARY ? TICK_MS : 0;
        advance_clock(TICK_MS);
    }
    return outcome;
}

static const int rates[] = { 10, 200 };

static void good_releases_are_not_rejected(void **)
{
    static const struct behavior behaviors[] = {
        { .error_rate = 0.05, .drop_rate = 0.01, .latency = 10 },
        { .error_rate = 0.5, .latency = 10 },
        { .latency = 10, .warm_up_duration = 3000 },
    };
    for (size_t i = 0; i < countof(behaviors) * countof(rates); i++) {
        struct behavior new = behaviors[i / countof(rates)], old = new;
        int rate = rates[i % countof(rates)];
        old.warm_up_duration = 0;
        for (unsigned short seed = 0; seed < 100; seed++) {
            TEST_CASE("behavior %zu, rate %d, seed %d", i / countof(rates), rate, seed);
            memcpy(random_state, (unsigned short[]){ 1, seed, (unsigned short)i }, sizeof random_state);
            /* Chance has its effect in the first few hundred requests. */
            assert_false(simulate_release(rate, old, new, rate == 10 ? 30000 : 6500).is_rejected);
        }
    }
}

static void bad_releases_are_rejected(void **)
{
    static const struct behavior behaviors[] = {
        { .error_rate = 1, .latency = 10 },
        { .error_rate = 0.2, .latency = 10 },
        { .drop_rate = 1 },
        { .latency = 200 },
    };
    for (size_t i = 0; i < countof(behaviors) * countof(rates); i++)
        for (unsigned short seed = 0; seed < 20; seed++) {
            TEST_CASE("behavior %zu, rate %d, seed %d", i / countof(rates), rates[i % countof(rates)], seed);
            memcpy(random_state, (unsigned short[]){ 2, seed, (unsigned short)i }, sizeof random_state);
            struct outcome outcome =
                simulate_release(rates[i % countof(rates)], (struct behavior){ .latency = 10 },
                                 behaviors[i / countof(rates)], ROLLBACK_WINDOW_MS);
            assert_true(outcome.is_rejected);
            assert_int_equal(model.stable.number, 1);
            if (i < countof(rates))
                assert_true(outcome.failure_count <= 15);
        }
}

static void probation_is_not_extended_without_failures(void **)
{
    struct behavior behavior = { .latency = 10 };
    for (size_t i = 0; i < countof(rates); i++)
        assert_int_equal(simulate_release(rates[i], behavior, behavior, 5000).canary_duration,
                         config.probation);
}

static struct action crash_new_workers(int count)
{
    struct action action = {};
    for (int i = 0; i < count; i++) {
        action = crash_worker(find_worker(0, PHASE_READY));
        run_until_idle();
    }
    return action;
}

static void crash_loop_restores_previous_release_only_within_window(void **)
{
    for (int is_expired = 0; is_expired < 2; is_expired++) {
        reset_model();
        start_app(2);
        begin_restorable_reload();
        run_until_idle();
        advance_clock(is_expired ? ROLLBACK_WINDOW_MS : 0);
        APPLY_EVENT(CANARY_CHECKED);
        assert_int_equal(crash_new_workers(3).type == ACTION_REJECT_RELEASE, !is_expired);
        assert_int_equal(count_workers(PHASE_READY), 2);
        FOR_EACH (worker, model.workers)
            assert_int_equal(worker->generation, is_expired ? 2 : 1);
    }
}

static void crash_loop_keeps_release_when_previous_is_not_restorable(void **)
{
    config.rollback_window = ROLLBACK_WINDOW_MS;
    start_app(2);
    begin_reload();
    run_until_idle();
    assert_int_equal(crash_new_workers(3).type, ACTION_REJECT_RELEASE);
    assert_int_equal(model.stable.number, 2);
}

static void canary_without_overlap_replaces_only_highest_slot(void **)
{
    inputs.inputs.allows_overlap = false;
    start_app(3);
    begin_reload();
    exit_worker(find_worker(2, PHASE_DRAINING), SIGTERM);
    make_ready(find_worker(2, PHASE_STARTING));
    advance_clock(config.probation - 1);
    assert_int_equal(count_workers(PHASE_READY), 3);
    assert_int_equal(crash_worker(find_worker(2, PHASE_READY)).type, ACTION_ROLL_BACK);
    run_until_idle();
    FOR_EACH (worker, model.workers)
        assert_int_equal(worker->generation, 1);
}

static void overdue_requests_extend_probation_and_stop_traffic(void **)
{
    start_app(1);
    APPLY_EVENT(RESPONSES_SAMPLED, .worker = model.workers,
                .responses = { .total = 100, .durations = { 100 } });
    begin_reload();
    advance_workers();
    struct worker_model *canary = canary_find_ready(&model);
    now += config.probation;
    APPLY_EVENT(RESPONSES_SAMPLED, .worker = canary, .responses.overdue = 8);
    APPLY_EVENT(CANARY_CHECKED);
    run_pass();
    assert_int_equal(model.rollout, ROLLOUT_CANARY);
    assert_int_equal(model.evaluation.canary_share, 0);
    APPLY_EVENT(RESPONSES_SAMPLED, .worker = canary, .responses.unanswered = 8);
    assert_int_equal(APPLY_EVENT(CANARY_CHECKED).evidence.defect, DEFECT_LOSSES);
}

static void plain_release_is_evaluated_when_canary_takes_all_of_low_traffic(void **)
{
    struct behavior healthy = { .latency = 10 }, usual = { .error_rate = 0.05, .latency = 10 },
                    failing = { .error_rate = 0.2, .latency = 10 };
    is_plain_with_pool = true;
    for (unsigned short seed = 0; seed < 100; seed++) {
        TEST_CASE("seed %d", seed);
        memcpy(random_state, (unsigned short[]){ 3, seed, seed }, sizeof random_state);
        assert_true(simulate_release(10, healthy, failing, ROLLBACK_WINDOW_MS).is_rejected);
        assert_false(simulate_release(10, usual, usual, ROLLBACK_WINDOW_MS).is_rejected);
    }
    assert_int_equal(simulate_release(0, healthy, healthy, 5000).canary_duration, 500 + config.probation);
    is_plain_with_pool = false;
}

static void crash_loop_after_rollback_does_not_restore_abandoned_release(void **)
{
    config.rollback_window = ROLLBACK_WINDOW_MS;
    start_app(2);
    APPLY_EVENT(RELOAD, .generation = create_generation(), .worker_count = 2, .inputs = inputs.inputs,
                .is_rollback = true);
    APPLY_EVENT(RELEASE_CHECKED, .generation = model.stable, .is_restorable = true);
    run_pass();
    run_until_idle();
    assert_false(evaluation_is_active(&model));
    assert_int_not_equal(crash_new_workers(3).type, ACTION_REJECT_RELEASE);
    assert_int_equal(model.stable.number, 2);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(proportion_is_worse_only_when_rate_is_clearly_higher),
        MODEL_TEST(good_releases_are_not_rejected),
        MODEL_TEST(bad_releases_are_rejected),
        MODEL_TEST(probation_is_not_extended_without_failures),
        MODEL_TEST(crash_loop_restores_previous_release_only_within_window),
        MODEL_TEST(crash_loop_keeps_release_when_previous_is_not_restorable),
        MODEL_TEST(canary_without_overlap_replaces_only_highest_slot),
        MODEL_TEST(overdue_requests_extend_probation_and_stop_traffic),
        MODEL_TEST(plain_release_is_evaluated_when_canary_takes_all_of_low_traffic),
        MODEL_TEST(crash_loop_after_rollback_does_not_restore_abandoned_release),
    };
    return RUN_TESTS(tests, argc, argv);
}
