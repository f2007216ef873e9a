#include "supervisor/tracer/system_call.h"

#include <elf.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/audit.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

#include "supervisor/base/procfs.h"

#ifdef __x86_64__
constexpr uint32_t NATIVE_ARCHITECTURE = AUDIT_ARCH_X86_64;
#define RESULT_REGISTER rax

/* The kernel restarts a call that has this internal result, unless a signal handler runs. */
static void restart_call(struct user_regs_struct *registers, const struct system_call *)
{
    constexpr long long ERESTARTNOHAND = 514;
    registers->rax = (unsigned long long)-ERESTARTNOHAND;
}

static bool is_returning_from(const struct user_regs_struct *registers, const struct system_call *call)
{
    return (long)registers->orig_rax == call->number;
}
#elifdef __aarch64__
constexpr uint32_t NATIVE_ARCHITECTURE = AUDIT_ARCH_AARCH64;
#define RESULT_REGISTER regs[0]

/* The kernel has decided against a restart before the stop, so the svc instruction is repeated. */
static void restart_call(struct user_regs_struct *registers, const struct system_call *call)
{
    registers->regs[0] = call->arguments[0];
    registers->pc -= sizeof(uint32_t);
}

static bool is_returning_from(const struct user_regs_struct *registers, const struct system_call *call)
{
    return (long)registers->regs[8] == call->number && registers->pc == call->return_address;
}
#else
#error "the tracer supports only x86-64 and arm64"
#endif

static const struct descriptor_use descriptor_uses[] = {
    { SYS_read, CALL_READ, DATA_BUFFER },
    { SYS_recvfrom, CALL_READ, DATA_BUFFER, .flags_index = 3 },
    { SYS_readv, CALL_READ, DATA_VECTOR },
    { SYS_preadv2, CALL_READ, DATA_VECTOR },
    { SYS_recvmsg, CALL_READ, DATA_MESSAGE, .flags_index = 2 },
    { SYS_recvmmsg, CALL_READ, DATA_UNREADABLE },
    { SYS_splice, CALL_READ, DATA_IN_KERNEL },
    { SYS_write, CALL_WRITE, DATA_BUFFER },
    { SYS_sendto, CALL_WRITE, DATA_BUFFER, .flags_index = 3 },
    { SYS_writev, CALL_WRITE, DATA_VECTOR },
    { SYS_pwritev2, CALL_WRITE, DATA_VECTOR },
    { SYS_sendmsg, CALL_WRITE, DATA_MESSAGE, .flags_index = 2 },
    { SYS_sendmmsg, CALL_WRITE, DATA_UNREADABLE },
    { SYS_sendfile, CALL_WRITE, DATA_IN_KERNEL },
    { SYS_splice, CALL_WRITE, DATA_IN_KERNEL, .fd_index = 2 },
    { SYS_close, CALL_CLOSE },
    { SYS_shutdown, CALL_CLOSE },
};

void system_call_from_entry(const struct __ptrace_syscall_info *info, struct system_call *call)
{
    call->number = info->arch == NATIVE_ARCHITECTURE ? (long)info->entry.nr : -1;
    call->return_address = info->instruction_pointer;
    memcpy(call->arguments, info->entry.args, sizeof call->arguments);
}

void system_call_read_blocked(pid_t thread_id, struct system_call *call)
{
    AUTO_BUFFER struct buffer text = {};
    buffer_read_file(&text, procfs_format_path(thread_id, "syscall").text, 256, &(struct error){});
    /* The number, the arguments, the stack pointer and the program counter; or "running". */
    char *cursor;
    call->number = strtol(buffer_get_text(&text), &cursor, 10);
    if (cursor == buffer_get_text(&text))
        call->number = -1;
    for (size_t i = 0; i < countof(call->arguments); i++)
        call->arguments[i] = strtoull(cursor, &cursor, 16);
    const char *last_field = strrchr(cursor, ' ');
    call->return_address = last_field ? strtoull(last_field, nullptr, 16) : 0;
}

const struct descriptor_use *system_call_get_next_use(const struct system_call *call,
                                                      const struct descriptor_use *previous)
{
    if (call->number == SYS_shutdown && (int)call->arguments[1] == SHUT_RD)
        return nullptr; /* A response can still follow. */
    for (const struct descriptor_use *use = previous ? previous + 1 : descriptor_uses;
         use < descriptor_uses + countof(descriptor_uses); use++)
        if (use->number == call->number)
            return use;
    return nullptr;
}

bool system_call_is_write(const struct system_call *call)
{
    const struct descriptor_use *use = system_call_get_next_use(call, nullptr);
    return use && use->kind == CALL_WRITE;
}

bool system_call_is_accept(const struct system_call *call)
{
    return call->number == SYS_accept || call->number == SYS_accept4;
}

uint64_t system_call_get_flags(const struct system_call *call, const struct descriptor_use *use)
{
    return use->flags_index ? call->arguments[use->flags_index] : 0;
}

/* ---- Memory */

static struct iovec make_remote_range(uint64_t address, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address belongs to another process. */
    return (struct iovec){ (void *)(uintptr_t)address, size };
}

