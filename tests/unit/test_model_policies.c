/* The model's decisions on exits, canaries, limits, load and slot commands. */
#include "supervisor/model/canary_policy.h"
#include "supervisor/model/slot_policy.h"
#include "tests/unit/model_simulator.h"

static void exit_class_follows_exit_status_and_settings(void **)
{
    static const struct {
        const char *name;
        int exit_status;
        bool autorestart;
        msec_t restart_delay;
        enum exit_class expected_class;
        bool is_respawned;
    } cases[] = {
        { "code 1", W_EXITCODE(1, 0), true, 0, EXIT_CLASS_FAILED, true },
        { "code 0", 0, true, 0, EXIT_CLASS_FAILED, true },
        { "SIGSEGV", SIGSEGV, true, 0, EXIT_CLASS_FAILED, true },
        { "SIGKILL", SIGKILL, true, 0, EXIT_CLASS_KILLED, true },
        { "stop code", W_EXITCODE(42, 0), true, 500, EXIT_CLASS_COMPLETED, false },
        { "code 0, restart_delay", 0, true, 500, EXIT_CLASS_REPEAT, true },
        { "code 1, restart_delay", W_EXITCODE(1, 0), true, 500, EXIT_CLASS_FAILED, true },
        { "code 0, no autorestart", 0, false, 500, EXIT_CLASS_COMPLETED, false },
        { "code 1, no autorestart", W_EXITCODE(1, 0), false, 0, EXIT_CLASS_FINAL, false },
        { "SIGKILL, no autorestart", SIGKILL, false, 0, EXIT_CLASS_FINAL, false },
    };
    static int stop_codes[] = { 42 };
    for (size_t i = 0; i < countof(cases); i++) {
        reset_model();
        config.stop_exit_codes.items = stop_codes;
        config.stop_exit_codes.count = 1;
        config.autorestart = cases[i].autorestart;
        config.restart_delay = cases[i].restart_delay;
        start_app(1);
        struct action action = exit_worker(model.workers, cases[i].exit_status);
        advance_clock(500);
        if (action.type != ACTION_REPORT_EXIT || action.exit_class != cases[i].expected_class ||
            (model.workers != nullptr) != cases[i].is_respawned)
            FAIL("%s: action %d, exit class %d, %d spawns", cases[i].name, action.type, action.exit_class,
                 spawn_count);
    }
}

static void start_is_aborted_when_first_worker_fails_twice(void **)
{
    begin_start(1);
    assert_int_equal(crash_worker(model.workers).type, ACTION_REPORT_EXIT);
    assert_int_equal(crash_worker(model.workers).type, ACTION_ABORT_START);
    assert_int_equal(model_get_state(&model), APP_ERRORED);
}

static void start_keeps_respawning_when_retries_start_is_set(void **)
{
    APPLY_EVENT(START, .generation = create_generation(), .worker_count = 1, .retries_start = true);
    run_pass();
    crash_worker(model.workers);
    assert_int_equal(crash_worker(model.workers).type, ACTION_FAIL_START);
    run_until_idle();
    assert_int_equal(model_get_state(&model), APP_ONLINE);
}

static void reload_rolls_back_when_server_exits_zero_at_startup(void **)
{
    for (int variant = 0; variant < 4; variant++) {
        reset_model();
        config.autorestart = variant % 2;
        config.restart_delay = variant % 2 ? 100 : 0;
        inputs.inputs.allows_overlap = variant / 2;
        start_app(1);
        APPLY_EVENT(WORKER_LISTENING, .worker = model.workers);
        begin_reload();
        if (!inputs.inputs.allows_overlap)
            exit_worker(find_worker(0, PHASE_DRAINING), SIGTERM);
        enum action_type type = exit_worker(find_worker(0, PHASE_STARTING), 0).type;
        run_until_idle();
        if (type != ACTION_ROLL_BACK || !model.workers || model.workers->generation != 1)
            FAIL("autorestart %d, overlap %d: action %d", config.autorestart, inputs.inputs.allows_overlap,
                 type);
    }
}

static void reload_succeeds_when_script_runs_to_completion(void **)
{
    config.autorestart = inputs.inputs.allows_overlap = false;
    start_app(1);
    begin_reload();
    exit_worker(find_worker(0, PHASE_DRAINING), SIGTERM);
    assert_int_equal(exit_worker(model.workers, 0).exit_class, EXIT_CLASS_COMPLETED);
    assert_int_equal(model.stable.number, 2);
    assert_false(model.is_degraded);
}

static struct worker_model *start_canary(void)
{
    begin_reload();
    struct worker_model *canary = find_worker(ANY_SLOT, PHASE_STARTING);
    make_ready(canary);
    return canary;
}

static void canary_is_compared_with_responses_during_probation(void **)
{
    start_app(1);
    APPLY_EVENT(RESPONSES_SAMPLED, .worker = model.workers, .responses = { 1000, 1000 });
    struct worker_model *canary = start_canary();
    APPLY_EVENT(RESPONSES_SAMPLED, .worker = canary, .responses = { 100, 50 });
    assert_int_equal(APPLY_EVENT(CANARY_CHECKED, .worker = canary).type, ACTION_NONE);
    APPLY_EVENT(RESPONSES_SAMPLED, .worker = model.workers, .responses = { 1100, 1000 });
    assert_int_equal(APPLY_EVENT(CANARY_CHECKED, .worker = canary).type, ACTION_ROLL_BACK);
    assert_int_equal(canary->phase, PHASE_DRAINING);
}

