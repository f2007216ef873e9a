/* Drives one app_model with a fake clock and workers that have no process. */
#pragma once

#include <sys/wait.h>

#include "supervisor/model/model_event.h"
#include "supervisor/model/reconcile.h"
#include "tests/harness/harness.h"

constexpr int MAX_SLOTS = 16;
constexpr int MAX_STEPS = 1000;
constexpr int ANY_SLOT = -1;

static struct app_config config;
static struct app_model model;
static struct model_event inputs; /* applied before each pass */
static msec_t now, deadline;
static int last_generation, spawn_count, kill_count;
static int unspawnable_generation;

#define APPLY_EVENT(name, ...) \
    model_apply_event(&model, &(struct model_event){ .type = MODEL_EVENT_##name, __VA_ARGS__ }, now)
#define MODEL_TEST(test) cmocka_unit_test_setup_teardown(test, set_up_model, tear_down_model)

static inline struct generation_ref create_generation(void)
{
    return (struct generation_ref){ ++last_generation, &config };
}

static inline void execute_action(const struct action *action)
{
    spawn_count += action->type == ACTION_SPAWN;
    kill_count += action->type == ACTION_KILL;
    if (action->type == ACTION_SPAWN && action->generation.number == unspawnable_generation)
        APPLY_EVENT(SPAWN_FAILED, .slot = action->slot, .generation = action->generation);
    else if (action->type == ACTION_SPAWN)
        APPLY_EVENT(WORKER_ADDED, .worker = calloc(1, sizeof(struct worker_model)), .slot = action->slot,
                    .generation = action->generation);
    else if (action->type == ACTION_FAIL_STARTUP)
        APPLY_EVENT(WORKER_NOT_READY, .worker = action->worker);
    else
        APPLY_EVENT(ACTION_EXECUTED, .action = action);
}

static inline void run_pass(void)
{
    model_apply_event(&model, &inputs, now);
    struct action action = {};
    for (int step = 0; (action = reconcile_near(&model, &action, now)).type != ACTION_WAIT; step++) {
        struct action expected = reconcile(&model, now);
        if (action.type == ACTION_SPAWN && (expected.type != ACTION_SPAWN || expected.slot != action.slot ||
                                            expected.generation.number != action.generation.number))
            FAIL("reconcile_near spawns in slot %d, but reconcile returns action %d for slot %d", action.slot,
                 expected.type, expected.slot);
        if (step == MAX_STEPS)
            FAIL("reconcile keeps returning action %d", action.type);
        execute_action(&action);
    }
    deadline = action.deadline;
    APPLY_EVENT(PASS_FINISHED);
}

static inline void advance_clock(msec_t duration)
{
    now += duration;
    run_pass();
}

/* Returns the model's decision, whose `worker` is no longer valid. */
static inline struct action exit_worker(struct worker_model *worker, int exit_status)
{
    struct action action = APPLY_EVENT(WORKER_EXITED, .worker = worker, .exit_status = exit_status);
    APPLY_EVENT(WORKER_REMOVED, .worker = worker);
    free(worker);
    run_pass();
    return action;
}

static inline struct action crash_worker(struct worker_model *worker)
{
    return exit_worker(worker, W_EXITCODE(1, 0));
}

static inline void make_ready(struct worker_model *worker)
{
    APPLY_EVENT(STARTUP_SAMPLED, .worker = worker, .startup_status = STARTUP_READY);
    run_pass();
}

static inline struct action exceed_max_memory(struct worker_model *worker)
{
    return APPLY_EVENT(USAGE_SAMPLED, .worker = worker, .usage.rss_bytes = (uint64_t)config.max_memory + 1);
}

static inline struct worker_model *find_worker(int slot, enum worker_phase phase)
{
    FOR_EACH (worker, model.workers)
        if ((slot == ANY_SLOT || worker->slot == slot) && worker->phase == phase)
            return worker;
    return nullptr;
}

static inline int count_workers(enum worker_phase phase)
{
    int count = 0;
    FOR_EACH (worker, model.workers)
        count += worker->phase == phase;
    return count;
}

/* Starting workers become ready and stopping ones exit, until no deadline remains. */
static inline void run_until_idle(void)
{
    for (int step = 0; step < MAX_STEPS; step++) {
        struct worker_model *worker = model.workers;
        while (worker && worker->phase == PHASE_READY)
            worker = worker->next;
        if (worker && worker_model_is_stopping(worker))
            exit_worker(worker, SIGTERM);
        else if (worker && worker->startup_status != STARTUP_READY)
            make_ready(worker);
        else if (deadline != NEVER)
            advance_clock(deadline - now);
        else
            return;
    }
    FAIL("the model is not idle after %d steps", MAX_STEPS);
}

static inline void begin_start(int worker_count)
{
    APPLY_EVENT(START, .generation = create_generation(), .worker_count = worker_count);
    run_pass();
}

static inline void start_app(int worker_count)
{
    begin_start(worker_count);
    run_until_idle();
}

static inline void begin_reload(void)
{
    APPLY_EVENT(RELOAD, .generation = create_generation(), .worker_count = model.worker_count,
                .inputs = inputs.inputs);
    run_pass();
}

static inline int set_up_model(void **)
{
    config = (struct app_config){ .ready_timeout = 60000,
                                  .min_uptime = 1000,
                                  .stable_uptime = 10000,
                                  .probation = 2000,
                                  .batch = SETTING_AUTO,
                                  .drain_timeout = 30000,
                                  .kill_timeout = 10000,
                                  .backoff = 100,
                                  .autorestart = true,
                                  .max_memory = 100 << 20 };
    inputs = (struct model_event){ .type = MODEL_EVENT_INPUTS_SAMPLED,
                                   .inputs = { .allows_overlap = true, .memory_headroom = MAX_SLOTS } };
    now = 1000;
    last_generation = spawn_count = kill_count = unspawnable_generation = 0;
    model_init(&model, 0);
    APPLY_EVENT(SET_GENERATION, .generation.config = &config);
    return model_reserve_slots(&model, MAX_SLOTS);
}

static inline int tear_down_model(void **)
{
    for (struct worker_model *worker; (worker = model.workers); free(worker))
        APPLY_EVENT(WORKER_REMOVED, .worker = worker);
    model_deinit(&model);
    return 0;
}

/* For a test that loops over cases. */
static inline void reset_model(void)
{
    tear_down_model(nullptr);
    assert_int_equal(set_up_model(nullptr), 0);
}
