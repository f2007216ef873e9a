/* Bind interception (the `adopt` setting): a program that binds and listens on a TCP port or a Unix socket
 * gets one of the primary's sockets instead. This module installs the seccomp filter in the worker and
 * receives its trapped calls. Its functions correspond to the operations of struct runtime_ops. */
#pragma once

#include "supervisor/base/spawn.h"
#include "supervisor/runtime/plain/io_uring_check.h"

struct bind_interception {
    struct socket_tracker tracker;
    ev_io seccomp_fd_socket;           /* receives the filter's descriptor from the child */
    int child_socket, child_fd_number; /* the other end of that socket pair, and its number in the child */
    ev_io filter_watcher;
    struct optional_traps traps; /* valid until the fork */
    struct io_uring_check io_uring_check;
};

void bind_interception_init(struct bind_interception *interception, struct worker *worker);
[[nodiscard]] int bind_interception_open(struct bind_interception *interception,
                                         struct inherited_fds *inherited_fds, struct error *err);
void bind_interception_prepare_spawn(const struct bind_interception *interception,
                                     struct spawn_options *spawn);
void bind_interception_on_spawned(struct bind_interception *interception);
void bind_interception_close(struct bind_interception *interception);

/* Call bind_interception_init before deserializing. */
extern const struct snapshot_schema bind_interception_schema;
