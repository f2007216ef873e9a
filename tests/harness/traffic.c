/* Background load from the drill's load client, which is stopped when the test ends. */
#include "tests/harness/internal.h"

constexpr int REQUESTS_AFTER_FAULT = 20;

static void traffic_free(void *context)
{
    struct traffic *traffic = context;
    load_abort(traffic->client);
    trace_deinit(&traffic->trace);
    free(traffic);
}

struct traffic *traffic_start(int port, struct load_options load)
{
    struct error err;
    struct traffic *traffic = calloc(1, sizeof *traffic);
    if (!traffic)
        FAIL("out of memory");
    add_test_cleanup(traffic_free, traffic);
    if (!load.timeout)
        load.timeout = DEFAULT_TIMEOUT_MS;
    if ((!load.address.length && address_parse(format_text("127.0.0.1:%d", port), &load.address, &err) < 0) ||
        load_start(&load, &traffic->client, &err) < 0)
        FAIL("start the load: %s", err.text);
    traffic_wait(traffic, 1);
    return traffic;
}

static int64_t count_completed_requests(const struct traffic *traffic)
{
    return load_get_success_count(traffic->client) + load_get_lost_count(traffic->client);
}

void traffic_wait(struct traffic *traffic, int64_t count)
{
    int64_t target_count = count_completed_requests(traffic) + count;
    WAIT_UNTIL_WITHIN(2 * DEFAULT_TIMEOUT_MS,
                      count_completed_requests(traffic) >= target_count || load_is_done(traffic->client));
}

struct load_summary traffic_finish(struct traffic *traffic)
{
    traffic_wait(traffic, REQUESTS_AFTER_FAULT);
    load_finish(traffic->client, &traffic->trace);
    traffic->client = nullptr;
    return trace_summarize(&traffic->trace);
}

void harness_assert_no_loss(struct load_summary summary, const char *file, int line)
{
    if (summary.sent_count > 0 && summary.lost_count == 0)
        return;
    const char *counts = "";
    for (int outcome_index = 0; outcome_index < OUTCOME_COUNT; outcome_index++)
        counts = format_text("%s %s=%ld", counts, request_outcome_get_name(outcome_index),
                             (long)summary.outcome_counts[outcome_index]);
    harness_fail(file, line, "lost %ld of %ld requests:%s", (long)summary.lost_count,
                 (long)summary.sent_count, counts);
}
