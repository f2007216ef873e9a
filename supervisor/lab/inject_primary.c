/* The scenarios that send a command or signal to the primary. */
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "supervisor/base/install_path.h"
#include "supervisor/lab/cleanup_process.h"
#include "supervisor/lab/faulty_server.h"
#include "supervisor/lab/isolated_instance.h"
#include "supervisor/lab/scenario_run.h"

constexpr int MAX_ADDED_WORKERS = 2;
constexpr int SLOWDOWN_FACTOR = 20;
constexpr int MIN_SLOW_RELEASE_DELAY_MS = 200;
/* Covers the longest probation extension, and three crashes of a faulty release. */
constexpr msec_t VERDICT_TIMEOUT_MS = 20000;
constexpr msec_t PRIMARY_RECOVERY_LIMIT_MS = 1000;

static msec_t get_stop_limit(const struct scenario_run *run)
{
    const struct app_config *config = &run->target->definition.config;
    return config->drain_timeout + config->kill_timeout;
}

static msec_t get_reload_limit(const struct scenario_run *run)
{
    const struct app_config *config = &run->target->definition.config;
    return (run->worker_count + config->spares) * scenario_run_get_startup_limit(run) + config->probation +
           get_stop_limit(run);
}

static int run_operation(struct scenario_run *run, json_t *request, struct error *err)
{
    return target_app_request(run->target, request, scenario_run_get_timeout(run), nullptr, err);
}

static json_t *make_reload_request(json_t *resolved_config)
{
    return json_pack("{ss sO ss}", "do", "apply", "plan", resolved_config, "renewal", "reload");
}

static void collect_workers(struct target_app *target, struct process_set *workers)
{
    target_app_refresh_status(target, &(struct error){});
    json_t *worker;
    size_t i;
    json_array_foreach (json_object_get(target->app_status, "workers"), i, worker)
        process_set_add(workers, (pid_t)json_get_integer(worker, "pid"));
}

static size_t count_serving(const struct target_app *target, const struct process_set *workers)
{
    size_t count = 0;
    for (size_t i = 0; i < workers->count; i++) {
        const json_t *worker = target_app_find_worker(target, workers->items[i].pid);
        count += worker && !worker_status_has_state(worker, "draining");
    }
    return count;
}

void inject_reload(struct scenario_run *run)
{
    struct target_app *target = run->target;
    AUTO_PROCESS_SET struct process_set old_workers = {};
    collect_workers(target, &old_workers);
    scenario_run_set_description(run, "Replaced every worker, as drover reload does.");
    run->recovery_limit = get_reload_limit(run);
    struct error err;
    json_t *request = target->resolved_config
                          ? make_reload_request(target->resolved_config)
                          : json_pack("{ss s[s] ss}", "do", "refresh", "apps", target->definition.config.name,
                                      "renewal", "reload");
    scenario_run_add_marker(run, "reload");
    bool has_succeeded = run_operation(run, request, &err) == 0;
    if (!has_succeeded)
        report_add_message(run->violations, "The reload failed: %s", err.text);
    if (scenario_run_await_recovery(run, nullptr) && has_succeeded && count_serving(target, &old_workers))
        report_add_message(run->violations, "The reload ended with an old worker still in service.");
    /* Requests are most likely to be lost while old workers stop, so the load continues until they have
     * exited. */
    if (has_succeeded)
        process_set_wait(&old_workers, get_stop_limit(run));
}

void inject_bad_release(struct scenario_run *run)
{
    AUTO_JSON json_t *resolved_config = isolated_instance_make_failing_config(run->target);
    scenario_run_set_description(run, "Reloaded to a program that exits 1 as it starts.");
    run->recovery_limit = get_reload_limit(run);
    struct error err;
    scenario_run_add_marker(run, "bad release");
    int result = run_operation(run, make_reload_request(resolved_config), &err);
    if (result == -EREMOTEIO) {
        run->detected_us = get_monotonic_usec();
        report_add_message(run->notes, "The reload reported: %s", err.text);
    } else {
        report_add_message(run->violations, "The release was not rejected%s%s.", result ? ": " : "",
                           result ? err.text : "");
    }
    scenario_run_await_recovery(run, nullptr);
    run->leaves_degraded = true;
}

