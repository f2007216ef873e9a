#include "supervisor/model/canary_policy.h"

#include "supervisor/model/eligibility.h"
#include "supervisor/model/handlers.h"

/* The share doubles RAMP_STEP_COUNT times, up to that of any other worker. */
constexpr int RAMP_STEP_COUNT = 2;
constexpr msec_t MAX_RAMP_STEP_MS = 400;
/* Below this many requests a second, the canary gets half of them. */
constexpr uint64_t LOW_TRAFFIC_RATE = 30;
/* Inconclusive evidence extends a probation only while requests keep arriving. */
constexpr msec_t TRAFFIC_TIMEOUT_MS = 2000;

/* A request is slow if it is more than SLOW_BUCKET_DISTANCE buckets above the baseline's median, which is a
 * factor of 4 to 12, and if it takes over 25 ms. */
constexpr int SLOW_BUCKET_DISTANCE = 2;
constexpr int MIN_SLOW_BUCKET = 7;
constexpr int OVERDUE_BUCKET = 12; /* its upper bound is REQUEST_OVERDUE_MS */
constexpr double MIN_SLOW_RATE = 0.75;
constexpr uint64_t MIN_LATENCY_SAMPLE_COUNT = 4;
constexpr msec_t LATENCY_INTERVAL_MS = 1000;
/* How long a release may be slow while its caches and its JIT compiler warm up. */
constexpr msec_t WARM_UP_MS = 5000;

/* Old workers that have no history are observed before the canary starts, since it may take all their
 * connections. Each response extends that time, so an app with under 5 requests a second hardly waits. */
constexpr msec_t INITIAL_BASELINE_MS = 500;
constexpr msec_t BASELINE_MS_PER_RESPONSE = 200;
constexpr msec_t BASELINE_IDLE_TIMEOUT_MS = 2000;
/* Against fewer than 36 successes, no number of requests proves an error rate of 20%. */
constexpr uint64_t SUFFICIENT_BASELINE_COUNT = 50;

constexpr int CRASH_LOOP_COUNT = 3;

/* ---- Counts */

bool evaluation_is_active(const struct app_model *model)
{
    const struct release_evaluation *evaluation = &model->evaluation;
    bool is_same_release =
        evaluation->is_same_definition && model_is_restorable(model, evaluation->previous.number);
    return model->is_running && evaluation->generation == model_get_target_generation(model).number &&
           evaluation->generation != 0 && (model->rollout != ROLLOUT_NONE || !is_same_release);
}

static struct response_counts get_responses_since_ready(const struct worker_model *worker)
{
    return response_counts_subtract(worker->responses, worker->responses_before_ready);
}

struct response_counts evaluation_get_new_responses(const struct app_model *model)
{
    struct response_counts sum = model->evaluation.exited_new_responses;
    FOR_EACH (worker, model->workers)
        if (worker->generation == model->evaluation.generation && worker->phase != PHASE_STARTING)
            sum = response_counts_add(sum, get_responses_since_ready(worker));
    return sum;
}

struct response_counts evaluation_get_old_responses(const struct app_model *model)
{
    struct response_counts sum = model->evaluation.exited_old_responses;
    FOR_EACH (worker, model->workers)
        if (worker->generation == model->evaluation.previous.number)
            sum = response_counts_add(sum, worker->responses);
    return sum;
}

static struct response_counts get_concurrent_old_responses(const struct app_model *model)
{
    return response_counts_subtract(evaluation_get_old_responses(model),
                                    model->evaluation.old_responses_before_canary);
}

void evaluation_begin(struct app_model *model, const struct model_event *event, msec_t now)
{
    msec_t baseline_duration = MIN(INITIAL_BASELINE_MS, event->generation.config->probation / 4);
    model->evaluation = (struct release_evaluation){
        .generation = event->generation.number,
        .previous = model->stable,
        .previous_worker_count = model->worker_count,
        .is_same_definition = event->is_same_definition,
        /* A window after `drover rollback` could restore the release that the user has left. */
        .skips_window = event->is_rollback || event->generation.config->rollback_window == 0,
        .baseline_ends_at = event->needs_baseline ? now + baseline_duration : 0,
    };
    for (int slot = 0; slot < model->worker_count; slot++)
        model->evaluation.was_previous_crashing |= model->slots[slot].failure_count >= CRASH_LOOP_COUNT;
}

