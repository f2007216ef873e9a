/* The seccomp filter that traps a plain worker's bind(), listen() and io_uring_setup() calls, and optionally
 * others; and the responses to those calls. */
#pragma once

#include <sys/types.h>

#include "common/util.h"

enum trapped_call_type {
    CALL_BIND,
    CALL_LISTEN,
    CALL_CONNECT,
    CALL_ACCEPT,
    CALL_UNLINK,
    CALL_IO_URING_SETUP
};

struct trapped_call {
    int filter_fd;
    uint64_t id;
    pid_t thread_id;
    enum trapped_call_type type;
    int fd; /* the socket; for CALL_UNLINK, the directory or AT_FDCWD */
    /* The socket address, or the path of CALL_UNLINK, in the trapped process's memory */
    uint64_t address, address_length;
};

struct optional_traps {
    bool unix_calls; /* unlink(), and connect() to a Unix socket */
    bool tcp_connect;
    bool accept;
};

/* Filters this process and its descendants. Returns the notification descriptor, or a negative errno.
 * SHARED_MEMORY_SAFE. */
[[nodiscard]] int seccomp_filter_install(struct optional_traps traps);

/* Never blocks. Returns 1 and sets *call, which then needs a response; 0 if no call is pending; or a
 * negative errno if no more will arrive, after which the caller stops watching `filter_fd`. */
int seccomp_filter_receive_call(int filter_fd, struct trapped_call *call);
/* Lets one pending call run unmodified. Returns false if no more will arrive. */
bool seccomp_filter_continue_call(int filter_fd);
/* Sets the id and type of the call that a crashed primary received after its last commit, if there is one. */
bool seccomp_filter_find_interrupted_call(int filter_fd, struct trapped_call *call);

/* Whether the thread is still blocked in `call`, which proves that its thread id has not been reused. */
bool trapped_call_is_pending(const struct trapped_call *call);
/* Replaces call->fd in the trapped process with a duplicate of `fd`. Returns 0 or a negative errno. */
[[nodiscard]] int trapped_call_replace_fd(const struct trapped_call *call, int fd, bool close_on_exec);

constexpr int CALL_CONTINUES = 1;
/* `result` is 0, a negative errno, or CALL_CONTINUES to have the kernel run the call. */
void trapped_call_send_response(const struct trapped_call *call, int result);
