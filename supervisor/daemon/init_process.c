#include "supervisor/daemon/init_process.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/buffer.h"
#include "supervisor/base/checkpoint.h"
#include "supervisor/base/init_link.h"
#include "supervisor/base/install_path.h"
#include "supervisor/base/log.h"
#include "supervisor/base/spawn_fds.h"
#include "supervisor/base/systemd_protocol.h"
#include "supervisor/daemon/signals.h"

/* systemd's own hard limit. Workers inherit the limit, and some programs size their tables by it. */
constexpr rlim_t MAX_FD_LIMIT = 524288;
constexpr msec_t DEFAULT_FREEZE_TIMEOUT_MS = 30000;
/* An idle primary's loop runs once a second. */
constexpr msec_t MIN_FREEZE_TIMEOUT_MS = 3000;
constexpr msec_t MAX_TICK_MS = 1000;
constexpr int WATCHDOG_PINGS_PER_INTERVAL = 3;
/* A primary that fails by itself within this time may have failed because of the checkpoint. */
constexpr msec_t EARLY_FAULT_MS = 3000;
/* After this many early faults in a row, the delay before the next primary doubles from FIRST_RETRY_DELAY_MS.
 * After MAX_FAULTS, only SIGHUP starts one. */
constexpr int MAX_IMMEDIATE_FAULTS = 10;
constexpr int MAX_FAULTS = 16;
constexpr msec_t FIRST_RETRY_DELAY_MS = 1000;
constexpr msec_t CLONE_RETRY_DELAY_MS = 100;
#define UNSUPERVISED_FORMAT                                                                            \
    "%d primaries in a row have failed to resume, so the apps run unsupervised. `kill -HUP %d` tries " \
    "again, and `kill %d` stops them"
/* Carries the notifications that no primary has handled across an upgrade, as "PID:VALUE," each. */
static const char NOTIFICATIONS_VARIABLE[] = "DROVER_NOTIFICATIONS";

static struct {
    pid_t primary_pid; /* 0 while there is none */
    msec_t started_at, ticked_at, frozen_duration, watchdog_interval;
    int64_t last_heartbeat_us;
    bool is_primary_frozen, is_stop_requested, is_retry_requested;
} init;

static msec_t get_time_ms(void)
{
    return clock_get_usec(CLOCK_MONOTONIC) / 1000;
}

/* ---- Notifications */

static bool has_notification_capacity(void)
{
    return init_link->written_count - init_link->released_count < INIT_NOTIFICATION_CAPACITY;
}

static void add_notification(pid_t pid, int value)
{
    init_link->notifications[init_link->written_count % INIT_NOTIFICATION_CAPACITY] =
        (struct init_notification){ pid, value };
    init_link->written_count++;
}

static void export_notifications(void)
{
    AUTO_BUFFER struct buffer text = {};
    for (uint64_t i = transaction_get_commit().notification_count; i < init_link->written_count; i++) {
        const struct init_notification *notification =
            &init_link->notifications[i % INIT_NOTIFICATION_CAPACITY];
        buffer_printf(&text, "%d:%d,", notification->pid, notification->value);
    }
    if (text.length > 0)
        setenv(NOTIFICATIONS_VARIABLE, text.data, 1);
}

static void import_notifications(void)
{
    for (char *text = getenv(NOTIFICATIONS_VARIABLE); text && *text && has_notification_capacity();) {
        pid_t pid = (pid_t)strtol(text, &text, 10);
        if (*text++ != ':')
            break;
        add_notification(pid, (int)strtol(text, &text, 10));
        text += *text == ',';
    }
    unsetenv(NOTIFICATIONS_VARIABLE);
}

