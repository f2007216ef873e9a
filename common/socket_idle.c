#include "common/socket_idle.h"

#include <linux/tcp.h>
#include <netinet/in.h>

struct socket_idle_state socket_get_idle_state(int fd)
{
    struct tcp_info info = {};
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info }) < 0)
        return (struct socket_idle_state){ .has_sent_data = true };
    return (struct socket_idle_state){ .idle_time = MIN(info.tcpi_last_data_sent, info.tcpi_last_data_recv),
                                       .has_sent_data = info.tcpi_data_segs_out > 0 };
}
