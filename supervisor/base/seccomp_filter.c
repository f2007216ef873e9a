#include "supervisor/base/seccomp_filter.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "supervisor/base/raw_syscall.h"
#include "supervisor/base/transaction.h"

#if defined(__x86_64__)
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#elif defined(__aarch64__) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#else
#error "drover runs on x86-64 and arm64"
#endif

#ifndef SYS_unlink
#define SYS_unlink SYS_unlinkat
#endif

#ifndef SECCOMP_FILTER_FLAG_RESTART_BEFORE_RECV
#define SECCOMP_FILTER_FLAG_RESTART_BEFORE_RECV (1UL << 6)
#endif

/* The first set that the kernel accepts is used. From Linux 5.19 on, a signal cannot interrupt a call that
 * the primary has received. From 7.4 on, a call that it interrupts earlier is restarted even without
 * SA_RESTART. */
static const long signal_flag_sets[] = {
    SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV | SECCOMP_FILTER_FLAG_RESTART_BEFORE_RECV,
    SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
    0,
};

enum instruction_label {
    LOAD_ARCH,
    IS_NATIVE_ARCH,
    LOAD_CALL,
    HAS_OTHER_BITS,
    IS_LISTEN,
    IS_IO_URING_SETUP,
    IS_ACCEPT,
    IS_ACCEPT4,
    IS_UNLINK,
    IS_UNLINKAT,
    IS_CONNECT,
    IS_BIND,
    LOAD_BIND_SIZE,
    IS_NETLINK,
    LOAD_CONNECT_SIZE,
    IS_IPV4,
    IS_IPV6,
    IS_STORAGE,
    TRAP,
    ALLOW
};

#define LOAD(label, field) [label] = BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define TEST(label, value, if_equal, otherwise)                                               \
    [label] = BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, (uint8_t)((if_equal) - (label) - 1), \
                       (uint8_t)((otherwise) - (label) - 1))

SHARED_MEMORY_SAFE static int load_filter(struct optional_traps traps)
{
    int unix_action = traps.unix_calls ? TRAP : ALLOW, tcp_action = traps.tcp_connect ? TRAP : ALLOW;
    int accept_action = traps.accept ? TRAP : ALLOW;
    /* Installing a filter runs it for every system call number. Most have a bit that no trapped number has,
     * and skip the comparisons. */
    uint32_t trapped_bits = SYS_listen | SYS_io_uring_setup | SYS_connect | SYS_bind |
                            (traps.accept ? SYS_accept | SYS_accept4 : 0) |
                            (traps.unix_calls ? SYS_unlink | SYS_unlinkat : 0);
    /* A filter cannot dereference an address, but its size suggests the family. getaddrinfo() binds a netlink
     * socket on each call. */
    struct sock_filter instructions[] = {
        LOAD(LOAD_ARCH, arch),
        TEST(IS_NATIVE_ARCH, NATIVE_ARCH, LOAD_CALL, ALLOW),
        LOAD(LOAD_CALL, nr),
        [HAS_OTHER_BITS] = BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, ~trapped_bits, ALLOW - HAS_OTHER_BITS - 1, 0),
        TEST(IS_LISTEN, SYS_listen, TRAP, IS_IO_URING_SETUP),
        TEST(IS_IO_URING_SETUP, SYS_io_uring_setup, TRAP, IS_ACCEPT),
        TEST(IS_ACCEPT, SYS_accept, accept_action, IS_ACCEPT4),
        TEST(IS_ACCEPT4, SYS_accept4, accept_action, IS_UNLINK),
        TEST(IS_UNLINK, SYS_unlink, unix_action, IS_UNLINKAT),
        TEST(IS_UNLINKAT, SYS_unlinkat, unix_action, IS_CONNECT),
        TEST(IS_CONNECT, SYS_connect, LOAD_CONNECT_SIZE, IS_BIND),
        TEST(IS_BIND, SYS_bind, LOAD_BIND_SIZE, ALLOW),
        LOAD(LOAD_BIND_SIZE, args[2]),
        TEST(IS_NETLINK, sizeof(struct sockaddr_nl), unix_action, TRAP),
        LOAD(LOAD_CONNECT_SIZE, args[2]),
        TEST(IS_IPV4, sizeof(struct sockaddr_in), tcp_action, IS_IPV6),
        TEST(IS_IPV6, sizeof(struct sockaddr_in6), tcp_action, IS_STORAGE),
        TEST(IS_STORAGE, sizeof(struct sockaddr_storage), tcp_action, unix_action),
        [TRAP] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        [ALLOW] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { countof(instructions), instructions };
    /* Without SPEC_ALLOW, kernels before 5.16 turn on mitigations that slow the worker down. */
    long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    int fd = -EINVAL;
    for (size_t i = 0; i < countof(signal_flag_sets) && fd == -EINVAL; i++)
        fd = RAW_SYSCALL(seccomp, SECCOMP_SET_MODE_FILTER, flags | signal_flag_sets[i], (long)&program);
    return fd;
}