struct action model_on_restore_evaluation(struct app_model *model, const struct model_event *event, msec_t)
{
    model->evaluation = *event->evaluation;
    return NO_ACTION;
}

void evaluation_record_ready(struct app_model *model, struct worker_model *worker, msec_t now)
{
    worker->responses_before_ready = worker->responses;
    if (!model_is_canary(model, worker))
        return;
    model->evaluation.old_responses_before_canary = evaluation_get_old_responses(model);
    model->evaluation.canary_share = MAX(FULL_SHARE / (model->worker_count + 1) >> RAMP_STEP_COUNT, 1);
    model->evaluation.interval_started_at = now;
}

void evaluation_record_removal(struct app_model *model, const struct worker_model *worker)
{
    struct release_evaluation *evaluation = &model->evaluation;
    bool is_new = worker->generation == evaluation->generation;
    if (!is_new && worker->generation != evaluation->previous.number)
        return;
    struct response_counts *sum =
        is_new ? &evaluation->exited_new_responses : &evaluation->exited_old_responses;
    *sum = response_counts_add(*sum, is_new ? get_responses_since_ready(worker) : worker->responses);
    sum->overdue = 0;
}

static void extend_baseline(struct app_model *model, uint64_t response_count, msec_t now)
{
    struct release_evaluation *evaluation = &model->evaluation;
    if (model->rollout != ROLLOUT_CANARY || evaluation->skips_window || now >= evaluation->baseline_ends_at)
        return;
    msec_t extension = MIN(BASELINE_MS_PER_RESPONSE, model->candidate.config->probation / 10) *
                       (msec_t)MIN(response_count, SUFFICIENT_BASELINE_COUNT);
    evaluation->baseline_ends_at =
        MIN(evaluation->baseline_ends_at + extension, now + BASELINE_IDLE_TIMEOUT_MS);
}

/* The responses of a new worker count only while it is ready: it may answer 503 before and after. */
struct action model_on_responses_sampled(struct app_model *model, const struct model_event *event, msec_t now)
{
    struct worker_model *worker = event->worker;
    if (worker->generation == model->evaluation.generation && worker_model_is_stopping(worker))
        return NO_ACTION;
    if (worker->generation == model->evaluation.previous.number)
        extend_baseline(model, response_counts_subtract(event->responses, worker->responses).total, now);
    worker->responses = event->responses;
    if (worker->phase == PHASE_STARTING)
        worker->responses_before_ready = event->responses;
    return NO_ACTION;
}

/* ---- Traffic */

struct worker_model *canary_find_ready(const struct app_model *model)
{
    FOR_EACH (worker, model->rollout == ROLLOUT_CANARY ? model->workers : nullptr)
        if (model_is_canary(model, worker) && worker->phase == PHASE_READY)
            return worker;
    return nullptr;
}

bool canary_has_own_share(const struct app_model *model, const struct worker_model *worker)
{
    return model_is_canary(model, worker) && model->allows_overlap && !model_has_slot_affinity(model);
}

static uint64_t count_requests(struct response_counts counts)
{
    return response_counts_count_outcomes(counts) + counts.overdue;
}

bool canary_needs_traffic(const struct app_model *model)
{
    uint64_t canary_count = count_requests(evaluation_get_new_responses(model)),
             old_count = count_requests(get_concurrent_old_responses(model));
    return canary_count * FULL_SHARE < (canary_count + old_count) * (uint64_t)model->evaluation.canary_share;
}

static int compute_share(const struct app_model *model, const struct worker_model *canary,
                         struct response_counts responses, msec_t now)
{
    msec_t elapsed = now - canary->phase_started_at,
           step_count = elapsed / MAX(MIN(MAX_RAMP_STEP_MS, canary->config->probation / 4), 1);
    uint64_t request_count = count_requests(responses) + count_requests(get_concurrent_old_responses(model));
    bool is_inconclusive = model->evaluation.is_inconclusive;
    /* It is either loading or stuck, and the requests that already wait will show which. */
    if (is_inconclusive && responses.overdue >= MIN_FAILURE_COUNT && responses.overdue > responses.total)
        return 0;
    if (step_count > 0 && request_count * 1000 < LOW_TRAFFIC_RATE * (uint64_t)elapsed)
        return FULL_SHARE / 2;
    if (is_inconclusive && model->evaluation.canary_share > 0)
        return model->evaluation.canary_share;
    return MAX(FULL_SHARE / (model->worker_count + 1) >> MAX(RAMP_STEP_COUNT - step_count, 0), 1);
}

