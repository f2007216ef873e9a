/* The scenarios that kill, freeze or block workers. */
#include <signal.h>

#include "supervisor/config/health_limits.h"
#include "supervisor/config/timing.h"
#include "supervisor/lab/cleanup_process.h"
#include "supervisor/lab/scenario_run.h"

constexpr int CRASH_COUNT = 4;
constexpr int PAUSE_MS = 2000;
constexpr int MAX_HANG_MS = 60000; /* the longest hang_timeout that a drill waits for */
constexpr int EXIT_TIMEOUT_MS = 5000;

/* Adds a serving worker and its descendants to `target_worker`. Returns its slot, or -1. */
static int select_target_worker(struct scenario_run *run, struct process_set *target_worker)
{
    int64_t start_us = get_monotonic_usec();
    const json_t *worker;
    while (target_app_refresh_status(run->target, &(struct error){}) < 0 ||
           !(worker = target_app_select_worker(run->target))) {
        if (get_monotonic_usec() - start_us > EXIT_TIMEOUT_MS * 1000) {
            report_add_message(run->violations, "No worker was serving under this load, before any fault.");
            return -1;
        }
        sleep_poll_interval(start_us);
    }
    process_set_add_tree(target_worker, (pid_t)json_get_integer(worker, "pid"));
    return (int)json_get_integer(worker, "slot");
}

static bool signal_workers(struct scenario_run *run, const struct process_set *target_workers, int signal,
                           const char *marker)
{
    scenario_run_add_marker(run, marker);
    if (process_set_signal(target_workers, signal) > 0)
        return true;
    report_add_message(run->violations,
                       "The drill could not signal the worker: run it as the worker's user, or as root.");
    return false;
}

static bool kill_workers(struct scenario_run *run, const struct process_set *target_workers)
{
    int64_t from_us = get_monotonic_usec();
    if (!signal_workers(run, target_workers, SIGKILL, "killed"))
        return false;
    run->recovery_from_us = from_us;
    process_set_wait(target_workers, EXIT_TIMEOUT_MS);
    scenario_run_allow_losses(run, from_us, get_monotonic_usec());
    return true;
}

/* Earlier scenarios may count as consecutive failures, so even the first kill can be followed by a
 * backoff. */
static msec_t get_respawn_limit(const struct scenario_run *run, int failure_count)
{
    const struct app_config *config = &run->target->definition.config;
    return scenario_run_get_startup_limit(run) + config->restart_delay +
           MIN(config->backoff << failure_count, MAX_BACKOFF_MS);
}

void inject_kill_one(struct scenario_run *run)
{
    AUTO_PROCESS_SET struct process_set target_worker = {};
    int slot = select_target_worker(run, &target_worker);
    scenario_run_set_description(run, "SIGKILL to the worker in slot %d.", slot);
    run->recovery_limit = get_respawn_limit(run, 0);
    if (slot >= 0 && kill_workers(run, &target_worker))
        scenario_run_await_recovery(run, &target_worker);
}

void inject_kill_all(struct scenario_run *run)
{
    AUTO_PROCESS_SET struct process_set target_workers = {};
    target_app_refresh_status(run->target, &(struct error){});
    json_t *worker;
    size_t i;
    json_array_foreach (json_object_get(run->target->app_status, "workers"), i, worker)
        if (!worker_status_has_state(worker, "spare"))
            process_set_add_tree(&target_workers, (pid_t)json_get_integer(worker, "pid"));
    scenario_run_set_description(run, "SIGKILL to every serving worker at once.");
    run->recovery_limit = get_respawn_limit(run, 0);
    if (kill_workers(run, &target_workers))
        scenario_run_await_recovery(run, &target_workers);
}

/* Waits for the slot's next worker, ignoring a spare that serves the slot meanwhile. Returns its pid, or 0
 * on timeout. */
static pid_t await_replacement(struct scenario_run *run, int slot, pid_t killed_pid)
{
    do {
        json_t *worker;
        size_t i;
        json_array_foreach (json_object_get(run->target->app_status, "workers"), i, worker)
            if (json_get_integer(worker, "slot") == slot && json_get_integer(worker, "pid") != killed_pid &&
                worker_status_has_state(worker, "serving"))
                return (pid_t)json_get_integer(worker, "pid");
    } while (scenario_run_poll_status(run));
    run->recovered_us = 0;
    return 0;
}

void inject_crash_loop(struct scenario_run *run)
{
    AUTO_PROCESS_SET struct process_set target_worker = {};
    int slot = select_target_worker(run, &target_worker);
    scenario_run_set_description(
        run, "SIGKILL to slot %d, %d times, each as soon as it served again. Recovery counts from the last.",
        slot, CRASH_COUNT);
    run->recovery_limit = get_respawn_limit(run, CRASH_COUNT);
    for (int crash = 1; slot >= 0 && kill_workers(run, &target_worker); crash++) {
        if (!scenario_run_await_recovery(run, &target_worker) || crash == CRASH_COUNT)
            return;
        pid_t next = await_replacement(run, slot, target_worker.items[0].pid);
        if (!next)
            return;
        process_set_free(&target_worker);
        process_set_add_tree(&target_worker, next);
    }
}

/* Returns the time after which drover replaces an unresponsive worker; 0 if it never does. */
static msec_t get_hang_limit(const struct app_config *config)
{
    msec_t timeout = config->hang_timeout == SETTING_AUTO ? DEFAULT_HANG_TIMEOUT_MS : config->hang_timeout;
    if (config->runtime != RUNTIME_PLAIN || !app_config_has_health_check(config))
        return timeout;
    msec_t probe_limit = HEALTH_FAILURE_THRESHOLD * (config->health_interval + health_get_timeout(config));
    return MIN(probe_limit, timeout ?: probe_limit);
}