static int measure_slow_release_delay(const struct scenario_run *run)
{
    struct load_options load = run->drill->load;
    load.address = run->target->address;
    load.max_requests = 10;
    load.send_pause = 0;
    struct trace trace;
    if (load_run(&load, &trace, &(struct error){}) < 0)
        return MIN_SLOW_RELEASE_DELAY_MS;
    int64_t delay = SLOWDOWN_FACTOR * trace_summarize(&trace).p50_us / 1000;
    trace_deinit(&trace);
    return (int)MAX(delay, MIN_SLOW_RELEASE_DELAY_MS);
}

/* Returns the app's config with a faulty server in place of its program. */
static json_t *make_faulty_config(const struct scenario_run *run)
{
    const char *name = run->scenario->name;
    struct path_buffer program = install_path_get("drover-tools");
    json_t *argv =
        json_pack("[s s s o o]", "drover-tools", FAULTY_SERVER_FLAG, name,
                  json_sprintf("%d", strcmp(name, "release-slow") == 0 ? measure_slow_release_delay(run) : 0),
                  json_sprintf("%d", run->drill->load.expected_status ?: 200));
    size_t index;
    json_t *listener;
    json_array_foreach (json_object_get(run->target->app_status, "listeners"), index, listener)
        if (!json_get_bool(listener, "datagram"))
            json_array_append(argv, json_object_get(listener, "asked"));
    json_t *resolved_config = json_deep_copy(run->target->resolved_config),
           *app = json_array_get(json_object_get(resolved_config, "apps"), 0);
    json_object_update_new(app, json_pack("{so so}", "program", json_from_text(program.text), "argv", argv));
    json_t *settings = json_object_get(app, "settings");
    json_object_set_new(settings, "runtime", json_string("plain"));
    static const char *const removed_keys[] = { "wait_ready", "socket_activation", "adopt",
                                                "health_command" };
    for (size_t i = 0; i < countof(removed_keys); i++)
        json_object_del(settings, removed_keys[i]);
    return resolved_config;
}

/* Returns whether a rollback event follows sequence number `seq` in time. */
static bool await_rollback(struct scenario_run *run, json_int_t seq)
{
    do {
        AUTO_JSON json_t *events = target_app_fetch_events(run->target, &seq);
        size_t index;
        json_t *event;
        json_array_foreach (events, index, event)
            if (strcmp(json_get_string(event, "kind") ?: "", "rollback") == 0) {
                report_add_message(run->notes, "The primary reported: %s", json_get_string(event, "text"));
                return true;
            }
    } while (scenario_run_poll_status(run));
    return false;
}

void inject_faulty_release(struct scenario_run *run)
{
    struct target_app *target = run->target;
    AUTO_JSON json_t *resolved_config = make_faulty_config(run);
    scenario_run_set_description(run,
                                 "Reloaded to a server with this defect, in place of the app's program. The "
                                 "requests that it was given count as in flight.");
    run->recovery_limit = 2 * get_reload_limit(run) + VERDICT_TIMEOUT_MS;
    run->serves_faulty_release = run->leaves_degraded = true;
    json_int_t seq = 0;
    json_decref(target_app_fetch_events(target, &seq));
    struct error err;
    scenario_run_add_marker(run, "bad release");
    int result = run_operation(run, make_reload_request(resolved_config), &err);
    if ((result < 0 && result != -EREMOTEIO) || !await_rollback(run, seq)) {
        report_add_message(run->violations, "The release was not rolled back%s%s.", result ? ": " : "",
                           result ? err.text : "");
        return;
    }
    run->detected_us = get_monotonic_usec();
    /* The rejected workers serve their connections until they have drained. */
    while (scenario_run_poll_status(run) && !run->recovered_us)
        if (target_app_is_converged(target))
            run->recovered_us = get_monotonic_usec();
}

static bool scale_to(struct scenario_run *run, int count, const char *marker)
{
    struct error err;
    scenario_run_add_marker(run, marker);
    const char *name = run->target->definition.config.name;
    if (run_operation(run, json_pack("{ss s[s] si}", "do", "scale", "apps", name, "count", count), &err) == 0)
        return true;
    report_add_message(run->violations, "Scaling to %d failed: %s", count, err.text);
    return false;
}

void inject_scale(struct scenario_run *run)
{
    struct target_app *target = run->target;
    int increased_count = run->worker_count + MIN(run->worker_count, MAX_ADDED_WORKERS);
    scenario_run_set_description(run, "Scaled from %d to %d, and back. Recovery counts from the scale-down.",
                                 run->worker_count, increased_count);
    run->recovery_limit = scenario_run_get_startup_limit(run) + get_stop_limit(run);
    if (!target->resolved_config)
        cleanup_register_scale(&target->paths, target->definition.config.name, run->worker_count);
    if (scale_to(run, increased_count, "up"))
        sleep_until(get_monotonic_usec() + run->drill->baseline_duration * 1000);
    run->recovery_from_us = get_monotonic_usec();
    if (scale_to(run, run->worker_count, "down"))
        cleanup_register_scale(&target->paths, "", 0);
    scenario_run_await_recovery(run, nullptr);
}