static void canary_does_not_pass_while_a_check_fails(void **)
{
    start_app(1);
    struct worker_model *canary = start_canary();
    APPLY_EVENT(CANARY_CHECKED, .worker = canary, .has_failing_check = true);
    advance_clock(config.probation);
    assert_int_equal(model.rollout, ROLLOUT_CANARY);
    APPLY_EVENT(CANARY_CHECKED, .worker = canary);
    run_pass();
    assert_int_equal(model.stable.number, 2);
}

static void canary_is_killed_once_when_it_hangs(void **)
{
    start_app(1);
    struct worker_model *canary = start_canary();
    assert_int_equal(APPLY_EVENT(WORKER_UNHEALTHY, .worker = canary, .reason = STOP_REASON_HANG).type,
                     ACTION_ROLL_BACK);
    run_pass();
    advance_clock(config.kill_timeout);
    assert_int_equal(kill_count, 1);
    assert_int_equal(model.workers->phase, PHASE_READY);
}

static void job_is_stopped_without_respawn_when_it_exceeds_max_memory(void **)
{
    config.schedule = "@daily";
    config.max_uptime = 1000;
    start_app(1);
    APPLY_EVENT(RUN_JOB);
    run_pass();
    make_ready(model.workers);
    advance_clock(5000);
    assert_int_equal(APPLY_EVENT(USAGE_SAMPLED, .worker = model.workers).type, ACTION_NONE);
    assert_int_equal(exceed_max_memory(model.workers).stop_reason, STOP_REASON_MEMORY);
    run_until_idle();
    assert_null(model.workers);
    assert_int_equal(spawn_count, 1);
    assert_int_equal(APPLY_EVENT(RUN_JOB).type, ACTION_RECONCILE);
}

/* Returns the new worker count, or 0 if `seconds` samples cause no scaling. */
static int sample_load(double total_utilization, bool has_capacity, int seconds)
{
    for (int second = 0; second < seconds; second++) {
        struct action action = APPLY_EVENT(LOAD_SAMPLED, .load = { total_utilization, has_capacity });
        if (action.type == ACTION_SCALE)
            return action.worker_count;
    }
    return 0;
}

static void autoscaling_steps_only_after_sustained_load_within_range(void **)
{
    config.workers = (struct worker_range){ 1, 3 };
    start_app(2);
    assert_int_equal(sample_load(1.6, true, 1), 0);
    assert_int_equal(sample_load(1.6, true, 1), 3);
    assert_int_equal(sample_load(1.6, false, 20), 0);
    assert_int_equal(sample_load(0.5, true, 20), 0);
    assert_int_equal(sample_load(0.4, true, 9), 0);
    assert_int_equal(sample_load(0.4, true, 1), 1);
    start_app(3);
    assert_int_equal(sample_load(3, true, 20), 0);
}

static void slot_commands_depend_on_selection_and_app_state(void **)
{
    static const struct slot_selection lowest = { { true } }, highest = { { false, true } },
                                       both = { { true, true } }, spare = { { false, false, true } };
    config.spares = 1;
    start_app(2);
    assert_int_equal(slot_policy_check_stop(&model, &lowest), SLOT_VERDICT_APPLY);
    assert_int_equal(slot_policy_check_stop(&model, &both), SLOT_VERDICT_STOP_APP);
    assert_int_equal(slot_policy_check_delete(&model, &both), SLOT_VERDICT_DELETE_APP);
    assert_int_equal(slot_policy_check_delete(&model, &spare), SLOT_VERDICT_REJECT_SPARE);
    begin_reload();
    assert_int_equal(slot_policy_check_stop(&model, &lowest), SLOT_VERDICT_REJECT_RELOADING);
    crash_worker(find_worker(1, PHASE_STARTING));
    assert_int_equal(slot_policy_check_replace(&model), SLOT_VERDICT_REJECT_DEGRADED);
    assert_int_equal(slot_policy_check_delete(&model, &lowest), SLOT_VERDICT_REJECT_DEGRADED);
    assert_int_equal(slot_policy_check_delete(&model, &highest), SLOT_VERDICT_APPLY);
    config.port_per_worker = true;
    assert_int_equal(slot_policy_check_delete(&model, &lowest), SLOT_VERDICT_REJECT_RENUMBERING);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(exit_class_follows_exit_status_and_settings),
        MODEL_TEST(start_is_aborted_when_first_worker_fails_twice),
        MODEL_TEST(start_keeps_respawning_when_retries_start_is_set),
        MODEL_TEST(reload_rolls_back_when_server_exits_zero_at_startup),
        MODEL_TEST(reload_succeeds_when_script_runs_to_completion),
        MODEL_TEST(canary_is_compared_with_responses_during_probation),
        MODEL_TEST(canary_does_not_pass_while_a_check_fails),
        MODEL_TEST(canary_is_killed_once_when_it_hangs),
        MODEL_TEST(job_is_stopped_without_respawn_when_it_exceeds_max_memory),
        MODEL_TEST(autoscaling_steps_only_after_sustained_load_within_range),
        MODEL_TEST(slot_commands_depend_on_selection_and_app_state),
    };
    return RUN_TESTS(tests, argc, argv);
}
