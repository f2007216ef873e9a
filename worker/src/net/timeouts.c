#include "worker/src/net/timeouts.h"

constexpr msec_t MIN_SCAN_INTERVAL_MS = 100;
constexpr msec_t MAX_CLOCK_TICK_MS = 10;

static msec_t next_scan_at = NEVER;

static void scan_deadlines(uv_timer_t *timer);

static void schedule_scan(msec_t deadline)
{
    static uv_timer_t timer;
    if (deadline >= next_scan_at)
        return;
    next_scan_at = deadline;
    loop_start_timer(&timer, scan_deadlines, deadline - get_time_ms(), 0);
}

/* Every response sets a timeout, so this uses the cheaper coarse clock, which may be one tick behind. */
void connection_set_timeout(struct drover_connection *connection, msec_t timeout)
{
    msec_t now = clock_get_usec(CLOCK_MONOTONIC_COARSE) / 1000 + MAX_CLOCK_TICK_MS;
    connection->deadline = timeout == NEVER ? NEVER : now + timeout;
    schedule_scan(connection->deadline);
}

void connection_set_write_deadline(struct drover_connection *connection)
{
    connection->pending_write->remaining_size = connection->tcp.write_queue_size;
    connection->pending_write->deadline =
        get_time_ms() + connection_get_limit(connection, DROVER_STALL_TIMEOUT_MS);
    schedule_scan(connection->pending_write->deadline);
}

static msec_t get_deadline(const struct drover_connection *connection)
{
    return connection->pending_write ? connection->pending_write->deadline : connection->deadline;
}

static void handle_expiry(struct drover_connection *connection)
{
    if (connection->pending_write &&
        connection->tcp.write_queue_size < connection->pending_write->remaining_size) {
        connection_set_write_deadline(connection);
    } else if (connection->pending_write || connection->is_closing) {
        connection_destroy(connection);
    } else {
        /* The client may have sent data in time while this loop was blocked. */
        connection_read_now(connection);
        if (!connection->is_destroyed && get_deadline(connection) <= get_time_ms()) {
            connection->deadline = NEVER;
            connection->listener->server->protocol->on_timeout(connection);
        }
    }
}

static void scan_deadlines(uv_timer_t *)
{
    msec_t now = get_time_ms(), earliest = next_scan_at = NEVER;
    /* A connection that is destroyed during the scan keeps its pointer to the next. */
    for (struct drover_connection *connection = connections_get_first(); connection;
         connection = connection_get_next(connection)) {
        if (!connection->is_destroyed && get_deadline(connection) <= now)
            handle_expiry(connection);
        earliest = MIN(earliest, connection->is_destroyed ? NEVER : get_deadline(connection));
    }
    schedule_scan(MAX(earliest, now + MIN_SCAN_INTERVAL_MS));
}
