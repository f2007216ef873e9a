#include "supervisor/base/socket_options.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#include "common/util.h"

/* Newer than the headers of Debian 12. */
constexpr int TCP_OPTION_RTO_MAX_MS = 44;
constexpr int TCP_OPTION_RTO_MIN_US = 45;
constexpr int TCP_OPTION_DELACK_MAX_US = 46;

/* The order matters: IP_TOS changes SO_PRIORITY, and a buffer size changes SO_BUF_LOCK. */
static const struct socket_option {
    int level, name;
    bool is_doubled_by_kernel;
    int unset_value; /* if nonzero, the kernel reports it for an option that is 0 */
} copied_options[] = {
    { IPPROTO_IP, IP_TOS },
    { IPPROTO_IP, IP_TTL },
    { IPPROTO_IP, IP_MINTTL },
    { IPPROTO_IP, IP_OPTIONS },
    { IPPROTO_IP, IP_FREEBIND },
    { IPPROTO_IP, IP_TRANSPARENT },
    { IPPROTO_IP, IP_MTU_DISCOVER },
    { IPPROTO_IP, IP_PKTINFO },
    { IPPROTO_IP, IP_RECVERR },
    { IPPROTO_IP, IP_RECVTOS },
    { IPPROTO_IP, IP_RECVTTL },
    { IPPROTO_IPV6, IPV6_TCLASS },
    { IPPROTO_IPV6, IPV6_UNICAST_HOPS },
    { IPPROTO_IPV6, IPV6_MINHOPCOUNT },
    { IPPROTO_IPV6, IPV6_MTU_DISCOVER },
    { IPPROTO_IPV6, IPV6_AUTOFLOWLABEL },
    { IPPROTO_IPV6, IPV6_DONTFRAG },
    { IPPROTO_IPV6, IPV6_RECVERR },
    { IPPROTO_IPV6, IPV6_RECVHOPLIMIT },
    { IPPROTO_IPV6, IPV6_RECVPKTINFO },
    { IPPROTO_IPV6, IPV6_RECVTCLASS },
    { SOL_SOCKET, SO_KEEPALIVE },
    { SOL_SOCKET, SO_LINGER },
    { SOL_SOCKET, SO_OOBINLINE },
    { SOL_SOCKET, SO_DONTROUTE },
    { SOL_SOCKET, SO_RCVTIMEO },
    { SOL_SOCKET, SO_SNDTIMEO },
    { SOL_SOCKET, SO_RCVLOWAT },
    { SOL_SOCKET, SO_RCVBUF, .is_doubled_by_kernel = true },
    { SOL_SOCKET, SO_SNDBUF, .is_doubled_by_kernel = true },
    { SOL_SOCKET, SO_BUF_LOCK },
    { SOL_SOCKET, SO_PRIORITY },
    { SOL_SOCKET, SO_MARK },
    { SOL_SOCKET, SO_MAX_PACING_RATE },
    { SOL_SOCKET, SO_BUSY_POLL },
    { SOL_SOCKET, SO_PREFER_BUSY_POLL },
    { SOL_SOCKET, SO_PEEK_OFF },
    { SOL_SOCKET, SO_TIMESTAMP },
    { SOL_SOCKET, SO_TIMESTAMPNS },
    { SOL_SOCKET, SO_TIMESTAMPING },
    { SOL_SOCKET, SO_TXREHASH },
    { SOL_SOCKET, SO_ZEROCOPY },
    { SOL_SOCKET, SO_PASSCRED },
    { SOL_SOCKET, SO_PASSSEC },
    { IPPROTO_TCP, TCP_MAXSEG, .unset_value = 536 },
    { IPPROTO_TCP, TCP_CONGESTION },
    { IPPROTO_TCP, TCP_CORK },
    { IPPROTO_TCP, TCP_KEEPIDLE },
    { IPPROTO_TCP, TCP_KEEPINTVL },
    { IPPROTO_TCP, TCP_KEEPCNT },
    { IPPROTO_TCP, TCP_SYNCNT },
    { IPPROTO_TCP, TCP_LINGER2 },
    { IPPROTO_TCP, TCP_DEFER_ACCEPT },
    { IPPROTO_TCP, TCP_WINDOW_CLAMP },
    { IPPROTO_TCP, TCP_THIN_LINEAR_TIMEOUTS },
    { IPPROTO_TCP, TCP_USER_TIMEOUT },
    { IPPROTO_TCP, TCP_FASTOPEN },
    { IPPROTO_TCP, TCP_FASTOPEN_KEY },
    { IPPROTO_TCP, TCP_FASTOPEN_NO_COOKIE },
    { IPPROTO_TCP, TCP_NOTSENT_LOWAT },
    { IPPROTO_TCP, TCP_SAVE_SYN },
    { IPPROTO_TCP, TCP_INQ },
    { IPPROTO_TCP, TCP_TX_DELAY },
    { IPPROTO_TCP, TCP_OPTION_RTO_MAX_MS },
    { IPPROTO_TCP, TCP_OPTION_RTO_MIN_US },
    { IPPROTO_TCP, TCP_OPTION_DELACK_MAX_US },
};

