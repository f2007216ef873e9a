#include "supervisor/lab/scenario_run.h"

#include <stdarg.h>

#include "supervisor/config/settings.h"
#include "supervisor/lab/isolated_instance.h"
#include "supervisor/lab/verdict.h"

constexpr int STARTUP_MARGIN_MS = 2000;
constexpr int STARTUP_FACTOR = 3;
constexpr int TIMEOUT_MARGIN_MS = 5000;
constexpr int MAX_SCENARIO_DURATION_MS = 3600000;

const struct scenario scenario_table[] = {
    { "kill-worker", "One worker killed", LIVE_BY_DEFAULT, true, inject_kill_one },
    { "kill-all", "All workers killed", LIVE_IF_NAMED, true, inject_kill_all },
    { "crash-loop", "A crash loop", LIVE_IF_NAMED, true, inject_crash_loop },
    { "freeze", "A worker frozen", LIVE_IF_NAMED, false, inject_freeze },
    { "block", "A blocked loop", LIVE_BY_DEFAULT, false, inject_block },
    { "reload", "A reload", LIVE_BY_DEFAULT, false, inject_reload },
    { "bad-release", "A release that cannot boot", LIVE_NEVER, false, inject_bad_release },
    { "scale", "Scaling up and down", LIVE_BY_DEFAULT, false, inject_scale },
    { "upgrade", "drover upgrades itself", LIVE_IF_NAMED, false, inject_upgrade },
    { "kill-primary", "The primary killed", LIVE_NEVER, false, inject_kill_primary },
    { "stop", "A graceful stop", LIVE_NEVER, false, inject_stop },
};
const size_t scenario_count = countof(scenario_table);

const struct scenario release_scenario_table[] = {
    { "release-late-boot", "A release that listens, then fails to boot", LIVE_NEVER, false,
      inject_faulty_release },
    { "release-500", "A release that answers only 500", LIVE_NEVER, false, inject_faulty_release },
    { "release-some-500", "A release that answers 500 to one request in five", LIVE_NEVER, false,
      inject_faulty_release },
    { "release-no-response", "A release that never responds", LIVE_NEVER, false, inject_faulty_release },
    { "release-resets", "A release that drops its connections", LIVE_NEVER, false, inject_faulty_release },
    { "release-crash", "A release that crashes after 5 s", LIVE_NEVER, false, inject_faulty_release },
    { "release-slow", "A release that is 20 times slower", LIVE_NEVER, false, inject_faulty_release },
};
const size_t release_scenario_count = countof(release_scenario_table);

const struct scenario *scenario_find(const char *name)
{
    for (size_t i = 0; i < scenario_count; i++)
        if (compute_edit_distance(name, scenario_table[i].name) == 0)
            return &scenario_table[i];
    for (size_t i = 0; i < release_scenario_count; i++)
        if (compute_edit_distance(name, release_scenario_table[i].name) == 0)
            return &release_scenario_table[i];
    return nullptr;
}

void scenario_run_add_marker(struct scenario_run *run, const char *text)
{
    int64_t now_us = get_monotonic_usec();
    if (!run->fault_us)
        run->fault_us = run->recovery_from_us = now_us;
    json_array_append_new(run->markers, json_pack("[Is]", (json_int_t)now_us, text));
}

void scenario_run_set_description(struct scenario_run *run, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(run->description, sizeof run->description, format, arguments);
    va_end(arguments);
}

void scenario_run_allow_losses(struct scenario_run *run, int64_t from_us, int64_t to_us)
{
    if (run->loss_interval_count < MAX_LOSS_INTERVALS)
        run->loss_intervals[run->loss_interval_count++] = (struct time_interval){ from_us, to_us };
}

msec_t scenario_run_get_startup_limit(const struct scenario_run *run)
{
    const struct target_app *target = run->target;
    /* A live app's startup time is unknown. */
    return target->resolved_config ? STARTUP_MARGIN_MS + STARTUP_FACTOR * target->startup_duration
                                   : target->definition.config.ready_timeout;
}

msec_t scenario_run_get_timeout(const struct scenario_run *run)
{
    return MAX(run->recovery_limit, run->drill->limits.max_recovery) + TIMEOUT_MARGIN_MS;
}

bool scenario_run_poll_status(struct scenario_run *run)
{
    sleep_poll_interval(run->recovery_from_us);
    target_app_refresh_status(run->target, &(struct error){});
    return get_monotonic_usec() - run->recovery_from_us < scenario_run_get_timeout(run) * 1000;
}

