#include "supervisor/tracer/response_report.h"

#include <poll.h>
#include <string.h>

#include "common/stats.h"
#include "supervisor/tracer/tracer.h"

constexpr msec_t MIN_REPORT_INTERVAL_MS = 5;

static struct worker_totals increments; /* since the last report; `overdue` is the current value */
static uint64_t reported_overdue;

void response_report_record_response(struct http_observer *, int status, msec_t request_started_at)
{
    increments.responses[MIN(status / 100, 5) - 1]++;
    histogram_observe(&increments.duration, (uint64_t)(tracer_get_time_ms() - request_started_at) * 1000);
}

/* Returns how long the connection's oldest request has awaited its response, or -1 if none does or it has
 * been counted. */
static msec_t get_wait_time(const struct traced_connection *connection)
{
    msec_t started_at = http_observer_get_wait_start(&connection->http);
    return started_at && started_at != connection->counted_request_at ? tracer_get_time_ms() - started_at
                                                                      : -1;
}

static void count_request(struct traced_connection *connection, uint64_t *counter)
{
    connection->counted_request_at = http_observer_get_wait_start(&connection->http);
    (*counter)++;
}

/* Returns POLLRDHUP once the client has sent a FIN, and also POLLHUP after an RST. */
static int poll_hangup_events(const struct traced_connection *connection, pid_t pid, int fd)
{
    AUTO_CLOSE int copy = connection_copy_socket(connection, pid, fd);
    struct pollfd entry = { copy, POLLRDHUP };
    return poll(&entry, 1, 0) > 0 ? entry.revents : 0;
}

/* A program can learn that its client left without a read or a write: from epoll or SO_ERROR, for example. */
void response_report_check_client(struct traced_connection *connection, pid_t pid, int fd)
{
    if (!connection->is_closed_by_client && get_wait_time(connection) >= 0)
        connection->is_closed_by_client = poll_hangup_events(connection, pid, fd) != 0;
}

/* A process that forks a handler closes its own descriptor before any request is read. */
void response_report_record_close(struct traced_connection *connection)
{
    msec_t wait_time = get_wait_time(connection);
    if (wait_time >= REQUEST_ABANDONED_MS || (wait_time >= 0 && !connection->is_closed_by_client))
        count_request(connection,
                      connection->is_closed_by_client ? &increments.unanswered : &increments.dropped);
    else if (wait_time >= 0)
        connection->counted_request_at = http_observer_get_wait_start(&connection->http);
}

static void check_connection(struct traced_connection *connection, pid_t pid, int fd)
{
    msec_t wait_time = get_wait_time(connection);
    if (wait_time < 0)
        return;
    int events = poll_hangup_events(connection, pid, fd);
    if (events & POLLHUP) {
        /* No response can be delivered, so the wait ends now, however late the program notices. */
        connection->is_closed_by_client = true;
        response_report_record_close(connection);
    } else if (wait_time >= REQUEST_UNANSWERED_MS || (wait_time >= REQUEST_ABANDONED_MS && events))
        count_request(connection, &increments.unanswered);
    else
        increments.overdue += wait_time >= REQUEST_OVERDUE_MS;
}

int response_report_scan(struct error *err)
{
    increments.overdue = 0;
    return connections_scan(check_connection, err);
}

void response_report_send(int channel_fd)
{
    static msec_t sent_at;
    const struct worker_totals unchanged = { .overdue = reported_overdue };
    bool has_failure = increments.responses[4] + increments.dropped > 0;
    if (memcmp(&increments, &unchanged, sizeof unchanged) == 0 ||
        (!has_failure && tracer_get_time_ms() - sent_at < MIN_REPORT_INTERVAL_MS))
        return;
    json_t *words = json_array();
    for (size_t i = 0; i < sizeof increments / sizeof(uint64_t); i++)
        json_array_append_new(words, json_integer((json_int_t)((const uint64_t *)&increments)[i]));
    if (!tracer_send_message(channel_fd, json_pack("{ss so}", "event", "responses", "totals", words)))
        return;
    sent_at = tracer_get_time_ms();
    reported_overdue = increments.overdue;
    increments = (struct worker_totals){ .overdue = reported_overdue };
}
