/* depends_on, the deploy hooks and essential, on a fake clock. */
#include "supervisor/model/dependency_policy.h"
#include "tests/unit/model_simulator.h"

static void begin_dependent_start(bool retries_start)
{
    static char *names[] = { "database" };
    config.depends_on = (struct string_list){ .items = names, .count = countof(names) };
    APPLY_EVENT(START, .generation = create_generation(), .worker_count = 1, .retries_start = retries_start);
    run_pass();
}

static enum action_type sample_dependencies(enum dependency_status status)
{
    struct action action = APPLY_EVENT(DEPENDENCIES_SAMPLED, .dependency_status = status);
    run_pass();
    return action.type;
}

static enum action_type finish_pre_deploy(int exit_status)
{
    struct action action =
        APPLY_EVENT(PRE_DEPLOY_FINISHED, .generation = model.stable, .exit_status = exit_status);
    run_pass();
    return action.type;
}

static enum dependency_status get_status(void)
{
    return model_get_dependency_status(&model, now);
}

static void app_spawns_after_dependencies_and_then_pre_deploy(void **)
{
    config.pre_deploy = "true";
    begin_dependent_start(false);
    assert_int_equal(sample_dependencies(DEPENDENCY_PENDING), ACTION_NONE);
    assert_false(model_is_pre_deploy_due(&model, now));
    sample_dependencies(DEPENDENCY_SATISFIED);
    assert_true(model_is_pre_deploy_due(&model, now));
    assert_int_equal(spawn_count, 0);
    finish_pre_deploy(0);
    assert_int_equal(spawn_count, 1);
}

static void start_is_aborted_by_failed_dependency_unless_retried(void **)
{
    for (enum dependency_status status = DEPENDENCY_STOPPED; status <= DEPENDENCY_ERRORED; status++)
        for (int retries_start = 0; retries_start < 2; retries_start++) {
            TEST_CASE("status %d, retries_start %d", status, retries_start);
            reset_model();
            config.essential = true;
            begin_dependent_start(retries_start);
            bool keeps_waiting = retries_start && status != DEPENDENCY_ERRORED;
            assert_int_equal(sample_dependencies(status),
                             keeps_waiting ? ACTION_FAIL_START : ACTION_ABORT_START);
            assert_int_equal(sample_dependencies(status), ACTION_NONE);
            assert_int_equal(get_status(), keeps_waiting ? DEPENDENCY_FAILING : DEPENDENCY_ERRORED);
            assert_int_equal(model_has_essential_failure(&model), !keeps_waiting);
            sample_dependencies(DEPENDENCY_SATISFIED);
            assert_int_equal(spawn_count, keeps_waiting);
        }
}

static void respawn_does_not_wait_for_dependencies(void **)
{
    begin_dependent_start(false);
    sample_dependencies(DEPENDENCY_SATISFIED);
    run_until_idle();
    assert_int_equal(sample_dependencies(DEPENDENCY_ERRORED), ACTION_NONE);
    crash_worker(model.workers);
    assert_int_equal(spawn_count, 2);
}

static void server_satisfies_dependents_when_all_workers_are_ready(void **)
{
    begin_start(2);
    for (int slot = 0; slot < 2; slot++) {
        assert_int_equal(get_status(), DEPENDENCY_PENDING);
        APPLY_EVENT(WORKER_LISTENING, .worker = find_worker(slot, PHASE_STARTING));
        make_ready(find_worker(slot, PHASE_STARTING));
    }
    assert_int_equal(get_status(), DEPENDENCY_SATISFIED);
}

static void consumer_satisfies_dependents_after_5_seconds(void **)
{
    begin_start(1);
    make_ready(model.workers);
    advance_clock(4999);
    assert_int_equal(get_status(), DEPENDENCY_PENDING);
    advance_clock(1);
    assert_int_equal(get_status(), DEPENDENCY_SATISFIED);
}

static void task_satisfies_dependents_only_when_it_exits_with_zero(void **)
{
    for (int exit_code = 0; exit_code < 2; exit_code++) {
        TEST_CASE("exit code %d", exit_code);
        reset_model();
        config.autorestart = false;
        config.essential = true;
        start_app(1);
        advance_clock(60000);
        assert_int_equal(get_status(), DEPENDENCY_PENDING);
        exit_worker(model.workers, W_EXITCODE(exit_code, 0));
        assert_int_equal(get_status(), exit_code ? DEPENDENCY_ERRORED : DEPENDENCY_SATISFIED);
        assert_int_equal(model_has_essential_failure(&model), exit_code != 0);
    }
}

static void dependency_keeps_serving_until_dependents_have_stopped(void **)
{
    config.essential = true;
    start_app(2);
    APPLY_EVENT(STOP, .has_dependents = true);
    run_until_idle();
    assert_int_equal(count_workers(PHASE_READY), 2);
    assert_int_equal(get_status(), DEPENDENCY_STOPPED);
    APPLY_EVENT(STOP);
    run_pass();
    run_until_idle();
    assert_null(model.workers);
    assert_false(model_has_essential_failure(&model));
}

static void essential_app_gives_up_when_it_exceeds_max_restarts(void **)
{
    config.essential = true;
    config.max_restarts = 2;
    start_app(1);
    for (int i = 0; i <= config.max_restarts; i++) {
        assert_false(model_has_essential_failure(&model));
        crash_worker(model.workers);
        run_until_idle();
    }
    assert_true(model_has_essential_failure(&model));
    config.essential = false;
    assert_false(model_has_essential_failure(&model));
}

static void post_deploy_is_due_once_when_retried_start_succeeds(void **)
{
    config.pre_deploy = config.post_deploy = "true";
    begin_dependent_start(true);
    sample_dependencies(DEPENDENCY_SATISFIED);
    assert_int_equal(finish_pre_deploy(1), ACTION_FAIL_START);
    assert_false(model_is_pre_deploy_due(&model, now));
    advance_clock(deadline - now);
    assert_true(model_is_pre_deploy_due(&model, now));
    finish_pre_deploy(0);
    assert_false(model_is_post_deploy_due(&model));
    run_until_idle();
    assert_true(model_is_post_deploy_due(&model));
    APPLY_EVENT(POST_DEPLOY_STARTED);
    crash_worker(model.workers);
    run_until_idle();
    assert_false(model_is_post_deploy_due(&model));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(app_spawns_after_dependencies_and_then_pre_deploy),
        MODEL_TEST(start_is_aborted_by_failed_dependency_unless_retried),
        MODEL_TEST(respawn_does_not_wait_for_dependencies),
        MODEL_TEST(server_satisfies_dependents_when_all_workers_are_ready),
        MODEL_TEST(consumer_satisfies_dependents_after_5_seconds),
        MODEL_TEST(task_satisfies_dependents_only_when_it_exits_with_zero),
        MODEL_TEST(dependency_keeps_serving_until_dependents_have_stopped),
        MODEL_TEST(essential_app_gives_up_when_it_exceeds_max_restarts),
        MODEL_TEST(post_deploy_is_due_once_when_retried_start_succeeds),
    };
    return RUN_TESTS(tests, argc, argv);
}
