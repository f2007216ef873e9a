/* Delivers the init process's notifications in the primary. The primary's children belong to the init
 * process, so libev alone reports none of them: start every ev_child through this module. */
#pragma once

#include <ev.h>
#include <stdint.h>
#include <sys/types.h>

/* For an initialized `watcher` with a pid. */
void child_watcher_start(ev_child *watcher);
void child_watcher_stop(ev_child *watcher);
/* Returns the active watcher for `pid`, or nullptr. */
ev_child *child_watcher_find(pid_t pid);

/* Invokes the watchers for all pending notifications, and `on_signal`, unless it is nullptr, for each
 * forwarded signal. Returns whether any child has exited. */
bool child_watchers_dispatch(void (*on_signal)(int signal_number));

/* The number of notifications dispatched. A recovery resets it to its value at the last commit. */
extern uint64_t dispatched_notification_count;
