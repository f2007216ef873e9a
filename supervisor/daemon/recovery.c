#include "supervisor/daemon/recovery.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "supervisor/api/session.h"
#include "supervisor/base/allocator.h"
#include "supervisor/base/checkpoint.h"
#include "supervisor/base/child_process.h"
#include "supervisor/base/child_watcher.h"
#include "supervisor/base/init_link.h"
#include "supervisor/core/events.h"
#include "supervisor/core/primary.h"
#include "supervisor/daemon/daemon.h"
#include "supervisor/daemon/snapshot.h"
#include "supervisor/dispatch/dispatch_recovery.h"
#include "supervisor/lifecycle/watchdog.h"
#include "supervisor/systemd/notify.h"

/* From this many consecutive faults on, the journal's input is suspected of causing them. */
constexpr int FAULTS_BEFORE_DISCARDING_INPUT = 2;

static void list_open_fds(struct buffer *fds)
{
    alignas(struct dirent64) char entries[4096];
    lseek(init_link->fd_directory_fd, 0, SEEK_SET);
    for (ssize_t size; (size = getdents64(init_link->fd_directory_fd, entries, sizeof entries)) > 0;) {
        for (ssize_t offset = 0; offset < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(void *)(entries + offset);
            int fd = (int)strtol(entry->d_name, nullptr, 10);
            if (fd > STDERR_FILENO && !init_link_owns_fd(fd) && !checkpoint_owns_fd(fd))
                buffer_append(fds, &fd, sizeof fd);
            offset += entry->d_reclen;
        }
    }
}

static bool is_socket(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode);
}

/* Frees descriptors for the restore, and replaces each with -1. */
static void close_unflagged_fds(int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!fd_get_flags(fds[i]) && transaction_was_accepting() && is_socket(fds[i]))
            fd_set_flags(fds[i], FD_CONNECTION);
        if (!fd_get_flags(fds[i]))
            close_if_open(&fds[i]);
    }
}

static void adopt_or_close_fds(const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (fds[i] < 0 || fd_get_owner(fds[i]) || dispatch_adopt_fd(fds[i]))
            continue;
        if (fd_get_flags(fds[i]) & FD_SESSION)
            session_report_crash(fds[i]);
        close(fds[i]);
    }
}

static void report_crash(void)
{
    int status = init_link->crash_status;
    char cause[64];
    if (init_link->upgrade_error) {
        event_emit(EVENT_UPGRADE, nullptr, NO_SLOT, "not upgraded: exec %s: %s", init_link->upgrade_program,
                   strerror(init_link->upgrade_error));
        return;
    }
    if (init_link->was_frozen)
        snprintf(cause, sizeof cause, "stopped responding, and was killed");
    else if (WIFSIGNALED(status))
        snprintf(cause, sizeof cause, "was killed by SIG%s", sigabbrev_np(WTERMSIG(status)) ?: "RT");
    else
        snprintf(cause, sizeof cause, "exited with code %d", WEXITSTATUS(status));
    primary.crash_count++;
    event_emit(EVENT_CRASH, nullptr, NO_SLOT, "the primary (pid %d) %s; pid %d has taken over its workers",
               init_link->crashed_pid, cause, getpid());
}

static int restore_state(struct error *err)
{
    AUTO_BUFFER struct buffer open_fds = {};
    transaction_begin();
    journal_begin_recovery(init_link->fault_count < FAULTS_BEFORE_DISCARDING_INPUT);
    dispatched_notification_count = transaction_get_commit().notification_count;
    list_open_fds(&open_fds);
    int *fds = (int *)(void *)open_fds.data;
    close_unflagged_fds(fds, open_fds.length / sizeof *fds);

    AUTO_JSON json_t *snapshot = checkpoint_read(err);
    if (!snapshot || daemon_init(err) < 0)
        return -err->code;
    /* No deadline expires because of a freeze. */
    msec_t downtime = (clock_get_usec(CLOCK_MONOTONIC) - init_link->heartbeat_us) / 1000;
    if (init_link->was_frozen)
        json_object_set_new(snapshot, "clock_paused",
                            json_integer(json_get_integer(snapshot, "clock_paused") + downtime));
    json_object_set_new(snapshot, "version", json_integer(SNAPSHOT_VERSION));
    if (snapshot_deserialize(snapshot, err) < 0)
        return -err->code;
    adopt_or_close_fds(fds, open_fds.length / sizeof *fds);
    return 0;
}

int recovery_run(void)
{
    struct error err;
    allocator_set_retry(true);
    if (restore_state(&err) < 0) {
        fprintf(stderr, "drover: cannot restore the checkpoint: %s\n", err.text);
        return EXIT_FAILURE;
    }
    report_crash();
    child_processes_kill_abandoned();
    watchdog_resynchronize_workers();
    /* The start or reload that the service manager may be waiting for has lost its operation. */
    if (!primary.is_stopping)
        service_notify_ready();
    allocator_set_retry(false);
    return daemon_run();
}
