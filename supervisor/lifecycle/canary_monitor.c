#include "supervisor/lifecycle/canary_monitor.h"

#include <inttypes.h>

#include "supervisor/base/clock.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/dispatch/balance.h"
#include "supervisor/health/health.h"
#include "supervisor/lifecycle/failure.h"
#include "supervisor/lifecycle/waiters.h"
#include "supervisor/model/canary_policy.h"

/* At 200 requests a second, two more requests fail between checks. */
constexpr msec_t CANARY_CHECK_INTERVAL_MS = 10;
constexpr msec_t SHEDDING_INTERVAL_MS = 100;
/* Of each generation. Each needs a tracer process. */
constexpr int MAX_OBSERVED_WORKERS = 8;

static ev_timer check_timer;

void canary_sample_worker(struct worker *worker)
{
    if (evaluation_is_active(&worker->app->model))
        app_apply_event(worker->app, &(struct model_event){
                                         .type = MODEL_EVENT_RESPONSES_SAMPLED,
                                         .worker = &worker->model,
                                         .responses = response_counts_from_totals(&worker->stats->totals) });
}

void canary_sample_responses(struct app *app)
{
    FOR_EACH (worker, evaluation_is_active(&app->model) ? app->model.workers : nullptr)
        canary_sample_worker(worker_from_model(worker));
}

static void update_observation(struct app *app)
{
    const struct app_model *model = &app->model;
    bool is_enabled = evaluation_is_active(model) && model_get_target_generation(model).config->probation > 0;
    int old_count = 0, new_count = 0;
    FOR_EACH (worker_model, model->workers) {
        struct worker *worker = worker_from_model(worker_model);
        if (!worker->runtime->set_responses_observed || worker_model->phase != PHASE_READY)
            continue;
        bool is_new = worker_model->generation == model->evaluation.generation;
        worker->runtime->set_responses_observed(
            worker, is_enabled && worker->listeners && !worker_model->is_disconnected &&
                        ++*(is_new ? &new_count : &old_count) <= MAX_OBSERVED_WORKERS);
    }
}

static void describe_evidence(const struct evidence *evidence, struct buffer *text)
{
    static const char *const verbs[] = { [DEFECT_ERRORS] = "responded with 5xx to",
                                         [DEFECT_LOSSES] = "dropped or left unanswered" };
    if (evidence->defect == DEFECT_LATENCY)
        buffer_printf(text, "took over %lld ms for", (long long)evidence->latency_threshold);
    else
        buffer_puts(text, verbs[evidence->defect]);
    buffer_printf(text, " %" PRIu64 " of %" PRIu64 " requests (%.0f%%), ", evidence->sample.count,
                  evidence->sample.total, 100 * proportion_get_rate(evidence->sample));
    if (evidence->baseline.total == 0)
        buffer_puts(text, "and no request to the previous release was seen");
    else
        buffer_printf(text, "against %" PRIu64 " of %" PRIu64 " (%.0f%%) for the previous release",
                      evidence->baseline.count, evidence->baseline.total,
                      100 * proportion_get_rate(evidence->baseline));
}

/* A Node canary whose first requests arrived late in its probation waits until they can count as overdue. */
static bool awaits_first_response(const struct worker *canary)
{
    const struct worker_model *model = &canary->model;
    return model->config->probation > 0 && canary->stats->totals.requests > 0 &&
           response_counts_count_outcomes(model->responses) == 0 &&
           clock_get_ms() - model->phase_started_at < model->config->probation + 2 * REQUEST_OVERDUE_MS;
}

static bool has_failing_check(const struct worker *canary)
{
    /* An overloaded plain worker always has a backlog, and passes as long as its accept queue moves. */
    return (canary->runtime->supports_ping ? canary->model.is_unresponsive : worker_is_stalled(canary)) ||
           health_get_failure(canary) || awaits_first_response(canary);
}

void canary_check(struct app *app)
{
    if (app->model.evaluation.generation == 0)
        return;
    const struct worker_model *canary = canary_find_ready(&app->model);
    canary_sample_responses(app);
    struct action action = app_apply_event(
        app,
        &(struct model_event){ .type = MODEL_EVENT_CANARY_CHECKED,
                               .has_failing_check = canary && has_failing_check(worker_from_model(canary)) });
    update_observation(app);
    if (action.type != ACTION_ROLL_BACK && action.type != ACTION_REJECT_RELEASE)
        return;
    AUTO_BUFFER struct buffer description = {};
    describe_evidence(&action.evidence, &description);
    failure_execute_action(app, &action, buffer_get_text(&description));
}

static void on_check_timer(struct ev_loop *loop, ev_timer *timer, int)
{
    static msec_t shed_at;
    bool has_canary = false, is_shedding_due = clock_get_ms() - shed_at >= SHEDDING_INTERVAL_MS;
    if (is_shedding_due)
        shed_at = clock_get_ms();
    FOR_EACH (app, apps_get_first()) {
        if (app->model.rollout != ROLLOUT_CANARY)
            continue;
        has_canary = true;
        canary_check(app);
        if (is_shedding_due || app->model.rollout != ROLLOUT_CANARY)
            balance_update_canary_traffic(app);
    }
    if (!has_canary)
        ev_timer_stop(loop, timer);
}

void canary_update_monitoring(struct app *app)
{
    update_observation(app);
    if (app->model.rollout != ROLLOUT_CANARY || ev_is_active(&check_timer) || ev_is_pending(&check_timer))
        return;
    ev_timer_init(&check_timer, on_check_timer, 0, msec_to_seconds(CANARY_CHECK_INTERVAL_MS));
    ev_timer_again(EV_DEFAULT, &check_timer);
}

void canary_report_passed(const struct worker *canary)
{
    struct app *app = canary->app;
    struct response_counts responses = evaluation_get_new_responses(&app->model);
    uint64_t count = response_counts_count_outcomes(responses),
             failure_count = responses.errors + response_counts_get_losses(responses).count;
    if (!canary->listeners)
        waiters_report_progress(app, "the canary kept running");
    else if (count == 0 && canary->runtime->set_responses_observed && app->tracing_error[0])
        waiters_report_progress(app, "the canary kept running, but its responses could not be observed: %s",
                                app->tracing_error);
    else if (count == 0)
        waiters_report_progress(
            app, "the canary kept running, but had too little traffic to evaluate: no HTTP request was seen");
    else
        waiters_report_progress(
            app, "the canary %s: it had %" PRIu64 " request%s, of which %" PRIu64 " failed",
            count < CANARY_MIN_RESPONSES ? "kept running, but had too little traffic to evaluate" : "passed",
            count, count == 1 ? "" : "s", failure_count);
}
