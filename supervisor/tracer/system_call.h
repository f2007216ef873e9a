/* Decodes the system calls of a traced thread. All that depends on the architecture is here. */
#pragma once

#include <sys/ptrace.h>
#include <sys/types.h>

#include "common/util.h"

struct system_call {
    long number; /* -1 if unknown, or if the call uses another ABI */
    uint64_t arguments[6];
    uint64_t return_address;
};

enum call_kind { CALL_READ, CALL_WRITE, CALL_CLOSE };

enum data_layout {
    DATA_BUFFER,     /* arguments 1 and 2 are its address and size */
    DATA_VECTOR,     /* arguments 1 and 2 are an iovec array and its length */
    DATA_MESSAGE,    /* argument 1 is a msghdr */
    DATA_IN_KERNEL,  /* it does not pass through the program's memory */
    DATA_UNREADABLE, /* the result is not a byte count */
};

/* How a call uses one of its descriptors. */
struct descriptor_use {
    long number;
    enum call_kind kind;
    enum data_layout layout;
    int fd_index;
    int flags_index; /* of the argument with MSG_* flags, or 0 */
};

void system_call_from_entry(const struct __ptrace_syscall_info *info, struct system_call *call);
/* Reads the call in which a running tracee is blocked from /proc. The number is -1 if there is none. */
void system_call_read_blocked(pid_t thread_id, struct system_call *call);

/* Returns the use after `previous`, which is nullptr for the first, or nullptr if there is no more. */
const struct descriptor_use *system_call_get_next_use(const struct system_call *call,
                                                      const struct descriptor_use *previous);
bool system_call_is_write(const struct system_call *call);
bool system_call_is_accept(const struct system_call *call);
uint64_t system_call_get_flags(const struct system_call *call, const struct descriptor_use *use);
/* Copies up to `size` bytes of the call's data, from `offset` on, and returns how many were copied. */
size_t system_call_copy_data(pid_t thread_id, const struct system_call *call, enum data_layout layout,
                             size_t offset, char *bytes, size_t size);
/* Overwrites `size` bytes of the call's data at `offset`. Returns false unless they are writable and in the
 * first buffer of the call. */
bool system_call_overwrite_data(pid_t thread_id, const struct system_call *call, enum data_layout layout,
                                size_t offset, const char *bytes, size_t size);

/* Some calls fail with EINTR at a ptrace stop, or when a tracee gets a signal that it ignores. This undoes
 * such a failure of `call`. `signal` is the one being delivered, or 0 at the stop of PTRACE_INTERRUPT. */
void system_call_hide_interruption(pid_t thread_id, const struct system_call *call, int signal);