static json_int_t get_primary_number(const struct target_app *target, const char *key)
{
    return json_get_integer(json_object_get(target->status, "primary"), key);
}

void inject_upgrade(struct scenario_run *run)
{
    struct target_app *target = run->target;
    AUTO_PROCESS_SET struct process_set workers = {};
    collect_workers(target, &workers);
    json_int_t previous_count = get_primary_number(target, "upgrades");
    scenario_run_set_description(run, "The primary replaced its own program, as it does for drover upgrade.");
    run->recovery_limit = scenario_run_get_startup_limit(run);
    struct error err = {};
    scenario_run_add_marker(run, "upgrade");
    if (run_operation(run, json_pack("{ss}", "do", "upgrade"), &err) != -ECONNRESET)
        report_add_message(run->violations, "The upgrade failed: %s", err.text);
    else if (!scenario_run_await_recovery(run, nullptr))
        return;
    else if (get_primary_number(target, "upgrades") == previous_count)
        report_add_message(run->violations, "The primary does not report an upgrade.");
    else if (count_serving(target, &workers) < workers.count)
        report_add_message(run->violations, "A worker did not survive the upgrade.");
}

/* The load stops as soon as the port closes, because another process may bind it next. */
static bool await_exit(struct scenario_run *run, const struct process_set *processes)
{
    int64_t lost_count = load_get_lost_count(run->client);
    bool has_exited;
    while (!(has_exited = process_set_wait(processes, 1)) &&
           get_monotonic_usec() - run->fault_us < scenario_run_get_timeout(run) * 1000)
        if (load_get_lost_count(run->client) > lost_count)
            load_stop(run->client);
    load_stop(run->client);
    if (!has_exited) {
        report_add_message(run->violations, "Processes of the app were left running.");
        process_set_signal(processes, SIGKILL);
    }
    return has_exited;
}

void inject_kill_primary(struct scenario_run *run)
{
    struct target_app *target = run->target;
    AUTO_PROCESS_SET struct process_set workers = {};
    collect_workers(target, &workers);
    json_int_t previous_count = get_primary_number(target, "crashes");
    AUTO_PROCESS_SET struct process_set primary = {};
    process_set_add(&primary, (pid_t)get_primary_number(target, "pid"));
    scenario_run_set_description(
        run, "SIGKILL to the primary. The init process starts another, which takes over the workers.");
    run->recovery_limit = PRIMARY_RECOVERY_LIMIT_MS;
    scenario_run_add_marker(run, "killed");
    process_set_signal(&primary, SIGKILL);
    process_set_wait(&primary, PRIMARY_RECOVERY_LIMIT_MS);
    if (!scenario_run_await_recovery(run, nullptr))
        return;
    if (get_primary_number(target, "crashes") == previous_count)
        report_add_message(run->violations, "The primary does not report a crash.");
    else if (count_serving(target, &workers) < workers.count)
        report_add_message(run->violations, "A worker did not survive the crash.");
}

void inject_stop(struct scenario_run *run)
{
    struct target_app *target = run->target;
    AUTO_PROCESS_SET struct process_set processes = {};
    process_set_add_tree(&processes, target->primary_pid);
    struct primary_definition settings = {};
    (void)primary_definition_from_json(json_object_get(target->resolved_config, "settings"), &settings,
                                       &(struct error){});
    scenario_run_set_description(
        run, "SIGTERM to the primary. Recovery is the time until everything had exited; connections "
             "that were refused meanwhile are not counted.");
    run->recovery_limit =
        settings.config.shutdown_delay + get_stop_limit(run) + scenario_run_get_startup_limit(run);
    primary_definition_deinit(&settings);
    run->closes_port = true;
    scenario_run_add_marker(run, "stop");
    kill(target->primary_pid, SIGTERM);
    if (await_exit(run, &processes))
        run->recovered_us = get_monotonic_usec();
    int status = isolated_instance_stop(target);
    if (run->recovered_us && (!WIFEXITED(status) || WEXITSTATUS(status) != 0))
        report_add_message(run->violations, "The primary did not exit with status 0.");
}
