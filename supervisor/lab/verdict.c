#include "supervisor/lab/verdict.h"

constexpr int SLOW_THRESHOLD_US = 100000;
constexpr int MIN_FAULT_PHASE_US = 100000;
constexpr int MIN_TIMELINE_STEPS = 10;
constexpr int MAX_TIMELINE_STEPS = 100;
constexpr int SAMPLES_PER_STEP = 10;
constexpr size_t MAX_EVENTS = 20;

static int64_t remove_refused_samples(const struct scenario_run *run, struct trace *trace)
{
    size_t kept_count = 0, count = trace->count;
    int64_t last_due_us = trace->started_us;
    for (size_t i = 0; i < count; i++) {
        struct request_sample sample = trace->samples[i];
        if (sample.outcome == OUTCOME_REFUSED && sample.due_us + sample.latency_us >= run->fault_us)
            continue;
        last_due_us = MAX(last_due_us, sample.due_us);
        trace->samples[kept_count++] = sample;
    }
    trace->count = kept_count;
    trace->stopped_us = last_due_us + 1;
    return (int64_t)(count - kept_count);
}

static bool was_in_flight_at_fault(const struct scenario_run *run, const struct request_sample *sample)
{
    if (run->serves_faulty_release)
        return sample->outcome != OUTCOME_OK && sample->outcome != OUTCOME_REFUSED &&
               sample->due_us + sample->latency_us >= run->fault_us &&
               (!run->recovered_us || sample->due_us <= run->recovered_us);
    /* A killed process resets its connections immediately. Only those of a frozen process time out. */
    if (sample->outcome != OUTCOME_RESET && !(sample->outcome == OUTCOME_TIMEOUT && run->replaces_frozen))
        return false;
    for (size_t i = 0; i < run->loss_interval_count; i++)
        if (sample->due_us <= run->loss_intervals[i].to_us &&
            sample->due_us + sample->latency_us >= run->loss_intervals[i].from_us)
            return true;
    return false;
}

static int64_t count_allowed_losses(const struct scenario_run *run, const struct trace *trace)
{
    int64_t in_flight_count = 0, later_loss_count = 0;
    for (const struct request_sample *sample = trace->samples; sample < trace->samples + trace->count;
         sample++) {
        if (was_in_flight_at_fault(run, sample))
            in_flight_count++;
        else if (sample->outcome == OUTCOME_RESET || sample->outcome == OUTCOME_TIMEOUT)
            later_loss_count += sample->due_us >= run->fault_us;
    }
    return in_flight_count + MIN(later_loss_count, run->held_connection_count);
}

static bool is_lossless_scenario(const struct scenario_run *run)
{
    return run->loss_interval_count == 0 && !run->serves_faulty_release;
}

static msec_t get_recovery_limit(const struct scenario_run *run)
{
    msec_t user_limit = run->drill->limits.max_recovery;
    return user_limit == SETTING_AUTO ? run->recovery_limit : user_limit;
}

static struct scenario_findings compute_findings(struct scenario_run *run, const struct trace *trace)
{
    int limit = run->drill->limits.max_lost;
    struct scenario_findings findings = { .all = trace_summarize(trace),
                                          .baseline = trace_summarize_range(trace, 0, run->fault_us),
                                          .allowed_loss_count = count_allowed_losses(run, trace),
                                          .recovery_us = run->recovered_us
                                                             ? run->recovered_us - run->recovery_from_us
                                                             : -1 };
    for (const struct request_sample *sample = trace->samples; sample < trace->samples + trace->count;
         sample++)
        findings.lost_before_fault +=
            sample->outcome != OUTCOME_OK && sample->due_us + sample->latency_us < run->fault_us;
    findings.exceeds_loss_limit =
        findings.all.lost_count > (limit == SETTING_AUTO ? findings.allowed_loss_count : limit);
    findings.exceeds_recovery_limit =
        findings.recovery_us < 0 || findings.recovery_us > get_recovery_limit(run) * 1000;