static int count_in_state(const struct target_app *target, const struct process_set *target_workers,
                          const char *state)
{
    int count = 0;
    for (size_t i = 0; target_workers && i < target_workers->count; i++)
        count += worker_status_has_state(target_app_find_worker(target, target_workers->items[i].pid), state);
    return count;
}

bool scenario_run_await_recovery(struct scenario_run *run, const struct process_set *target_workers)
{
    const struct target_app *target = run->target;
    run->recovered_us = 0;
    while (scenario_run_poll_status(run)) {
        if (!target->app_status || count_in_state(target, target_workers, "serving"))
            continue;
        if (target_workers && !run->detected_us)
            run->detected_us = get_monotonic_usec();
        if (target_app_is_fully_serving(target)) {
            run->recovered_us = get_monotonic_usec();
            return true;
        }
    }
    return false;
}

/* Waits for the app to converge before a fault. Restarts an isolated instance that does not converge. */
static int prepare_target(struct target_app *target, struct error *err)
{
    const struct app_config *config = &target->definition.config;
    msec_t timeout = config->drain_timeout + config->kill_timeout + config->ready_timeout;
    bool is_running = !target->resolved_config || target->primary_pid;
    for (int64_t start_us = get_monotonic_usec();
         is_running && get_monotonic_usec() - start_us < timeout * 1000; sleep_poll_interval(start_us)) {
        is_running = target_app_refresh_status(target, err) == 0;
        if (target_app_is_converged(target))
            return 0;
    }
    if (!target->resolved_config)
        return error_set(err, EBUSY, "%s is not back at full capacity, so the drill stops here",
                         config->name);
    isolated_instance_stop(target);
    return isolated_instance_start(target, err);
}

/* Waits for the baseline period's responses, so that even a slow app has measurements from before the
 * fault. */
static void await_baseline(const struct scenario_run *run)
{
    const struct drill *drill = run->drill;
    int64_t start_us = get_monotonic_usec(),
            expected_count = drill->load.rate * drill->baseline_duration / 1000;
    sleep_until(start_us + drill->baseline_duration * 1000);
    while (load_get_success_count(run->client) + load_get_lost_count(run->client) < expected_count &&
           !load_is_done(run->client))
        sleep_poll_interval(start_us);
}

int scenario_run_execute(const struct drill *drill, const struct scenario *scenario, json_t **result,
                         struct error *err)
{
    struct target_app *target = drill->target;
    AUTO_JSON json_t *markers = json_array(), *violations = json_array(), *notes = json_array();
    struct scenario_run run = { drill,         target, scenario, .markers = markers, .violations = violations,
                                .notes = notes };
    if (prepare_target(target, err) < 0)
        return -err->code;
    json_int_t seq = 0;
    json_decref(target_app_fetch_events(target, &seq));
    run.worker_count = target_app_get_desired_count(target);
    pid_t primary_pid = target->primary_pid;
    int64_t initial_migration_count = target_app_fetch_migration_count(target);

    struct load_options load = drill->load;
    if (!load.address.length)
        load.address = target->address;
    /* A partly sent request cannot migrate, so pauses would determine the p99 that this scenario reports. */
    if (scenario->inject == inject_block && drill->block_path)
        load.send_pause = 0;
    load.duration = MAX_SCENARIO_DURATION_MS;
    load.source_count = target_app_get_source_count(target);
    if (load_start(&load, &run.client, err) < 0)
        return -err->code;
    await_baseline(&run);
    scenario->inject(&run);
    if (!run.closes_port)
        sleep_until(get_monotonic_usec() + drill->baseline_duration * 1000);
    struct trace trace;
    load_finish(run.client, &trace);

    AUTO_JSON json_t *events = run.closes_port ? nullptr : target_app_fetch_events(target, &seq);
    /* The counter of a new primary starts at 0. */
    bool has_migration_count =
        initial_migration_count >= 0 && !run.closes_port && target->primary_pid == primary_pid;
    run.migration_count =
        has_migration_count ? target_app_fetch_migration_count(target) - initial_migration_count : -1;
    *result = verdict_evaluate(&run, &trace, events);
    trace_deinit(&trace);
    /* A degraded app has no hang detection, so the next scenario starts a new instance. */
    if (target->resolved_config && (!run.recovered_us || run.leaves_degraded))
        isolated_instance_stop(target);
    return *result ? 0 : error_no_memory(err);
}
