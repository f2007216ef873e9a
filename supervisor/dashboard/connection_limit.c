#include "supervisor/dashboard/connection_limit.h"

#include <sys/resource.h>

#include "supervisor/config/text.h"

constexpr rlim_t MAX_CONNECTIONS = 512;

struct tracked_connection {
    struct tracked_connection *next;
    int fd;
    enum connection_priority priority;
};

static struct tracked_connection *connections; /* oldest first; without those that are being closed */
static unsigned max_connection_count;

unsigned connection_limit_init(void)
{
    struct rlimit descriptors = { .rlim_cur = 2 * MAX_CONNECTIONS };
    getrlimit(RLIMIT_NOFILE, &descriptors);
    max_connection_count = (unsigned)MIN(MAX_CONNECTIONS, descriptors.rlim_cur / 2);
    /* The excess is for connections that have been shut down and not yet closed. */
    return max_connection_count + max_connection_count / 4;
}

static void close_connection_if_at_limit(void)
{
    unsigned count = 0;
    struct tracked_connection *candidate = connections;
    FOR_EACH (tracked, connections) {
        count++;
        if (tracked->priority < candidate->priority)
            candidate = tracked;
    }
    if (!candidate || count < max_connection_count || candidate->priority == CONNECTION_BUSY)
        return;
    shutdown(candidate->fd, SHUT_RDWR);
    LIST_UNLINK(connections, candidate);
}

void connection_limit_on_change(void *, struct MHD_Connection *connection, void **state,
                                enum MHD_ConnectionNotificationCode code)
{
    struct tracked_connection *tracked = *state;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        LIST_UNLINK(connections, tracked);
        free(tracked);
        return;
    }
    close_connection_if_at_limit();
    tracked = *state = exit_if_null(calloc(1, sizeof *tracked));
    tracked->fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    LIST_ADD_LAST(connections, tracked);
}

void connection_limit_set_priority(struct MHD_Connection *connection, enum connection_priority priority)
{
    struct tracked_connection *tracked =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    tracked->priority = priority;
}