    long long lost = findings.all.lost_count, sent = findings.all.sent_count;
    if (findings.exceeds_loss_limit && limit == SETTING_AUTO && !is_lossless_scenario(run))
        report_add_message(run->violations,
                           "Lost %lld of %lld requests, and only %lld of those were in flight at the fault.",
                           lost, sent, (long long)findings.allowed_loss_count);
    else if (findings.exceeds_loss_limit)
        report_add_message(run->violations, "Lost %lld of %lld requests; the limit is %d.", lost, sent,
                           MAX(limit, 0));
    if (findings.recovery_us < 0)
        report_add_message(run->violations, "The app did not return to full capacity.");
    else if (findings.exceeds_recovery_limit)
        report_add_message(run->violations, "Recovery took %s; the limit is %s.",
                           format_microseconds(findings.recovery_us).text,
                           format_microseconds(get_recovery_limit(run) * 1000).text);
    return findings;
}

static json_t *latency_to_json(const struct load_summary *summary, int64_t latency_us)
{
    return summary->outcome_counts[OUTCOME_OK] ? json_integer(latency_us) : json_null();
}

static json_t *compute_p99(const struct trace *trace, int64_t from_us, int64_t to_us)
{
    struct load_summary summary = trace_summarize_range(trace, from_us, to_us);
    return latency_to_json(&summary, summary.p99_us);
}

/* The "during" phase starts at the due time of the oldest request that was in flight at the fault. */
static json_t *compute_p99_by_phase(const struct scenario_run *run, const struct trace *trace)
{
    int64_t begin_us = run->fault_us;
    for (const struct request_sample *sample = trace->samples; sample < trace->samples + trace->count;
         sample++)
        if (sample->due_us + sample->latency_us >= run->fault_us)
            begin_us = MIN(begin_us, sample->due_us);
    int64_t end_us = run->recovered_us ? MAX(run->recovered_us, run->fault_us + MIN_FAULT_PHASE_US) : NEVER;
    return json_pack("{so so so}", "before", compute_p99(trace, 0, begin_us), "during",
                     compute_p99(trace, begin_us, end_us), "after", compute_p99(trace, end_us, NEVER));
}

/* Summarizes the requests that were due during the block. The blocking request is not in `trace`. */
static json_t *block_to_json(const struct scenario_run *run, const struct trace *trace)
{
    if (run->scenario->inject != inject_block || run->recovery_from_us <= run->fault_us)
        return json_null();
    struct load_summary summary = trace_summarize_range(trace, run->fault_us, run->recovery_from_us);
    return json_pack(
        "{sI sI so so so}", "duration_us", (json_int_t)(run->recovery_from_us - run->fault_us), "sent",
        (json_int_t)summary.sent_count, "p50_us", latency_to_json(&summary, summary.p50_us), "p99_us",
        latency_to_json(&summary, summary.p99_us), "max_us", latency_to_json(&summary, summary.max_us));
}

/* Successes are counted at their completion time, so that a response gap is visible. All other values are
 * counted at the due time. */
static json_t *timeline_to_json(const struct trace *trace)
{
    size_t count = MIN(MAX(trace->count / SAMPLES_PER_STEP, MIN_TIMELINE_STEPS), MAX_TIMELINE_STEPS);
    int64_t span_us = trace->stopped_us - trace->started_us;
    struct load_summary steps[MAX_TIMELINE_STEPS];
    trace_build_timeline(trace, steps, count);
    json_t *list = json_array();
    for (int64_t i = 0, step_count = (int64_t)count; i < step_count; i++) {
        const struct load_summary *step = &steps[i];
        json_int_t success_count =
            trace_count_responses_in_range(trace, trace->started_us + span_us * i / step_count,
                                           trace->started_us + span_us * (i + 1) / step_count);
        json_array_append_new(list, json_pack("{sI sI so so}", "answered", success_count, "lost",
                                              (json_int_t)step->lost_count, "p50_us",
                                              latency_to_json(step, step->p50_us), "p99_us",
                                              latency_to_json(step, step->p99_us)));
    }
    return list;
}

/* The wait for the first response does not count as a gap. */
static int64_t compute_max_response_gap(const struct scenario_run *run, const struct trace *trace)
{
    int64_t first_us = trace->count ? trace->samples[0].due_us + trace->samples[0].latency_us : 0;
    return trace_summarize_range(trace, MIN(first_us, run->fault_us), NEVER).max_response_gap_us;
}

