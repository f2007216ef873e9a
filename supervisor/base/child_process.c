#include "supervisor/base/child_process.h"

#include <signal.h>
#include <sys/wait.h>

#include "supervisor/base/child_watcher.h"
#include "supervisor/base/init_link.h"
#include "supervisor/base/procfs.h"

static pid_t *find_helper_entry(pid_t pid)
{
    for (size_t i = 0; init_link && i < countof(init_link->helper_pids); i++)
        if (init_link->helper_pids[i] == pid)
            return &init_link->helper_pids[i];
    return nullptr;
}

static void report_exit(struct child_process *child, int status)
{
    pid_t *entry = find_helper_entry(child->pid);
    if (entry)
        *entry = 0;
    child_watcher_stop(&child->exit_watcher);
    ev_timer_stop(EV_DEFAULT, &child->timeout_timer);
    child->pid = 0;
    child->on_exit(child, status);
}

static void on_child_exit(struct ev_loop *, ev_child *watcher, int)
{
    report_exit(CONTAINER_OF(watcher, struct child_process, exit_watcher), watcher->rstatus);
}

static void on_timeout(struct ev_loop *, ev_timer *timer, int)
{
    child_process_expire(CONTAINER_OF(timer, struct child_process, timeout_timer));
}

void child_process_attach(struct child_process *child, pid_t pid, msec_t timeout_ms)
{
    pid_t *entry = find_helper_entry(pid) ?: find_helper_entry(0);
    if (entry)
        *entry = pid;
    child->pid = pid;
    child->has_timed_out = false;
    ev_child_init(&child->exit_watcher, on_child_exit, pid, 0);
    child_watcher_start(&child->exit_watcher);
    ev_timer_init(&child->timeout_timer, on_timeout, msec_to_seconds(timeout_ms), 0);
    ev_timer_start(EV_DEFAULT, &child->timeout_timer);
}

int child_process_start(struct child_process *child, struct spawn_options *options, msec_t timeout_ms,
                        struct error *err)
{
    pid_t pid = spawn_process(options, err);
    if (pid < 0)
        return pid;
    child_process_attach(child, pid, timeout_ms);
    return 0;
}

bool child_process_is_running(const struct child_process *child)
{
    return child->pid && !ev_is_pending(&child->exit_watcher);
}

msec_t child_process_get_remaining_ms(struct child_process *child)
{
    return (msec_t)(ev_timer_remaining(EV_DEFAULT, &child->timeout_timer) * 1000);
}

void child_process_expire(struct child_process *child)
{
    /* The pid of a reaped child may already belong to another process. */
    if (!child_process_is_running(child))
        return;
    child->has_timed_out = true;
    if (child->on_timeout)
        child->on_timeout(child);
    kill(-child->pid, SIGKILL);
}

void child_process_abandon(struct child_process *child)
{
    child_process_expire(child);
    child_watcher_stop(&child->exit_watcher);
    ev_timer_stop(EV_DEFAULT, &child->timeout_timer);
    child->pid = 0;
}

void child_process_poll_exit(struct child_process *child)
{
    int status = 0;
    if (init_link)
        child_watchers_dispatch(nullptr);
    else if (child->pid && waitpid(child->pid, &status, WNOHANG) != 0)
        report_exit(child, status);
}

void child_processes_kill_abandoned(void)
{
    for (size_t i = 0; i < countof(init_link->helper_pids); i++) {
        pid_t pid = init_link->helper_pids[i];
        if (pid == 0 || child_watcher_find(pid))
            continue;
        if (procfs_read_number(pid, "status", "\nPPid:") == init_link->init_pid)
            kill(-pid, SIGKILL);
        init_link->helper_pids[i] = 0;
    }
}