/* ---- Verdicts */

static enum comparison compare_to_baseline(struct evidence *evidence, enum defect defect,
                                           struct proportion sample, struct proportion concurrent,
                                           struct proportion lifetime)
{
    *evidence = (struct evidence){ defect, sample, proportion_select_baseline(concurrent, lifetime) };
    return proportion_compare(sample, evidence->baseline);
}

static enum comparison compare_failures(const struct app_model *model, enum defect defect,
                                        struct evidence *evidence)
{
    auto get_failures = defect == DEFECT_ERRORS ? response_counts_get_errors : response_counts_get_losses;
    return compare_to_baseline(evidence, defect, get_failures(evaluation_get_new_responses(model)),
                               get_failures(get_concurrent_old_responses(model)),
                               get_failures(evaluation_get_old_responses(model)));
}

static enum comparison compare_slow_requests(const struct app_model *model, struct response_counts responses,
                                             int bucket, struct evidence *evidence)
{
    static const int64_t bounds_us[] = { HISTOGRAM_BOUNDS_US };
    enum comparison comparison =
        compare_to_baseline(evidence, DEFECT_LATENCY, response_counts_get_slow(responses, bucket),
                            response_counts_get_slow(get_concurrent_old_responses(model), bucket),
                            response_counts_get_slow(evaluation_get_old_responses(model), bucket));
    evidence->latency_threshold = bounds_us[bucket] / 1000;
    return comparison;
}

/* A release is rejected if every interval is slow for longer than WARM_UP_MS. One that is not ends the test.
 */
static enum comparison compare_latency(struct app_model *model, struct evidence *evidence, msec_t now)
{
    struct release_evaluation *evaluation = &model->evaluation;
    struct response_counts old_responses = evaluation_get_old_responses(model),
                           responses = evaluation_get_new_responses(model);
    int bucket =
        MAX(response_counts_find_median_bucket(old_responses) + SLOW_BUCKET_DISTANCE, MIN_SLOW_BUCKET);
    if (evaluation->is_latency_accepted || old_responses.total < MIN_LATENCY_SAMPLE_COUNT ||
        bucket >= HISTOGRAM_BUCKETS - 1)
        return COMPARISON_NOT_WORSE;
    struct response_counts interval =
        response_counts_subtract(responses, evaluation->responses_before_interval);
    bool is_slow = compare_slow_requests(model, interval, bucket, evidence) != COMPARISON_NOT_WORSE &&
                   proportion_get_rate(evidence->sample) >= MIN_SLOW_RATE;
    if (interval.total < MIN_LATENCY_SAMPLE_COUNT ||
        now - evaluation->interval_started_at < LATENCY_INTERVAL_MS)
        return is_slow || evaluation->slow_since ? COMPARISON_INCONCLUSIVE : COMPARISON_NOT_WORSE;
    evaluation->responses_before_interval = responses;
    evaluation->interval_started_at = now;
    evaluation->is_latency_accepted = !is_slow;
    if (!is_slow)
        return COMPARISON_NOT_WORSE;
    evaluation->slow_since = evaluation->slow_since ?: now;
    return now - evaluation->slow_since < WARM_UP_MS
               ? COMPARISON_INCONCLUSIVE
               : compare_slow_requests(model, responses, bucket, evidence);
}

/* Sets `evidence` if the result is COMPARISON_WORSE. */
static enum comparison compare_releases(struct app_model *model, struct evidence *evidence, msec_t now)
{
    struct response_counts responses = evaluation_get_new_responses(model);
    enum comparison result = compare_failures(model, DEFECT_ERRORS, evidence);
    for (enum defect defect = DEFECT_LOSSES; defect <= DEFECT_LATENCY && result != COMPARISON_WORSE;
         defect++) {
        enum comparison comparison = defect == DEFECT_LOSSES ? compare_failures(model, defect, evidence)
                                                             : compare_latency(model, evidence, now);
        if (comparison != COMPARISON_NOT_WORSE)
            result = comparison;
    }
    if (result == COMPARISON_NOT_WORSE && responses.overdue > 0 &&
        compare_slow_requests(model, responses, OVERDUE_BUCKET, evidence) != COMPARISON_NOT_WORSE)
        return COMPARISON_INCONCLUSIVE;
    return result;
}