static json_t *markers_to_json(const struct scenario_run *run, const struct trace *trace)
{
    json_t *list = json_array(), *marker;
    size_t i;
    json_array_foreach (run->markers, i, marker)
        json_array_append_new(list,
                              json_pack("{sI sO}", "at_us",
                                        json_integer_value(json_array_get(marker, 0)) - trace->started_us,
                                        "text", json_array_get(marker, 1)));
    return list;
}

static json_t *loss_causes_to_json(const struct load_summary *summary)
{
    json_t *causes = json_object();
    for (enum request_outcome outcome = OUTCOME_OK + 1; outcome < OUTCOME_COUNT; outcome++)
        json_object_set_new(causes, request_outcome_get_name(outcome),
                            json_integer(summary->outcome_counts[outcome]));
    return causes;
}

static json_t *events_to_json(json_t *events)
{
    json_t *texts = json_array();
    for (size_t i = 0; i < MIN(json_array_size(events), MAX_EVENTS); i++) {
        const json_t *event = json_array_get(events, i);
        report_add_message(texts, "%s: %s", get_text_member(event, "kind"), get_text_member(event, "text"));
    }
    return texts;
}

static void add_notes(struct scenario_run *run, const struct trace *trace,
                      const struct scenario_findings *findings)
{
    const char *bottleneck = trace_describe_bottleneck(trace);
    if (bottleneck)
        report_add_message(run->notes, "Note that %s.", bottleneck);
    if (findings->baseline.queued_count > findings->baseline.sent_count / 100)
        report_add_message(run->notes, "Even before the fault, requests waited for a free connection: raise "
                                       "--connections or lower --rate.");
}

json_t *verdict_evaluate(struct scenario_run *run, struct trace *trace, json_t *events)
{
    if (!run->fault_us)
        run->fault_us = trace->stopped_us;
    int64_t refused_count = run->closes_port ? remove_refused_samples(run, trace) : 0;
    struct scenario_findings findings = compute_findings(run, trace);
    json_t *advice = json_array();
    if (findings.exceeds_loss_limit || findings.exceeds_recovery_limit)
        advice_generate(run, &findings, advice);
    add_notes(run, trace, &findings);

    int limit = run->drill->limits.max_lost;
    const struct {
        const char *key;
        int64_t value;
    } measurements[] = {
        { "sent", findings.all.sent_count },
        { "lost", findings.all.lost_count },
        { "lost_in_flight", findings.allowed_loss_count },
        { "max_lost", limit == SETTING_AUTO && is_lossless_scenario(run) ? 0 : limit },
        { "turned_away", refused_count },
        { "migrations", run->migration_count },
        { "slow", trace_count_slower_than(trace, SLOW_THRESHOLD_US) },
        { "detect_us", run->detected_us ? run->detected_us - run->fault_us : -1 },
        { "recovery_us", findings.recovery_us },
        { "max_recovery_us", get_recovery_limit(run) * 1000 },
        { "silence_us", compute_max_response_gap(run, trace) },
        { "slowest_us", findings.all.max_us },
        { "load_us", trace->stopped_us - trace->started_us },
        { "recovered_at_us", run->recovered_us ? run->recovered_us - trace->started_us : -1 },
    };
    json_t *result =
        json_pack("{ss ss so sb sO so sO}", "name", run->scenario->name, "title", run->scenario->title, "how",
                  json_from_text(run->description), "passed", json_array_size(run->violations) == 0, "misses",
                  run->violations, "advice", advice, "notes", run->notes);
    for (size_t i = 0; i < countof(measurements); i++)
        json_object_set_new(result, measurements[i].key, json_from_optional_count(measurements[i].value));
    json_object_update_new(
        result, json_pack("{so so so so so}", "lost_by_cause", loss_causes_to_json(&findings.all), "p99_us",
                          compute_p99_by_phase(run, trace), "events", events_to_json(events), "marks",
                          markers_to_json(run, trace), "timeline", timeline_to_json(trace)));
    json_object_set_new(result, "block", block_to_json(run, trace));
    return result;
}
