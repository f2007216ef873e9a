#include "supervisor/lab/process_set.h"

#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>

#include "supervisor/base/procfs.h"

constexpr msec_t STOP_TIMEOUT_MS = 2000;
constexpr msec_t KILL_TIMEOUT_MS = 5000;

void process_set_add_handle(struct process_set *set, struct process_handle process)
{
    struct process_handle *items = reallocarray(set->items, set->count + 1, sizeof *items);
    if (!items) {
        close(process.pidfd);
        return;
    }
    set->items = items;
    items[set->count++] = process;
}

void process_set_add(struct process_set *set, pid_t pid)
{
    int fd = pid > 1 ? pidfd_open(pid, 0) : -1;
    if (fd >= 0)
        process_set_add_handle(set, (struct process_handle){ pid, fd });
}

static void add_child(void *set, pid_t pid)
{
    process_set_add(set, pid);
}

static bool wait_for_exit(const struct process_handle *process, msec_t timeout)
{
    struct pollfd exit_event = { .fd = process->pidfd, .events = POLLIN };
    return TEMP_FAILURE_RETRY(poll(&exit_event, 1, (int)MAX(timeout, 0))) > 0;
}

static void add_descendants(struct process_set *set, size_t first_index)
{
    for (size_t i = first_index; i < set->count; i++)
        if (!wait_for_exit(&set->items[i], 0))
            procfs_visit_children(set->items[i].pid, add_child, set);
}

void process_set_add_tree(struct process_set *set, pid_t root)
{
    size_t first_index = set->count;
    process_set_add(set, root);
    add_descendants(set, first_index);
}

int process_set_signal(const struct process_set *set, int signal)
{
    int signalled_count = 0;
    for (size_t i = 0; i < set->count; i++)
        signalled_count += pidfd_send_signal(set->items[i].pidfd, signal, nullptr, 0) == 0;
    return signalled_count;
}

bool process_set_wait(const struct process_set *set, msec_t timeout)
{
    int64_t deadline_us = clock_get_usec(CLOCK_MONOTONIC) + timeout * 1000;
    for (size_t i = 0; i < set->count; i++)
        if (!wait_for_exit(&set->items[i], (deadline_us - clock_get_usec(CLOCK_MONOTONIC)) / 1000))
            return false;
    return true;
}

int64_t process_set_get_pss(const struct process_set *set)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < set->count; i++) {
        int64_t kilobytes = procfs_read_number(set->items[i].pid, "smaps_rollup", "\nPss:");
        bytes += MAX(kilobytes, 0) * 1024;
    }
    return bytes;
}

void process_set_free(struct process_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        close(set->items[i].pidfd);
    free(set->items);
    *set = (struct process_set){};
}

void process_set_terminate(struct process_set *set)
{
    size_t root_count = set->count;
    add_descendants(set, 0);
    struct process_set roots = { set->items, root_count };
    for (int attempt = 0; attempt < 2; attempt++) {
        process_set_signal(&roots, SIGTERM);
        if (process_set_wait(&roots, STOP_TIMEOUT_MS))
            break;
    }
    process_set_signal(set, SIGKILL);
    process_set_wait(set, KILL_TIMEOUT_MS);
}