/* While the ring buffer is full, children remain zombies and signals remain pending. */
static void collect_notifications(void)
{
    uint64_t previous_count = init_link->written_count;
    for (struct signalfd_siginfo signal;
         has_notification_capacity() && read(init_link->signal_fd, &signal, sizeof signal) > 0;) {
        init.is_stop_requested |= signals_is_stop_signal((int)signal.ssi_signo);
        if (signal.ssi_signo == SIGHUP && !init.primary_pid)
            init.is_retry_requested = true;
        else if (signal.ssi_signo != SIGCHLD)
            add_notification(0, (int)signal.ssi_signo);
    }
    /* WNOWAIT leaves the primary's own exit to reap_primary. */
    for (siginfo_t child = {};
         has_notification_capacity() &&
         waitid(P_ALL, 0, &child, WEXITED | WSTOPPED | WCONTINUED | WNOHANG | WNOWAIT) == 0 && child.si_pid;
         child.si_pid = 0) {
        int status;
        if (child.si_pid == init.primary_pid) {
            if (waitid(P_PID, (id_t)child.si_pid, &child, WSTOPPED | WCONTINUED | WNOHANG) < 0 ||
                !child.si_pid)
                break;
        } else if (waitpid(child.si_pid, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
            add_notification(child.si_pid, status);
        }
    }
    if (init.primary_pid && init_link->written_count != previous_count)
        kill(init.primary_pid, SIGCHLD);
}

/* ---- The primary */

/* Counts only the time for which this process ran, so that pausing the whole machine is no freeze. */
static void check_heartbeat(msec_t tick_duration)
{
    msec_t timeout =
        MAX(MIN(init.watchdog_interval ?: NEVER, DEFAULT_FREEZE_TIMEOUT_MS), MIN_FREEZE_TIMEOUT_MS);
    int64_t heartbeat_us = init_link->heartbeat_us;
    if (heartbeat_us != init.last_heartbeat_us)
        init.frozen_duration = MIN(get_time_ms() - heartbeat_us / 1000, tick_duration);
    else
        init.frozen_duration += tick_duration;
    init.last_heartbeat_us = heartbeat_us;
    if (init.primary_pid && init.frozen_duration >= timeout) {
        init.is_primary_frozen = true;
        kill(init.primary_pid, SIGKILL);
    }
}

/* Responds without reading the request. */
static void refuse_command(void)
{
    AUTO_CLOSE int fd = accept4(init_link->control_fd, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0)
        dprintf(fd, "{\"error\":\"" UNSUPERVISED_FORMAT "\"}\n", init_link->fault_count, getpid(), getpid());
    else if (errno != EAGAIN)
        usleep(CLONE_RETRY_DELAY_MS * 1000);
}

static void wait_for_events(void)
{
    msec_t tick_ms =
        MAX(MIN((init.watchdog_interval ?: NEVER) / WATCHDOG_PINGS_PER_INTERVAL, MAX_TICK_MS), 1);
    bool has_capacity = has_notification_capacity(),
         is_unsupervised = !init.primary_pid && init_link->fault_count > MAX_IMMEDIATE_FAULTS;
    struct pollfd fds[] = { { init_link->call_fds[1], POLLIN },
                            { has_capacity ? init_link->signal_fd : -1, POLLIN },
                            { is_unsupervised ? init_link->control_fd : -1, POLLIN } };
    poll(fds, countof(fds), has_capacity ? (int)MAX(init.ticked_at + tick_ms - get_time_ms(), 0) : 1);
    if (fds[2].revents)
        refuse_command();
    if (fds[0].revents)
        init_serve_call();
    if (fds[1].revents || !has_capacity)
        collect_notifications();
    if (get_time_ms() - init.ticked_at < tick_ms)
        return;
    init.ticked_at = get_time_ms();
    if (init.watchdog_interval)
        systemd_notify(-1, "WATCHDOG=1");
    check_heartbeat(tick_ms);
}

static int wait_for_primary(void)
{
    int status = 0;
    collect_notifications();
    while (waitpid(init.primary_pid, &status, WNOHANG) == 0)
        wait_for_events();
    init_link->crashed_pid = init.primary_pid;
    init.primary_pid = 0;
    return status;
}

[[noreturn]] static void exit_with_status(int status)
{
    while (waitpid(-1, nullptr, WNOHANG) > 0)
        continue;
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

/* Returns only if the exec fails. The signals stay blocked and pending. */
static void exec_upgrade(void)
{
    char fd_text[16];
    snprintf(fd_text, sizeof fd_text, "%d", init_link->upgrade_fd);
    export_notifications();
    install_path_export();
    if (init.watchdog_interval)
        systemd_notify(-1, "WATCHDOG=1");
    execv(init_link->upgrade_program, (char *[]){ "droverd", "--resume", fd_text, nullptr });
    init_link->upgrade_error = errno;
    init_link->upgrade_fd = 0;
    unsetenv(NOTIFICATIONS_VARIABLE);
}

static void record_crash(int status)
{
    bool is_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    msec_t uptime = get_time_ms() - init.started_at - (init.is_primary_frozen ? init.frozen_duration : 0);
    init_link->crash_status = status;
    init_link->was_frozen = init.is_primary_frozen;
    init_link->fault_count =
        (uptime < EARLY_FAULT_MS ? init_link->fault_count : 0) + (!is_killed || init.is_primary_frozen);
    for (size_t i = 0; i < countof(init_link->call_fds); i++)
        recv(init_link->call_fds[i], nullptr, 0, MSG_DONTWAIT);
}

/* Without a primary, nothing can drain the workers. On a stop signal this process therefore exits, and the
 * logger stops them. */
static void wait_before_retry(msec_t delay)
{
    init.is_retry_requested = false;
    for (msec_t started_at = get_time_ms(); get_time_ms() - started_at < delay && !init.is_retry_requested;
         wait_for_events())
        if (init.is_stop_requested)
            exit_with_status(W_EXITCODE(EXIT_FAILURE, 0));
}

static void wait_after_repeated_faults(void)
{
    int count = init_link->fault_count;
    log_set_pipe(init_link->log_fd ?: -1);
    log_printf(LOG_ERR, UNSUPERVISED_FORMAT, count, getpid(), getpid());
    wait_before_retry(count > MAX_FAULTS ? NEVER
                                         : FIRST_RETRY_DELAY_MS << (count - MAX_IMMEDIATE_FAULTS - 1));
}

/* Returns like fork. */
static pid_t start_primary(void)
{
    init.started_at = get_time_ms();
    init.frozen_duration = 0;
    init.is_primary_frozen = false;
    pid_t pid = (pid_t)syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
    if (pid != 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != init_link->init_pid)
        _exit(EXIT_FAILURE);
    prctl(PR_SET_NAME, "droverd");
    /* A terminal's signals reach it only through the init process, and so only once. */
    setsid();
    return 0;
}

static int prepare_init(struct error *err)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ MIN(limit.rlim_max, MAX_FD_LIMIT), limit.rlim_max });
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_NAME, "drover-init");
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigset_t signals = signals_get_handled();
    sigprocmask(SIG_SETMASK, &signals, nullptr);
    if (init_link_create(err) < 0 || checkpoint_create(err) < 0)
        return -err->code;
    if ((init_link->signal_fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC)) < 0)
        return error_sys(err, "create a signalfd");
    spawn_sockets_create();
    import_notifications();
    init.watchdog_interval = systemd_get_env_number("WATCHDOG_USEC", "WATCHDOG_PID") / 1000;
    return 0;
}