/* Replaces every worker of the evaluated generation, without a canary. */
static void restore_previous_release(struct app_model *model)
{
    const struct release_evaluation *evaluation = &model->evaluation;
    const struct app_config *config = evaluation->previous.config;
    /* Slots are reserved only for the previous count with the previous spares. */
    bool needs_previous_count = config->is_single_instance || config->spares > model->stable.config->spares;
    model->stable = model->candidate = evaluation->previous;
    model->rollout = ROLLOUT_BATCHES;
    model->count_after_rollout = -1;
    if (needs_previous_count)
        model_set_worker_count(model, evaluation->previous_worker_count);
    for (int slot = 0; slot < model->slot_capacity; slot++)
        model_clear_slot_failures(model, slot);
}

struct action evaluation_reject_release(struct app_model *model, struct evidence evidence)
{
    struct action action = { .type = ACTION_REJECT_RELEASE,
                             .generation = model_get_target_generation(model),
                             .stage = model->rollout,
                             .evidence = evidence };
    if (model_is_restorable(model, model->evaluation.previous.number))
        restore_previous_release(model);
    else if (model->rollout != ROLLOUT_NONE)
        model_roll_back(model, nullptr, 0);
    model->evaluation.generation = 0;
    return action;
}

bool evaluation_record_crash(struct app_model *model, const struct worker_model *worker)
{
    struct release_evaluation *evaluation = &model->evaluation;
    return evaluation_is_active(model) && worker->generation == evaluation->generation &&
           model->rollout == ROLLOUT_NONE && !evaluation->was_previous_crashing &&
           (++evaluation->crash_count >= CRASH_LOOP_COUNT || model->slots[worker->slot].is_respawn_disabled);
}

void evaluation_begin_window(struct app_model *model, msec_t now)
{
    model->evaluation.ends_at = now + model->stable.config->rollback_window;
    if (model->evaluation.skips_window)
        model->evaluation.generation = 0;
}

static struct action update_probation(struct app_model *model, struct worker_model *canary,
                                      enum comparison comparison, msec_t now)
{
    struct release_evaluation *evaluation = &model->evaluation;
    struct response_counts responses = evaluation_get_new_responses(model);
    if (count_requests(responses) != evaluation->last_request_count || responses.overdue > 0)
        evaluation->last_request_at = now;
    evaluation->last_request_count = count_requests(responses);
    bool was_inconclusive = evaluation->is_inconclusive;
    int previous_share = evaluation->canary_share;
    evaluation->is_inconclusive =
        comparison == COMPARISON_INCONCLUSIVE && now - evaluation->last_request_at < TRAFFIC_TIMEOUT_MS &&
        canary->config->probation > 0 &&
        now - canary->phase_started_at < canary->config->probation + MAX_PROBATION_EXTENSION_MS;
    evaluation->canary_share = compute_share(model, canary, responses, now);
    return evaluation->is_inconclusive != was_inconclusive || evaluation->canary_share != previous_share
               ? RECONCILE_ACTION
               : NO_ACTION;
}

struct action model_on_canary_checked(struct app_model *model, const struct model_event *event, msec_t now)
{
    struct release_evaluation *evaluation = &model->evaluation;
    if (!evaluation_is_active(model) || (model->rollout == ROLLOUT_NONE && now >= evaluation->ends_at)) {
        evaluation->generation = 0;
        return RECONCILE_ACTION;
    }
    if (evaluation->baseline_ends_at &&
        evaluation_get_old_responses(model).total >= SUFFICIENT_BASELINE_COUNT) {
        evaluation->baseline_ends_at = 0;
        return RECONCILE_ACTION;
    }
    struct worker_model *canary = canary_find_ready(model);
    if (!canary && model->rollout == ROLLOUT_CANARY)
        return NO_ACTION;
    struct evidence evidence;
    enum comparison comparison = compare_releases(model, &evidence, now);
    if (!canary)
        return comparison == COMPARISON_WORSE ? evaluation_reject_release(model, evidence) : NO_ACTION;
    if (comparison == COMPARISON_WORSE) {
        model_set_phase(model, canary, PHASE_DRAINING, STOP_REASON_ROLLBACK, now);
        struct action action = model_roll_back(model, canary, canary->slot);
        action.evidence = evidence;
        return action;
    }
    bool has_check_changed = canary->has_failing_check != event->has_failing_check;
    canary->has_failing_check = event->has_failing_check;
    struct action action = update_probation(model, canary, comparison, now);
    return has_check_changed ? RECONCILE_ACTION : action;
}
