#include "supervisor/base/sockdiag.h"

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <linux/unix_diag.h>
#include <string.h>
#include <sys/ioctl.h>

/* glibc defines these in a header that conflicts with the kernel's larger struct tcp_info. */
enum tcp_state { STATE_ESTABLISHED = 1, STATE_SYN_RECV = 3, STATE_CLOSE_WAIT = 8 };

static struct tcp_connection parse_tcp_info(const struct tcp_info *info)
{
    return (struct tcp_connection){
        .has_received = info->tcpi_data_segs_in > 0,
        .has_sent = info->tcpi_data_segs_out > 0,
        .has_unsent = info->tcpi_notsent_bytes > 0,
        .ms_since_receive = info->tcpi_last_data_recv,
        .ms_since_send = info->tcpi_last_data_sent,
        .ms_since_ack = info->tcpi_last_ack_recv,
        .received_segment_count = info->tcpi_data_segs_in,
        .sent_ack_count = info->tcpi_segs_out - info->tcpi_data_segs_out,
        .output_size = info->tcpi_bytes_sent - info->tcpi_bytes_retrans + info->tcpi_notsent_bytes,
    };
}

static struct tcp_connection parse_connection(struct nlmsghdr *header)
{
    struct inet_diag_msg *entry = NLMSG_DATA(header);
    struct tcp_info info = {};
    int remaining_size = (int)(header->nlmsg_len - NLMSG_LENGTH(sizeof *entry));
    for (struct rtattr *attribute = (struct rtattr *)(entry + 1); RTA_OK(attribute, remaining_size);
         attribute = RTA_NEXT(attribute, remaining_size))
        if (attribute->rta_type == INET_DIAG_INFO)
            memcpy(&info, RTA_DATA(attribute), MIN(RTA_PAYLOAD(attribute), sizeof info));
    struct tcp_connection connection = parse_tcp_info(&info);
    connection.inode = entry->idiag_inode;
    connection.in_handshake = entry->idiag_state == STATE_SYN_RECV;
    connection.is_peer_closed = entry->idiag_state == STATE_CLOSE_WAIT;
    /* The peer's FIN counts as a byte. */
    connection.has_unread = entry->idiag_rqueue > (connection.is_peer_closed ? 1U : 0U);
    return connection;
}

bool sockdiag_inspect_socket(int fd, struct tcp_connection *connection)
{
    struct tcp_info info = {};
    int unread_size;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info }) < 0 ||
        ioctl(fd, FIONREAD, &unread_size) < 0)
        return false;
    *connection = parse_tcp_info(&info);
    connection->has_unread = unread_size > 0;
    int is_quick_ack = true;
    getsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &is_quick_ack, &(socklen_t){ sizeof is_quick_ack });
    connection->is_in_ping_pong_mode = !is_quick_ack;
    return true;
}

/* Only the accepted end of a Unix connection has a name. Returns an inode of 0 for any other socket. */
static struct tcp_connection parse_unix_connection(struct nlmsghdr *header)
{
    struct unix_diag_msg *entry = NLMSG_DATA(header);
    int remaining_size = (int)(header->nlmsg_len - NLMSG_LENGTH(sizeof *entry));
    struct rtattr *first = (struct rtattr *)(entry + 1);
    bool is_accepted = entry->udiag_type == SOCK_STREAM && RTA_OK(first, remaining_size) &&
                       first->rta_type == UNIX_DIAG_NAME;
    return (struct tcp_connection){ .inode = is_accepted ? entry->udiag_ino : 0, .is_unix = true };
}

static int send_request(const struct nlmsghdr *request)
{
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    return fd < 0 || send(fd, request, request->nlmsg_len, 0) < 0 ? -errno : take_fd(&fd);
}

static int open_unix_dump(void)
{
    struct {
        struct nlmsghdr header;
        struct unix_diag_req filter;
    } request = {
        .header = { sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP },
        .filter = { .sdiag_family = AF_UNIX,
                    .udiag_states = 1 << STATE_ESTABLISHED,
                    .udiag_show = UDIAG_SHOW_NAME },
    };
    return send_request(&request.header);
}

static int open_dump(const struct address *address, uint32_t state_mask)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 filter;
    } request = {
        .header = { sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP },
        .filter = {
            .sdiag_family = (uint8_t)address->any.sa_family,
            .sdiag_protocol = IPPROTO_TCP,
            .idiag_ext = 1 << (INET_DIAG_INFO - 1),
            .idiag_states = state_mask,
            .id.idiag_sport = htons((uint16_t)address_get_port(address)),
        },
    };
    return send_request(&request.header);
}

int sockdiag_open_dump(const struct address *address)
{
    if (address->any.sa_family == AF_UNIX)
        return open_unix_dump();
    return open_dump(address, 1 << STATE_ESTABLISHED | 1 << STATE_SYN_RECV | 1 << STATE_CLOSE_WAIT);
}

int sockdiag_read_dump(int dump_fd, void (*visit)(void *context, const struct tcp_connection *connection),
                       void *context)
{
    /* The kernel generates each part of a dump during the recv of the previous part, so this never blocks. */
    alignas(struct nlmsghdr) char bytes[16384];
    ssize_t size = recv(dump_fd, bytes, sizeof bytes, 0);
    if (size <= 0)
        return size < 0 ? -errno : -EPROTO;
    for (struct nlmsghdr *header = (void *)bytes; NLMSG_OK(header, size); header = NLMSG_NEXT(header, size)) {
        /* Both payloads begin with a status code. */
        if (header->nlmsg_type == NLMSG_DONE || header->nlmsg_type == NLMSG_ERROR)
            return MIN(*(int *)NLMSG_DATA(header), 0);
        struct tcp_connection connection = *(uint8_t *)NLMSG_DATA(header) == AF_UNIX
                                               ? parse_unix_connection(header)
                                               : parse_connection(header);
        visit(context, &connection);
    }
    return 1;
}

static void record_handshake(void *has_handshake, const struct tcp_connection *)
{
    *(bool *)has_handshake = true;
}

bool sockdiag_has_handshake(const struct address *address)
{
    bool has_handshake = false;
    AUTO_CLOSE int fd = open_dump(address, 1 << STATE_SYN_RECV);
    if (fd >= 0)
        sockdiag_read_dump(fd, record_handshake, &has_handshake);
    return has_handshake;
}

static void record_empty_connection(void *has_empty_connection, const struct tcp_connection *connection)
{
    *(bool *)has_empty_connection |= connection->inode == 0 && !connection->has_received;
}

bool sockdiag_has_empty_connection(const struct address *address)
{
    bool has_empty_connection = false;
    AUTO_CLOSE int fd = open_dump(address, 1 << STATE_ESTABLISHED | 1 << STATE_CLOSE_WAIT);
    while (fd >= 0 && sockdiag_read_dump(fd, record_empty_connection, &has_empty_connection) > 0)
        continue;
    return has_empty_connection;
}
