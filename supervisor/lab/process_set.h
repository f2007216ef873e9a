/* A set of processes that a drill signals or waits for. Each is referenced by a pidfd, so that a signal
 * never reaches an unrelated process that reuses the pid. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

struct process_handle {
    pid_t pid;
    int pidfd;
};

/* A zeroed set is empty. */
struct process_set {
    struct process_handle *items;
    size_t count;
};

/* Takes ownership of the pidfd. */
void process_set_add_handle(struct process_set *set, struct process_handle process);
/* Ignores a process that no longer exists. */
void process_set_add(struct process_set *set, pid_t pid);
/* Adds `root`, followed by its descendants. */
void process_set_add_tree(struct process_set *set, pid_t root);
/* Returns the number of processes that received the signal. */
int process_set_signal(const struct process_set *set, int signal);
/* Returns true once all have exited, or false after `timeout`. */
bool process_set_wait(const struct process_set *set, msec_t timeout);
/* Sends SIGTERM up to twice, then SIGKILL to the processes and their descendants. */
void process_set_terminate(struct process_set *set);
/* Returns the total proportional set size in bytes, in which shared memory counts once. */
int64_t process_set_get_pss(const struct process_set *set);
void process_set_free(struct process_set *set);

#define AUTO_PROCESS_SET __attribute__((cleanup(process_set_free)))
