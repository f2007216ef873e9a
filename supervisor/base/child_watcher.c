#include "supervisor/base/child_watcher.h"

#include <sys/wait.h>

#include "supervisor/base/init_link.h"
#include "supervisor/base/spawn_fds.h"

constexpr int BUCKET_COUNT = 256;

uint64_t dispatched_notification_count;

/* A hash table by pid, chained through each watcher's `data`. */
static void *buckets[BUCKET_COUNT];

void child_watcher_start(ev_child *watcher)
{
    ev_child_start(EV_DEFAULT, watcher);
    watcher->data = buckets[watcher->pid % BUCKET_COUNT];
    buckets[watcher->pid % BUCKET_COUNT] = watcher;
}

void child_watcher_stop(ev_child *watcher)
{
    if (ev_is_active(watcher)) {
        void **link = &buckets[watcher->pid % BUCKET_COUNT];
        while (*link != watcher)
            link = &((ev_child *)*link)->data;
        *link = watcher->data;
    }
    ev_child_stop(EV_DEFAULT, watcher);
}

ev_child *child_watcher_find(pid_t pid)
{
    ev_child *watcher = buckets[pid % BUCKET_COUNT];
    while (watcher && watcher->pid != pid)
        watcher = watcher->data;
    return watcher;
}

static bool dispatch_status(pid_t pid, int status)
{
    bool has_exited = WIFEXITED(status) || WIFSIGNALED(status);
    if (has_exited)
        spawn_sockets_release(pid);
    ev_child *watcher = child_watcher_find(pid);
    if (watcher && (has_exited || watcher->flags)) {
        watcher->rpid = pid;
        watcher->rstatus = status;
        ev_invoke(EV_DEFAULT, watcher, EV_CHILD);
    }
    return has_exited;
}

bool child_watchers_dispatch(void (*on_signal)(int signal_number))
{
    bool has_any_exited = false;
    while (init_link && dispatched_notification_count < init_link->written_count) {
        struct init_notification notification =
            init_link->notifications[dispatched_notification_count++ % INIT_NOTIFICATION_CAPACITY];
        if (notification.pid > 0)
            has_any_exited |= dispatch_status(notification.pid, notification.value);
        else if (on_signal)
            on_signal(notification.value);
    }
    return has_any_exited;
}