static bool read_memory(pid_t thread_id, struct iovec remote, void *bytes)
{
    return process_vm_readv(thread_id, &(struct iovec){ bytes, remote.iov_len }, 1, &remote, 1, 0) ==
           (ssize_t)remote.iov_len;
}

/* Stores the ranges of the call's data in `ranges`, which has IOV_MAX elements, and returns their count. */
static size_t read_ranges(pid_t thread_id, const struct system_call *call, enum data_layout layout,
                          struct iovec *ranges)
{
    uint64_t address = call->arguments[1], count = call->arguments[2];
    if (layout == DATA_BUFFER) {
        ranges[0] = make_remote_range(address, count);
        return 1;
    }
    struct msghdr message;
    if (layout == DATA_MESSAGE &&
        read_memory(thread_id, make_remote_range(address, sizeof message), &message)) {
        address = (uintptr_t)message.msg_iov;
        count = message.msg_iovlen;
    } else if (layout != DATA_VECTOR) {
        return 0;
    }
    return count <= IOV_MAX &&
                   read_memory(thread_id, make_remote_range(address, count * sizeof *ranges), ranges)
               ? count
               : 0;
}

size_t system_call_copy_data(pid_t thread_id, const struct system_call *call, enum data_layout layout,
                             size_t offset, char *bytes, size_t size)
{
    struct iovec ranges[IOV_MAX];
    size_t count = read_ranges(thread_id, call, layout, ranges), first = 0;
    for (; first < count && offset >= ranges[first].iov_len; first++)
        offset -= ranges[first].iov_len;
    if (first == count)
        return 0;
    ranges[first] =
        make_remote_range((uintptr_t)ranges[first].iov_base + offset, ranges[first].iov_len - offset);
    ssize_t copied_size =
        process_vm_readv(thread_id, &(struct iovec){ bytes, size }, 1, ranges + first, count - first, 0);
    return (size_t)MAX(copied_size, 0);
}

bool system_call_overwrite_data(pid_t thread_id, const struct system_call *call, enum data_layout layout,
                                size_t offset, const char *bytes, size_t size)
{
    struct iovec ranges[IOV_MAX];
    if (read_ranges(thread_id, call, layout, ranges) == 0 || ranges[0].iov_len < offset + size)
        return false;
    struct iovec remote = make_remote_range((uintptr_t)ranges[0].iov_base + offset, size);
    return process_vm_writev(thread_id, &(struct iovec){ (void *)bytes, size }, 1, &remote, 1, 0) ==
           (ssize_t)size;
}

/* ---- Interrupted calls */

/* Whether the kernel discards `signal` without waking a thread that is not traced. */
static bool is_signal_ignored(pid_t thread_id, int signal)
{
    AUTO_BUFFER struct buffer status = {};
    buffer_read_file(&status, procfs_format_path(thread_id, "status").text, 1 << 16, &(struct error){});
    const char *line = strstr(buffer_get_text(&status), "\nSigIgn:");
    uint64_t ignored_mask, caught_mask, bit = UINT64_C(1) << (signal - 1);
    if (!line || sscanf(line, " SigIgn: %" SCNx64 " SigCgt: %" SCNx64, &ignored_mask, &caught_mask) != 2)
        return false;
    return (ignored_mask & bit) ||
           (!(caught_mask & bit) && (signal == SIGCHLD || signal == SIGURG || signal == SIGWINCH));
}

static bool is_epoll_wait(const struct system_call *call)
{
#ifdef SYS_epoll_wait
    if (call->number == SYS_epoll_wait)
        return true;
#endif
    return call->number == SYS_epoll_pwait || call->number == SYS_epoll_pwait2;
}

static bool has_epoll_timeout(const struct system_call *call)
{
    return call->number == SYS_epoll_pwait2 ? call->arguments[3] != 0 : (int)call->arguments[3] >= 0;
}

/* Whether EINTR means that the call had no effect. Socket calls return it if the socket has a timeout. */
static bool is_restartable(const struct system_call *call)
{
    const struct descriptor_use *use = system_call_get_next_use(call, nullptr);
    return (use && use->kind != CALL_CLOSE) || is_epoll_wait(call) || system_call_is_accept(call) ||
           call->number == SYS_semop || (call->number == SYS_rt_sigtimedwait && call->arguments[2] == 0);
}

void system_call_hide_interruption(pid_t thread_id, const struct system_call *call, int signal)
{
    struct user_regs_struct registers;
    struct iovec range = { &registers, sizeof registers };
    if (!is_restartable(call) || ptrace(PTRACE_GETREGSET, thread_id, NT_PRSTATUS, &range) < 0 ||
        range.iov_len != sizeof registers || (long long)registers.RESULT_REGISTER != -EINTR ||
        !is_returning_from(&registers, call) || (signal && !is_signal_ignored(thread_id, signal)))
        return;
    /* A restart would wait for the whole timeout again. An event loop that wakes early recomputes it. */
    if (is_epoll_wait(call) && has_epoll_timeout(call))
        registers.RESULT_REGISTER = 0;
    else
        restart_call(&registers, call);
    ptrace(PTRACE_SETREGSET, thread_id, NT_PRSTATUS, &range);
}
