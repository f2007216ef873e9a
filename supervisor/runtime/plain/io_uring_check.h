/* Operations in an io_uring bypass seccomp, so a listener that is made through one cannot be intercepted.
 * This module logs that cause. */
#pragma once

#include "supervisor/runtime/plain/socket_tracker.h"

struct io_uring_check {
    const struct socket_tracker *tracker;
    pid_t pid; /* the last process that called io_uring_setup(), or 0 */
    ev_timer timer;
};

void io_uring_check_init(struct io_uring_check *check, const struct socket_tracker *tracker);
/* Returns the result of the trapped io_uring_setup(). */
int io_uring_check_handle_setup(struct io_uring_check *check, const struct trapped_call *call);
/* Call it when the worker has exited. */
void io_uring_check_close(struct io_uring_check *check);
