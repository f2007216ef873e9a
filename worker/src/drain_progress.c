#include "worker/src/drain_progress.h"

#include <netinet/tcp.h>

#include "worker/src/core/ipc_channel.h"
#include "worker/src/net/connection.h"

constexpr msec_t SAMPLE_INTERVAL_MS = 250;

/* Whether the app is working on `connection`, or it has transferred data within the last interval. */
static bool has_progress(const struct drover_connection *connection)
{
    enum activity activity = connection_get_activity(connection);
    if (activity != ACTIVITY_BUSY && activity != ACTIVITY_EVENT_STREAM)
        return false;
    struct tcp_info info;
    return (activity == ACTIVITY_BUSY && !connection_awaits_client(connection)) ||
           getsockopt(connection->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info }) < 0 ||
           MIN(info.tcpi_last_data_recv, info.tcpi_last_data_sent) <= SAMPLE_INTERVAL_MS;
}

void drain_progress_report(bool has_holds)
{
    static msec_t sampled_at;
    static bool was_stalled;
    if (get_time_ms() - sampled_at < SAMPLE_INTERVAL_MS)
        return;
    sampled_at = get_time_ms();
    bool is_stalled = !has_holds;
    for (struct drover_connection *connection = connections_get_first(); connection && is_stalled;
         connection = connection_get_next(connection))
        is_stalled = !has_progress(connection);
    if (is_stalled != was_stalled)
        ipc_send_header(is_stalled ? WIRE_DRAIN_STALLED : WIRE_DRAIN_PROGRESSED, 0);
    was_stalled = is_stalled;
}