int init_process_run(bool can_repeat_start, struct error *err)
{
    if (prepare_init(err) < 0)
        return -err->code;
    for (;;) {
        pid_t pid = start_primary();
        if (pid == 0)
            return 0;
        if (pid < 0 && !can_repeat_start && !init_link->crashed_pid)
            return error_sys(err, "start the primary");
        if (pid < 0) {
            wait_before_retry(CLONE_RETRY_DELAY_MS);
            continue;
        }
        init.primary_pid = pid;
        int status = wait_for_primary();
        transaction_kill_spawned();
        spawn_sockets_release(SPAWN_IN_PROGRESS);
        init_link->upgrade_error = 0;
        if (init_link->upgrade_fd)
            exec_upgrade();
        can_repeat_start &= !transaction_get_commit().is_published;
        if (init_link->is_exiting || (!transaction_get_commit().log_fd && !can_repeat_start))
            exit_with_status(status);
        record_crash(status);
        if (init_link->fault_count > MAX_IMMEDIATE_FAULTS)
            wait_after_repeated_faults();
    }
}

void init_request_exec(const char *program, int snapshot_fd)
{
    sigset_t pending, handled = signals_get_handled();
    sigpending(&pending);
    for (int number = 1; number < NSIG; number++)
        if (sigismember(&pending, number) == 1 && sigismember(&handled, number) == 1)
            kill(init_link->init_pid, number);
    snprintf(init_link->upgrade_program, sizeof init_link->upgrade_program, "%s", program);
    init_link->upgrade_fd = snapshot_fd;
    _exit(EXIT_SUCCESS);
}
