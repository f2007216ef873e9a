#include "supervisor/lab/trace.h"

const char *request_outcome_get_name(enum request_outcome outcome)
{
    static const char *const names[OUTCOME_COUNT] = {
        [OUTCOME_OK] = "ok",           [OUTCOME_REFUSED] = "refused",       [OUTCOME_RESET] = "reset",
        [OUTCOME_TIMEOUT] = "timeout", [OUTCOME_BAD_STATUS] = "bad_status", [OUTCOME_UNSENT] = "unsent",
    };
    return names[outcome];
}

static int64_t get_completion_time(const struct request_sample *sample)
{
    return sample->due_us + sample->latency_us;
}

/* A time range, and the samples that may be due in it. */
struct window {
    const struct request_sample *first, *end;
    int64_t from_us, to_us;
};

static const struct request_sample *find_first_completed_from(const struct trace *trace, int64_t time_us)
{
    size_t low = 0, high = trace->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (get_completion_time(&trace->samples[middle]) < time_us)
            low = middle + 1;
        else
            high = middle;
    }
    return trace->samples + low;
}

static bool is_due_in(const struct window *window, const struct request_sample *sample)
{
    return sample->due_us >= window->from_us && sample->due_us < window->to_us;
}

/* Returns the latency of the successful response with zero-based `rank`. Radix selection avoids sorting a
 * copy. */
static uint32_t select_latency_at_rank(const struct window *window, int64_t rank)
{
    uint32_t prefix = 0, mask = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        int64_t counts[256] = {};
        for (const struct request_sample *sample = window->first; sample < window->end; sample++)
            if (sample->outcome == OUTCOME_OK && (sample->latency_us & mask) == prefix &&
                is_due_in(window, sample))
                counts[sample->latency_us >> shift & 255]++;
        uint32_t byte = 0;
        while (byte < 255 && rank >= counts[byte])
            rank -= counts[byte++];
        prefix |= byte << shift;
        mask |= 255U << shift;
    }
    return prefix;
}

static int64_t compute_percentile(const struct window *window, int64_t success_count, int thousandths)
{
    return success_count ? select_latency_at_rank(window, (success_count * thousandths + 999) / 1000 - 1) : 0;
}

static int64_t compute_max_response_gap(const struct window *window)
{
    int64_t max_gap_us = 0, previous_us = window->from_us;
    for (const struct request_sample *sample = window->first;
         sample < window->end && get_completion_time(sample) < window->to_us; sample++) {
        if (sample->outcome != OUTCOME_OK)
            continue;
        max_gap_us = MAX(max_gap_us, get_completion_time(sample) - previous_us);
        previous_us = get_completion_time(sample);
    }
    return MAX(max_gap_us, window->to_us - previous_us);
}

static uint32_t get_max_latency(const struct trace *trace)
{
    uint32_t max_latency_us = 0;
    for (size_t i = 0; i < trace->count; i++)
        max_latency_us = MAX(max_latency_us, trace->samples[i].latency_us);
    return max_latency_us;
}

static struct load_summary summarize_window(const struct trace *trace, int64_t from_us, int64_t to_us,
                                            uint32_t max_latency_us)
{
    struct load_summary summary = {};
    struct window window = { .from_us = MAX(from_us, trace->started_us),
                             .to_us = MIN(to_us, trace->stopped_us) };
    if (!trace->count || window.from_us >= window.to_us)
        return summary;
    window.first = find_first_completed_from(trace, window.from_us);
    window.end = find_first_completed_from(trace, window.to_us + max_latency_us);

    for (const struct request_sample *sample = window.first; sample < window.end; sample++) {
        if (!is_due_in(&window, sample))
            continue;
        summary.sent_count++;
        summary.outcome_counts[sample->outcome]++;
        summary.late_count += sample->is_late;
        summary.queued_count += sample->was_queued;
    }
    int64_t success_count = summary.outcome_counts[OUTCOME_OK];
    summary.lost_count = summary.sent_count - success_count;
    summary.responses_per_second = (double)success_count * 1e6 / (double)(window.to_us - window.from_us);
    summary.p50_us = compute_percentile(&window, success_count, 500);
    summary.p99_us = compute_percentile(&window, success_count, 990);
    summary.p999_us = compute_percentile(&window, success_count, 999);
    summary.max_us = compute_percentile(&window, success_count, 1000);
    summary.max_response_gap_us = compute_max_response_gap(&window);
    return summary;
}

struct load_summary trace_summarize_range(const struct trace *trace, int64_t from_us, int64_t to_us)
{
    return summarize_window(trace, from_us, to_us, get_max_latency(trace));
}

struct load_summary trace_summarize(const struct trace *trace)
{
    return trace_summarize_range(trace, trace->started_us, trace->stopped_us);
}

void trace_build_timeline(const struct trace *trace, struct load_summary *steps, size_t count)
{
    int64_t start = trace->started_us, duration_us = trace->stopped_us - start, step_count = (int64_t)count;
    uint32_t max_latency_us = get_max_latency(trace);
    for (int64_t i = 0; i < step_count; i++)
        steps[i] = summarize_window(trace, start + duration_us * i / step_count,
                                    start + duration_us * (i + 1) / step_count, max_latency_us);
}

int64_t trace_count_responses_in_range(const struct trace *trace, int64_t from_us, int64_t to_us)
{
    int64_t count = 0;
    const struct request_sample *end = find_first_completed_from(trace, to_us);
    for (const struct request_sample *sample = find_first_completed_from(trace, from_us); sample < end;
         sample++)
        count += sample->outcome == OUTCOME_OK;
    return count;
}

int64_t trace_count_slower_than(const struct trace *trace, int64_t latency_us)
{
    int64_t count = 0;
    for (size_t i = 0; i < trace->count; i++)
        count += trace->samples[i].latency_us > latency_us;
    return count;
}

const char *trace_describe_bottleneck(const struct trace *trace)
{
    struct load_summary summary = trace_summarize(trace);
    if (summary.outcome_counts[OUTCOME_UNSENT])
        return "the client ran out of descriptors, ports or memory, and could not send every request";
    if (trace->idle_us < (trace->stopped_us - trace->started_us) / 10)
        return "the client was almost never idle, so the app may be faster than this shows";
    if (summary.late_count > summary.sent_count / 100)
        return "the client fell behind its schedule, so the latencies include its own delay";
    return nullptr;
}

void trace_deinit(struct trace *trace)
{
    free(trace->samples);
    *trace = (struct trace){};
}