int socket_get_option(int fd, int level, int name)
{
    int value = 0;
    getsockopt(fd, level, name, &value, &(socklen_t){ sizeof value });
    return value;
}

/* Copies the option only if it differs: setting a buffer size, even to its default, disables the kernel's
 * autotuning. */
static void copy_option(const struct socket_option *option, int source_fd, int target_fd)
{
    int source_value[10] = {}, target_value[10] = {}; /* IP_OPTIONS is the largest */
    socklen_t size = sizeof source_value;
    if (getsockopt(source_fd, option->level, option->name, source_value, &size) < 0 ||
        getsockopt(target_fd, option->level, option->name, target_value,
                   &(socklen_t){ sizeof target_value }) < 0 ||
        memcmp(source_value, target_value, sizeof source_value) == 0)
        return;
    if (option->is_doubled_by_kernel)
        source_value[0] /= 2;
    if (source_value[0] == option->unset_value)
        source_value[0] = 0;
    setsockopt(target_fd, option->level, option->name, source_value, size);
}

/* Returns the instruction count of the classic BPF filter of `fd`: 0 without a filter, -1 for eBPF. */
static int read_filter(int fd, struct sock_filter instructions[BPF_MAXINSNS])
{
    socklen_t count = instructions ? BPF_MAXINSNS : 0;
    return getsockopt(fd, SOL_SOCKET, SO_GET_FILTER, instructions, &count) < 0 ? -1 : (int)count;
}

void socket_copy_options(int source_fd, int target_fd)
{
    static struct sock_filter instructions[BPF_MAXINSNS];
    for (size_t i = 0; i < countof(copied_options); i++)
        copy_option(&copied_options[i], source_fd, target_fd);
    int count = read_filter(source_fd, instructions);
    if (count > 0)
        setsockopt(target_fd, SOL_SOCKET, SO_ATTACH_FILTER,
                   &(struct sock_fprog){ (unsigned short)count, instructions }, sizeof(struct sock_fprog));
    else if (count == 0)
        setsockopt(target_fd, SOL_SOCKET, SO_DETACH_FILTER, &(int){ 0 }, sizeof(int));
}

/* The kernel charges keys and filters to the socket's option memory. */
bool socket_has_unreadable_options(int fd)
{
    uint32_t memory_info[SK_MEMINFO_VARS] = {};
    getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory_info, &(socklen_t){ sizeof memory_info });
    return memory_info[SK_MEMINFO_OPTMEM] > 0 && read_filter(fd, nullptr) <= 0;
}

/* Only the first restriction of a socket needs no privilege, even if the interface is the same. */
int socket_restrict_to_interface(int fd, int interface_index)
{
    if (interface_index == 0 || socket_get_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX) == interface_index)
        return 0;
    return setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &interface_index, sizeof interface_index) < 0 ? -errno
                                                                                                      : 0;
}
