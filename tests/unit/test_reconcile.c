/* The sequences of actions that reconcile produces. */
#include "tests/unit/model_simulator.h"

static void stop_applies_drain_timeout_then_kill_timeout(void **)
{
    start_app(1);
    APPLY_EVENT(STOP);
    run_pass();
    advance_clock(29999);
    assert_int_equal(count_workers(PHASE_DRAINING), 1);
    advance_clock(1);
    assert_int_equal(count_workers(PHASE_SIGNALLED), 1);
    advance_clock(9999);
    assert_int_equal(count_workers(PHASE_SIGNALLED), 1);
    advance_clock(1);
    assert_int_equal(count_workers(PHASE_KILLED), 1);
}

static void stalled_drain_ends_early_only_while_replacement_waits(void **)
{
    start_app(1);
    struct worker_model *worker = find_worker(0, PHASE_READY);
    APPLY_EVENT(STOP);
    run_pass();
    APPLY_EVENT(WORKER_DRAIN_STALLED, .worker = worker);
    advance_clock(5000);
    assert_int_equal(worker->phase, PHASE_DRAINING);

    APPLY_EVENT(WORKER_DRAIN_PROGRESSED, .worker = worker);
    begin_start(1);
    advance_clock(5000);
    APPLY_EVENT(WORKER_DRAIN_STALLED, .worker = worker);
    advance_clock(2999);
    assert_int_equal(worker->phase, PHASE_DRAINING);
    advance_clock(1);
    assert_int_equal(worker->phase, PHASE_SIGNALLED);
}

static void stop_waits_while_connections_are_queued(void **)
{
    start_app(2);
    inputs.inputs.has_queued_connections = true;
    APPLY_EVENT(STOP);
    run_pass();
    assert_int_equal(count_workers(PHASE_READY), 2);
    advance_clock(20000);
    inputs.inputs.has_queued_connections = false;
    run_pass();
    assert_int_equal(count_workers(PHASE_DRAINING), 2);
    assert_int_equal(deadline - now, 10000);
}

static void stop_signal_is_delayed_when_exit_code_may_disable_respawn(void **)
{
    config.stop_exit_codes = (struct int_list){ (int[]){}, 1 };
    start_app(1);
    APPLY_EVENT(WORKER_STOPPING, .worker = model.workers);
    APPLY_EVENT(WORKER_DRAINED, .worker = model.workers);
    advance_clock(1999);
    assert_int_equal(count_workers(PHASE_DRAINING), 1);
    assert_int_equal(spawn_count, 1);
    advance_clock(1);
    assert_int_equal(count_workers(PHASE_SIGNALLED), 1);
}

static void backoff_doubles_to_its_limit_when_crashes_repeat(void **)
{
    start_app(1);
    crash_worker(model.workers);
    assert_non_null(model.workers);
    for (msec_t step = 100, crashes = 0; crashes < 200; crashes++, step = MIN(step * 2, 15000)) {
        advance_clock(3000);
        crash_worker(model.workers);
        assert_null(model.workers);
        assert_in_range(deadline - now, step * 3 / 4, step);
        advance_clock(deadline - now);
        assert_non_null(model.workers);
    }
    make_ready(model.workers);
    advance_clock(10000);
    crash_worker(model.workers);
    assert_non_null(model.workers);
}

static void respawning_ends_when_consecutive_failures_exceed_max_restarts(void **)
{
    config.max_restarts = 2;
    start_app(1);
    while (model.workers) {
        crash_worker(model.workers);
        advance_clock(1000);
    }
    assert_int_equal(spawn_count, 3);
}

static void reload_starts_with_canary_and_replaces_slot_zero_last(void **)
{
    config.batch = 4;
    start_app(4);
    begin_reload();
    assert_int_equal(count_workers(PHASE_STARTING), 1);
    make_ready(find_worker(3, PHASE_STARTING));
    advance_clock(1999);
    assert_int_equal(count_workers(PHASE_READY), 5);
    advance_clock(1);
    assert_non_null(find_worker(3, PHASE_DRAINING));
    make_ready(find_worker(2, PHASE_STARTING));
    assert_null(find_worker(0, PHASE_STARTING));
    make_ready(find_worker(1, PHASE_STARTING));
    make_ready(find_worker(0, PHASE_STARTING));
    assert_int_equal(model.rollout, ROLLOUT_NONE);
    assert_int_equal(model.stable.number, 2);
}