/* Records the first status in which the primary has stopped dispatching to a worker. */
static void record_detection(struct scenario_run *run)
{
    if (!run->detected_us && run->target->app_status && !target_app_is_fully_serving(run->target))
        run->detected_us = get_monotonic_usec();
}

static void recover_from_pause(struct scenario_run *run)
{
    scenario_run_add_marker(run, "runs again");
    run->recovery_from_us = get_monotonic_usec();
    scenario_run_await_recovery(run, nullptr);
}

/* The pause is shorter than the time after which the worker would be replaced. */
static void pause_worker(struct scenario_run *run, const char *reason)
{
    msec_t limit = get_hang_limit(&run->target->definition.config);
    msec_t duration = limit ? MIN(PAUSE_MS, limit / 3) : PAUSE_MS;
    AUTO_PROCESS_SET struct process_set target_worker = {};
    int slot = select_target_worker(run, &target_worker);
    scenario_run_set_description(run, "SIGSTOP to slot %d for %s, %s. Recovery counts from its end.", slot,
                                 format_microseconds(duration * 1000).text, reason);
    run->recovery_limit = scenario_run_get_startup_limit(run) + duration;
    cleanup_register_resume(&target_worker, duration + 1000);
    if (slot < 0 || !signal_workers(run, &target_worker, SIGSTOP, "stopped"))
        return;
    while (get_monotonic_usec() - run->fault_us < duration * 1000 && scenario_run_poll_status(run))
        record_detection(run);
    process_set_signal(&target_worker, SIGCONT);
    recover_from_pause(run);
}

void inject_block(struct scenario_run *run)
{
    struct load_options load = run->drill->load;
    if (!run->drill->block_path) {
        pause_worker(run, "since no --block-path names a route that blocks");
        return;
    }
    load = (struct load_options){ .address = run->target->address,
                                  .max_requests = 1,
                                  .max_connections = 1,
                                  .new_connections = true,
                                  .timeout = MAX_HANG_MS,
                                  .headers = load.headers,
                                  .path = run->drill->block_path };
    scenario_run_set_description(run, "One request for %.150s. Recovery counts from its response.",
                                 load.path);
    run->recovery_limit = scenario_run_get_startup_limit(run);
    struct load_client *blocking_client;
    struct error err;
    scenario_run_add_marker(run, "blocked");
    if (load_start(&load, &blocking_client, &err) < 0) {
        report_add_message(run->violations, "--block-path: %s", err.text);
        return;
    }
    while (!load_is_done(blocking_client)) {
        scenario_run_poll_status(run);
        record_detection(run);
    }
    load_abort(blocking_client);
    if (get_monotonic_usec() - run->fault_us < STALL_THRESHOLD_MS * 1000)
        report_add_message(run->violations,
                           "--block-path responded within %d ms, so it blocked nothing worth a drill.",
                           STALL_THRESHOLD_MS);
    recover_from_pause(run);
}

/* A spare can restore the capacity while the frozen worker stays, so this waits until drover stops it. */
static bool await_removal(struct scenario_run *run, pid_t frozen_pid)
{
    do {
        const json_t *worker = target_app_find_worker(run->target, frozen_pid);
        if (run->target->app_status && (!worker || worker_status_has_state(worker, "draining")))
            return true;
    } while (scenario_run_poll_status(run));
    return false;
}

void inject_freeze(struct scenario_run *run)
{
    const struct app_config *config = &run->target->definition.config;
    msec_t limit = get_hang_limit(config);
    if (!limit || limit > MAX_HANG_MS) {
        pause_worker(run, "since drover would not replace it within a minute");
        report_add_message(
            run->violations,
            "A frozen worker is not replaced within a minute: set hang_timeout to 60s or less.");
        return;
    }
    AUTO_PROCESS_SET struct process_set target_worker = {};
    int slot = select_target_worker(run, &target_worker);
    scenario_run_set_description(run, "SIGSTOP to slot %d, until drover replaced it.", slot);
    run->replaces_frozen = true;
    run->recovery_limit = limit + scenario_run_get_startup_limit(run);
    cleanup_register_resume(&target_worker, scenario_run_get_timeout(run));
    if (slot < 0 || !signal_workers(run, &target_worker, SIGSTOP, "frozen"))
        return;
    /* Connections that were handed off to the worker, or queued for a plain program, before the stall was
     * detected cannot be recovered. */
    bool keeps_queue = config->runtime == RUNTIME_PLAIN || config->dispatch == DISPATCH_ROUND_ROBIN;
    scenario_run_allow_losses(run, run->fault_us,
                              get_monotonic_usec() + (keeps_queue ? STALL_THRESHOLD_MS * 1000 : 1000));
    if (!run->drill->load.new_connections)
        run->held_connection_count = run->drill->load.max_connections;
    while (
        !run->detected_us && scenario_run_poll_status(run) &&
        worker_status_has_state(target_app_find_worker(run->target, target_worker.items[0].pid), "serving"))
        record_detection(run);
    if (scenario_run_await_recovery(run, &target_worker) && !await_removal(run, target_worker.items[0].pid))
        report_add_message(run->violations, "The frozen worker was not replaced.");
    /* These clients stay with the frozen worker until its replacement is ready. */
    if (config->sticky || config->port_per_worker)
        scenario_run_allow_losses(run, run->fault_us, get_monotonic_usec());
    /* SIGKILL rather than SIGCONT, because a worker that is really frozen never completes its requests. */
    if (run->recovered_us)
        process_set_signal(&target_worker, SIGKILL);
    else
        process_set_signal(&target_worker, SIGCONT);
}
