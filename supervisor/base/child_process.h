/* A short-lived child process on the default loop, whose process group is killed after a timeout. */
#pragma once

#include <ev.h>

#include "supervisor/base/spawn.h"

/* Embed it, and find the owner with CONTAINER_OF. Zero it and set the callbacks before the first start. */
struct child_process {
    /* Called once per start with the wait status, also after a timeout. It may start `child` again. */
    void (*on_exit)(struct child_process *child, int status);
    /* Optional: called when the timeout expires, just before the SIGKILL. */
    void (*on_timeout)(struct child_process *child);

    pid_t pid;          /* 0 before the start, and from on_exit onwards */
    bool has_timed_out; /* valid until the next start */
    ev_child exit_watcher;
    ev_timer timeout_timer;
};

/* Returns 0, or a negative errno, in which case on_exit is not called. */
[[nodiscard]] int child_process_start(struct child_process *child, struct spawn_options *options,
                                      msec_t timeout_ms, struct error *err);
/* Monitors `pid`, a child that this process spawned before an exec. */
void child_process_attach(struct child_process *child, pid_t pid, msec_t timeout_ms);

/* False once the loop has reaped the child, even if on_exit is still pending. */
bool child_process_is_running(const struct child_process *child);
msec_t child_process_get_remaining_ms(struct child_process *child);
/* Expires the timeout now, if the child is running. */
void child_process_expire(struct child_process *child);
/* Kills the child if it is running. on_exit is not called, so `child` may be freed. */
void child_process_abandon(struct child_process *child);
/* For use after the loop has ended: calls on_exit if the child has exited. Does not block. */
void child_process_poll_exit(struct child_process *child);
/* After a recovery: kills the crashed primary's children that nothing has attached again. No timeout would
 * bound them, and a hook would overlap with its next run. */
void child_processes_kill_abandoned(void);