static void rollout_replaces_one_slot_at_a_time_without_memory_headroom(void **)
{
    config.batch = 4;
    start_app(4);
    inputs.inputs.memory_headroom = 0;
    begin_reload();
    make_ready(find_worker(3, PHASE_STARTING));
    advance_clock(2000);
    assert_int_equal(count_workers(PHASE_STARTING), 0);
    crash_worker(find_worker(3, PHASE_DRAINING));
    assert_int_equal(count_workers(PHASE_STARTING), 1);
}

static void rollback_keeps_old_workers_and_pauses_recycling(void **)
{
    start_app(2);
    begin_reload();
    crash_worker(find_worker(1, PHASE_STARTING));
    exceed_max_memory(model.workers);
    advance_clock(100000);
    assert_true(model.is_degraded);
    assert_int_equal(count_workers(PHASE_READY), 2);
    assert_int_equal(spawn_count, 3);
    crash_worker(model.workers);
    assert_int_equal(model.workers->generation, 1);
}

static void reload_empties_slot_before_spawn_without_overlap(void **)
{
    inputs.inputs.allows_overlap = false;
    start_app(1);
    begin_reload();
    assert_int_equal(count_workers(PHASE_STARTING), 0);
    crash_worker(find_worker(0, PHASE_DRAINING));
    assert_int_equal(find_worker(0, PHASE_STARTING)->generation, 2);
}

static void draining_workers_are_limited_when_reloads_repeat(void **)
{
    config.probation = 0;
    start_app(1);
    for (int i = 0; i < 10; i++) {
        begin_reload();
        if (find_worker(0, PHASE_STARTING))
            make_ready(find_worker(0, PHASE_STARTING));
    }
    assert_int_equal(count_workers(PHASE_DRAINING), 3);
    run_until_idle();
    assert_int_equal(model.workers->generation, last_generation);
}

static void workers_are_recycled_one_at_a_time_when_all_exceed_a_limit(void **)
{
    start_app(4);
    FOR_EACH (worker, model.workers)
        exceed_max_memory(worker);
    run_pass();
    for (int replaced = 0; replaced < 4; replaced++) {
        assert_int_equal(count_workers(PHASE_READY), 4);
        assert_int_equal(count_workers(PHASE_STARTING), 1);
        make_ready(find_worker(ANY_SLOT, PHASE_STARTING));
    }
    assert_int_equal(count_workers(PHASE_DRAINING), 4);
}

static void spare_serves_slot_only_until_its_worker_is_ready(void **)
{
    config.spares = 1;
    start_app(2);
    struct worker_model *spare = find_worker(2, PHASE_READY);
    assert_false(spare->is_eligible);
    crash_worker(find_worker(0, PHASE_READY));
    assert_true(spare->is_eligible);
    assert_int_equal(spare->served_slot, 0);
    make_ready(find_worker(0, PHASE_STARTING));
    assert_false(spare->is_eligible);
}

static void unresponsive_worker_is_ineligible_unless_all_are_unresponsive(void **)
{
    start_app(2);
    struct worker_model *first = model.workers, *second = first->next;
    APPLY_EVENT(WORKER_UNRESPONSIVE, .worker = first);
    run_pass();
    assert_true(!first->is_eligible && second->is_eligible);
    APPLY_EVENT(WORKER_UNRESPONSIVE, .worker = second);
    run_pass();
    assert_true(first->is_eligible && second->is_eligible);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(stop_applies_drain_timeout_then_kill_timeout),
        MODEL_TEST(stalled_drain_ends_early_only_while_replacement_waits),
        MODEL_TEST(stop_waits_while_connections_are_queued),
        MODEL_TEST(stop_signal_is_delayed_when_exit_code_may_disable_respawn),
        MODEL_TEST(backoff_doubles_to_its_limit_when_crashes_repeat),
        MODEL_TEST(respawning_ends_when_consecutive_failures_exceed_max_restarts),
        MODEL_TEST(reload_starts_with_canary_and_replaces_slot_zero_last),
        MODEL_TEST(rollout_replaces_one_slot_at_a_time_without_memory_headroom),
        MODEL_TEST(rollback_keeps_old_workers_and_pauses_recycling),
        MODEL_TEST(reload_empties_slot_before_spawn_without_overlap),
        MODEL_TEST(draining_workers_are_limited_when_reloads_repeat),
        MODEL_TEST(workers_are_recycled_one_at_a_time_when_all_exceed_a_limit),
        MODEL_TEST(spare_serves_slot_only_until_its_worker_is_ready),
        MODEL_TEST(unresponsive_worker_is_ineligible_unless_all_are_unresponsive),
    };
    return RUN_TESTS(tests, argc, argv);
}
