#include "worker/src/http/unanswered.h"

/* Returns 0 unless `request` is complete, awaits the head of its response, and has not been counted. */
static msec_t get_wait_time(const struct drover_request *request)
{
    return request && request->parser.is_complete && !request->exchange.status &&
                   !request->exchange.is_unanswered
               ? (get_time_us() - request->exchange.started_at_us) / 1000
               : 0;
}

static void count_unanswered(struct drover_request *request)
{
    request->exchange.is_unanswered = true;
    runtime.stats->totals.unanswered++;
}

bool unanswered_check_connection(struct drover_connection *connection)
{
    msec_t wait_time = get_wait_time(connection->state);
    if (wait_time >= REQUEST_UNANSWERED_MS)
        count_unanswered(connection->state);
    return wait_time >= REQUEST_OVERDUE_MS && wait_time < REQUEST_UNANSWERED_MS;
}

void unanswered_record_disconnect(struct drover_request *request)
{
    if (get_wait_time(request) >= REQUEST_ABANDONED_MS)
        count_unanswered(request);
}
