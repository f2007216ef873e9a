/* Suggests changes after a failed scenario, based on the type of failure and the app's settings. */
#include "supervisor/lab/verdict.h"

static void advise_on_slow_recovery(const struct scenario_run *run, const struct scenario_findings *findings,
                                    json_t *advice)
{
    const struct app_config *config = &run->target->definition.config;
    int64_t startup_us =
        run->target->resolved_config ? run->target->startup_duration * 1000 : findings->recovery_us;
    bool kills_all = run->scenario->inject == inject_kill_all;
    int spare_count = kills_all ? run->worker_count : 1;

    if (run->scenario->kills_workers &&
        (!config->autorestart || (findings->recovery_us < 0 && config->max_restarts)))
        report_add_message(advice, "Respawning is disabled: set %s.",
                           config->autorestart ? "max_restarts = 0" : "autorestart = true");
    else if (run->scenario->kills_workers && config->restart_delay * 1000 > startup_us)
        report_add_message(advice, "Every respawn waits for restart_delay: set it to 0.");
    else if (config->is_single_instance &&
             (run->scenario->kills_workers || run->scenario->inject == inject_reload))
        report_add_message(
            advice, "Requests wait while a single-instance app boots. If two copies may run at once, set %s.",
            run->scenario->kills_workers ? "spares = 1" : "workers = 1");
    else if (run->scenario->kills_workers && startup_us > 0 && config->spares < spare_count)
        report_add_message(
            advice, "Your app boots in %s: set spares = %d, so that a booted worker takes over at once.",
            format_microseconds(startup_us).text, spare_count);
    else if (run->replaces_frozen)
        report_add_message(advice, "A frozen worker is replaced only after a time: lower %s.",
                           config->runtime == RUNTIME_PLAIN && app_config_has_health_check(config)
                               ? "health_interval"
                               : "hang_timeout");
    else if (run->scenario->inject == inject_reload)
        report_add_message(
            advice,
            "A reload waits %s of probation, and then for each batch to boot: lower probation, "
            "or raise batch.",
            format_microseconds(config->probation * 1000).text);
    else if (findings->recovery_us >= config->kill_timeout * 1000)
        report_add_message(
            advice, "A worker seems to outlast its stop signal until kill_timeout: make the app exit on "
                    "that signal, or set stop_signal to one that it handles.");
}

static void advise_on_loss(const struct scenario_run *run, const struct scenario_findings *findings,
                           json_t *advice)
{
    const struct app_config *config = &run->target->definition.config;
    const struct load_options *load = &run->drill->load;
    const int64_t *outcomes = findings->all.outcome_counts;
    bool is_stall_scenario = run->scenario->inject == inject_freeze || run->scenario->inject == inject_block;

    if (outcomes[OUTCOME_UNSENT])
        report_add_message(advice,
                           "The client could not send every request: lower --rate, or raise `ulimit -n`.");
    else if (findings->allowed_loss_count == findings->all.lost_count)
        report_add_message(
            advice, "These requests were inside the process when it failed, where no supervisor can save "
                    "them: let clients or a proxy retry, or raise --max-lost.");
    else if (findings->lost_before_fault)
        report_add_message(advice,
                           "Some were lost before any fault, so the app drops requests by itself: check "
                           "its errors, or lower --rate if it is overloaded.");
    else if (outcomes[OUTCOME_BAD_STATUS])
        report_add_message(
            advice, "A worker responded with errors. If it listens before it can serve, set wait_ready, "
                    "health_url or health_command; if it fails as it stops, close its resources only after "
                    "its server.");
    else if (outcomes[OUTCOME_TIMEOUT] && is_stall_scenario && run->worker_count == 1)
        report_add_message(
            advice, "With one worker there is no other to dispatch to while it stalls: set workers = 2.");
    else if (outcomes[OUTCOME_TIMEOUT] && !run->scenario->kills_workers)
        report_add_message(
            advice,
            "Requests waited for longer than %s: add workers, or raise --request-timeout if your "
            "clients wait longer.",
            format_microseconds(load->timeout * 1000).text);
    else if (outcomes[OUTCOME_RESET] && config->runtime == RUNTIME_PLAIN && !load->new_connections)
        report_add_message(
            advice, "A plain program's keep-alive connections are drained by tracing it: check with `drover "
                    "doctor` that tracing is allowed, and raise drain_timeout above your slowest request.");
    else if (outcomes[OUTCOME_RESET] && !run->scenario->kills_workers)
        report_add_message(advice,
                           "Connections closed in mid-request: raise drain_timeout (%s) above your slowest "
                           "request, and let the app finish its requests before it exits.",
                           format_microseconds(config->drain_timeout * 1000).text);
}

void advice_generate(const struct scenario_run *run, const struct scenario_findings *findings, json_t *advice)
{
    bool has_startup_timeouts = run->scenario->kills_workers && findings->all.outcome_counts[OUTCOME_TIMEOUT];
    if (findings->exceeds_loss_limit)
        advise_on_loss(run, findings, advice);
    if (findings->exceeds_recovery_limit || has_startup_timeouts)
        advise_on_slow_recovery(run, findings, advice);
    if (!json_array_size(advice))
        report_add_message(
            advice, "No setting explains this. The primary's events, in the report that --html or --json "
                    "gives, show what it observed.");
}
