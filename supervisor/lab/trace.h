/* The outcome of every request of a load, and statistics over any time range of it. Times are in
 * microseconds of CLOCK_MONOTONIC, so a caller can relate them to an injected fault. */
#pragma once

#include "common/util.h"

enum request_outcome {
    OUTCOME_OK,
    OUTCOME_REFUSED,
    OUTCOME_RESET, /* or closed before the response was complete */
    OUTCOME_TIMEOUT,
    OUTCOME_BAD_STATUS, /* or a response that is not HTTP */
    OUTCOME_UNSENT,     /* the client had no descriptor, port or memory */
    OUTCOME_COUNT,
};

struct request_sample {
    int64_t due_us;
    uint32_t latency_us; /* from due_us to completion */
    uint16_t status;
    uint8_t outcome;
    bool is_late : 1;    /* the client was behind schedule */
    bool was_queued : 1; /* every connection was busy when it was due */
};

struct trace {
    struct request_sample *samples; /* sorted by completion time */
    size_t count;
    int64_t started_us, stopped_us; /* of sending */
    int64_t connection_count;       /* total opened */
    int64_t cpu_us;                 /* used by the client thread */
    int64_t idle_us;                /* client time spent waiting for the app or the schedule */
};

struct load_summary {
    int64_t sent_count, lost_count, outcome_counts[OUTCOME_COUNT];
    int64_t late_count, queued_count;
    double responses_per_second;             /* successful responses only */
    int64_t p50_us, p99_us, p999_us, max_us; /* of successful responses; 0 if none */
    int64_t max_response_gap_us;             /* longest time without a successful response */
};

/* Returns "ok", "refused", "reset", "timeout", "bad_status" or "unsent". */
const char *request_outcome_get_name(enum request_outcome outcome);

struct load_summary trace_summarize(const struct trace *trace);
/* Summarizes the requests that were due in [`from_us`, `to_us`). */
struct load_summary trace_summarize_range(const struct trace *trace, int64_t from_us, int64_t to_us);
/* Divides the sending time into `count` equal intervals, and stores their summaries in `steps`. */
void trace_build_timeline(const struct trace *trace, struct load_summary *steps, size_t count);
/* Returns the number of successful responses received in [`from_us`, `to_us`), regardless of their due
 * time. */
int64_t trace_count_responses_in_range(const struct trace *trace, int64_t from_us, int64_t to_us);
/* Returns the number of requests, successful or not, that took longer than `latency_us`. */
int64_t trace_count_slower_than(const struct trace *trace, int64_t latency_us);
/* Returns a description of how the client limited the measurements, or nullptr if it did not. */
const char *trace_describe_bottleneck(const struct trace *trace);
void trace_deinit(struct trace *trace);
