/* Selects the processes of a worker that get its stop signal, and the signal that stops each gracefully. */
#pragma once

#include <sys/types.h>

#include "common/util.h"

constexpr size_t MAX_STOP_TARGETS = 64;

struct stop_targets {
    struct stop_target {
        pid_t pid;
        int signal;
    } items[MAX_STOP_TARGETS]; /* each parent precedes its children */
    size_t count;
    size_t handler_count; /* the targets that handle their signal, and so may outlive it */
    size_t awaited_count; /* the same, without the root */
    pid_t main_pid;       /* the last of those, or else the root */
};

/* Returns `configured_signal` if it is positive. Otherwise returns the graceful stop signal of the program
 * that `pid` runs, which is SIGTERM for most. */
int stop_signal_select(pid_t pid, int configured_signal);

/* Finds `root_pid` and, if it is a wrapper, the processes that it runs. A wrapper is a shell, or any process
 * without a handler for its signal. The children of other processes are left for their parent to stop. */
void stop_targets_find(struct stop_targets *targets, pid_t root_pid, int configured_signal);
void stop_targets_send_signals(const struct stop_targets *targets);