SHARED_MEMORY_SAFE int seccomp_filter_install(struct optional_traps traps)
{
    /* no_new_privs breaks sudo in the app, so it is set only if the kernel requires it. */
    int fd = load_filter(traps);
    if (fd == -EACCES && RAW_SYSCALL(prctl, PR_SET_NO_NEW_PRIVS, 1) == 0)
        fd = load_filter(traps);
    return fd;
}

static int call_ioctl(int filter_fd, unsigned long request, const void *argument)
{
    return TEMP_FAILURE_RETRY(ioctl(filter_fd, request, argument)) < 0 ? -errno : 0;
}

static enum trapped_call_type get_call_type(int number)
{
    switch (number) {
    case SYS_bind:
        return CALL_BIND;
    case SYS_listen:
        return CALL_LISTEN;
    case SYS_connect:
        return CALL_CONNECT;
    case SYS_accept:
    case SYS_accept4:
        return CALL_ACCEPT;
    case SYS_io_uring_setup:
        return CALL_IO_URING_SETUP;
    default:
        return CALL_UNLINK;
    }
}

int seccomp_filter_receive_call(int filter_fd, struct trapped_call *call)
{
    /* The ioctl ignores O_NONBLOCK, and an event loop reports a hang-up as input. */
    struct pollfd poll_fd = { .fd = filter_fd, .events = POLLIN };
    if (poll(&poll_fd, 1, 0) <= 0)
        return 0;
    if (!(poll_fd.revents & POLLIN))
        return poll_fd.revents & (POLLHUP | POLLNVAL) ? -EPIPE : 0;

    struct seccomp_notif notification = {};
    struct seccomp_notif *destination = journal_reserve(filter_fd, sizeof notification) ?: &notification;
    int result = call_ioctl(filter_fd, SECCOMP_IOCTL_NOTIF_RECV, destination);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    notification = *destination;
    *call = (struct trapped_call){
        .filter_fd = filter_fd,
        .id = notification.id,
        .thread_id = (pid_t)notification.pid,
        .type = get_call_type(notification.data.nr),
        .fd = (int)notification.data.args[0],
        .address = notification.data.args[1],
        .address_length = (uint32_t)notification.data.args[2],
    };
    if (call->type == CALL_UNLINK && notification.data.nr != SYS_unlinkat) {
        call->fd = AT_FDCWD;
        call->address = notification.data.args[0];
    }
    return 1;
}

bool seccomp_filter_continue_call(int filter_fd)
{
    struct trapped_call call;
    int received = seccomp_filter_receive_call(filter_fd, &call);
    if (received > 0)
        trapped_call_send_response(&call, CALL_CONTINUES);
    return received >= 0;
}

bool seccomp_filter_find_interrupted_call(int filter_fd, struct trapped_call *call)
{
    const struct seccomp_notif *notification = journal_find_reserved(filter_fd);
    if (!notification || notification->pid == 0)
        return false;
    *call = (struct trapped_call){ .filter_fd = filter_fd,
                                   .id = notification->id,
                                   .type = get_call_type(notification->data.nr) };
    return true;
}

bool trapped_call_is_pending(const struct trapped_call *call)
{
    return call_ioctl(call->filter_fd, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0;
}

int trapped_call_replace_fd(const struct trapped_call *call, int fd, bool close_on_exec)
{
    struct seccomp_notif_addfd request = {
        .id = call->id,
        .flags = SECCOMP_ADDFD_FLAG_SETFD,
        .srcfd = (uint32_t)fd,
        .newfd = (uint32_t)call->fd,
        .newfd_flags = close_on_exec ? O_CLOEXEC : 0,
    };
    return call_ioctl(call->filter_fd, SECCOMP_IOCTL_NOTIF_ADDFD, &request);
}

void trapped_call_send_response(const struct trapped_call *call, int result)
{
    struct seccomp_notif_resp response = {
        .id = call->id,
        .error = MIN(result, 0),
        .flags = result == CALL_CONTINUES ? SECCOMP_USER_NOTIF_FLAG_CONTINUE : 0,
    };
    /* This fails only if a signal interrupted the call, which the thread then restarts. */
    call_ioctl(call->filter_fd, SECCOMP_IOCTL_NOTIF_SEND, &response);
}
