#include "supervisor/base/unix_backlog.h"

#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/util.h"

int unix_backlog_get_length(int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -1;
    struct {
        struct nlmsghdr header;
        struct unix_diag_req query;
    } request = {
        .header = { sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST },
        .query = { .sdiag_family = AF_UNIX,
                   .udiag_ino = (uint32_t)status.st_ino,
                   .udiag_show = UDIAG_SHOW_RQLEN,
                   .udiag_cookie = { UINT32_MAX, UINT32_MAX } },
    };
    struct {
        struct nlmsghdr header;
        struct unix_diag_msg entry;
        struct rtattr attribute;
        struct unix_diag_rqlen lengths;
    } reply = {};
    AUTO_CLOSE int diag_fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (diag_fd < 0 || send(diag_fd, &request, sizeof request, 0) < 0 ||
        recv(diag_fd, &reply, sizeof reply, 0) != sizeof reply ||
        reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.attribute.rta_type != UNIX_DIAG_RQLEN)
        return -1;
    return (int)reply.lengths.udiag_rqueue;
}
