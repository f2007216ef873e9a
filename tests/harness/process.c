/* Starts, inspects and kills processes. Cleanup signals only this process's own unreaped children. */
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "supervisor/base/procfs.h"
#include "tests/harness/internal.h"

constexpr int COMMAND_TIMEOUT_MS = 6 * DEFAULT_TIMEOUT_MS;

static struct child {
    struct child *next;
    const char *command;
    pid_t pid;
    int output[2]; /* stdout and stderr: memfds, which never block the writer */
    bool has_exited;
    int status;
} *children;

static void child_close(struct child *child)
{
    LIST_UNLINK(children, child);
    close_if_open(&child->output[0]);
    close_if_open(&child->output[1]);
}

static void child_free(void *child)
{
    child_close(child);
    free(child);
}

[[noreturn]] static void child_exec(const struct child *child, const char *directory, const char *line)
{
    sigset_t empty_mask;
    sigemptyset(&empty_mask);
    /* signal() refuses the C library's two internal signals, which make's posix_spawn leaves ignored. */
    static const uint64_t default_action[4];
    for (int signal_number = 1; signal_number < NSIG; signal_number++)
        syscall(SYS_rt_sigaction, signal_number, default_action, nullptr, sizeof(uint64_t));
    sigprocmask(SIG_SETMASK, &empty_mask, nullptr);
    setsid();
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(child->output[0], STDOUT_FILENO);
    dup2(child->output[1], STDERR_FILENO);
    closefrom(3);
    switch_to_test_user();
    if (chdir(directory) == 0)
        execl("/bin/sh", "sh", "-c", line, nullptr);
    perror(line);
    _exit(127);
}

static struct child *child_start(const char *prefix, const char *command)
{
    const char *directory = get_temp_path(""), *line = format_text("%s%s", prefix, command);
    struct child *child = calloc(1, sizeof *child);
    if (!child)
        FAIL("out of memory");
    child->command = command;
    for (size_t i = 0; i < countof(child->output); i++) {
        child->output[i] = memfd_create("output", MFD_CLOEXEC);
        fcntl(child->output[i], F_SETFL, O_APPEND);
    }
    add_test_cleanup(child_free, child);
    child->pid = fork();
    if (child->pid == 0)
        child_exec(child, directory, line);
    if (child->pid < 0)
        FAIL("fork: %s", strerror(errno));
    child->next = children;
    children = child;
    return child;
}

static struct child *child_find(pid_t pid)
{
    FOR_EACH (child, children)
        if (child->pid == pid)
            return child;
    return nullptr;
}

static struct child *child_require(pid_t pid)
{
    struct child *child = child_find(pid);
    if (!child)
        FAIL("process %d was not started by start_background or start_primary", pid);
    return child;
}

static void reap_child(pid_t pid, int flags)
{
    int status;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, flags)) != pid)
        return;
    struct child *child = child_find(pid);
    if (child && !child->has_exited) {
        child->has_exited = true;
        child->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
}

/* A child in this session was forked by the test itself, which calls waitpid for it. */
static void reap_if_in_other_session(void *, pid_t pid)
{
    if (getsid(pid) != getsid(0))
        reap_child(pid, WNOHANG);
}

void reap_processes(void)
{
    procfs_visit_children(getpid(), reap_if_in_other_session, nullptr);
}

static void kill_and_reap(void *found, pid_t pid)
{
    *(bool *)found = true;
    kill(pid, SIGKILL);
    reap_child(pid, 0);
}

void kill_all_processes(void)
{
    /* Killing a child reparents its children to this process, so repeat until none is left. */
    for (bool found = true; found;) {
        found = false;
        procfs_visit_children(getpid(), kill_and_reap, &found);
    }
}

static const char *read_output(int fd)
{
    return read_file(format_text("/proc/self/fd/%d", fd));
}

static const char *child_get_output(const struct child *child)
{
    return format_text("%s%s", read_output(child->output[0]), read_output(child->output[1]));
}

static struct command_result child_wait(struct child *child)
{
    AUTO_CLOSE int pidfd = child->has_exited ? -1 : (int)syscall(SYS_pidfd_open, child->pid, 0);
    for (msec_t start_ms = get_time_ms(); !child->has_exited; reap_child(child->pid, WNOHANG)) {
        if (get_time_ms() - start_ms > COMMAND_TIMEOUT_MS)
            FAIL("`%s` did not exit within %d ms", child->command, COMMAND_TIMEOUT_MS);
        if (poll(&(struct pollfd){ pidfd, POLLIN }, 1, 20) == 0)
            reap_processes();
    }
    return (struct command_result){ child->status, read_output(child->output[0]),
                                    read_output(child->output[1]) };
}

struct command_result run_shell(const char *format, ...)
{
    FORMAT_ARGUMENTS(command, format);
    struct child *child = child_start("", command);
    struct command_result result = child_wait(child);
    child_close(child);
    if (has_sanitizer_report(result.err))
        FAIL("`%s`:\n%s", command, result.err);
    return result;
}

const char *run_shell_ok(const char *format, ...)
{
    FORMAT_ARGUMENTS(command, format);
    struct command_result result = run_shell("%s", command);
    if (result.status != 0)
        FAIL("`%s` exited with %d:\n%s%s", command, result.status, result.out, result.err);
    return result.out;
}

pid_t start_background(const char *format, ...)
{
    FORMAT_ARGUMENTS(command, format);
    return child_start("exec ", command)->pid;
}

const char *get_process_output(pid_t pid)
{
    return child_get_output(child_require(pid));
}

struct command_result wait_for_exit(pid_t pid)
{
    return child_wait(child_require(pid));
}

void append_process_output(const char *prefix, bool with_titles, struct buffer *text)
{
    FOR_EACH (child, children) {
        if (strncmp(child->command, prefix, strlen(prefix)) != 0)
            continue;
        if (with_titles)
            buffer_printf(text, "---- %s\n", child->command);
        buffer_puts(text, child_get_output(child));
    }
}

/* A traced process, such as a plain canary, shows "t" instead of "T", and also at each system call. */
static bool is_process_stopped(pid_t pid)
{
    const char *status = read_file(format_text("/proc/%d/status", pid));
    const char *pending = strstr(status, "\nShdPnd:");
    return strstr(status, "\nState:\tT") ||
           (strstr(status, "\nState:\tt") && pending &&
            !(strtoull(pending + strlen("\nShdPnd:"), nullptr, 16) & 1ULL << (SIGSTOP - 1)));
}

int harness_kill(pid_t pid, int signal_number, const char *file, int line)
{
    if (pid >= -1 && pid <= 1)
        harness_fail(file, line, "there is no process to signal: the pid is %d", pid);
    int result = (kill)(pid, signal_number);
    if (result == 0 && signal_number == SIGSTOP && pid > 0)
        WAIT_UNTIL(is_process_stopped(pid) || !is_process_alive(pid));
    return result;
}

bool is_process_alive(pid_t pid)
{
    AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    return pidfd >= 0 && poll(&(struct pollfd){ pidfd, POLLIN }, 1, 0) == 0;
}

int count_process_fds(pid_t pid)
{
    DIR *directory = opendir(format_text("/proc/%d/fd", pid));
    if (!directory)
        FAIL("list the descriptors of %d: %s", pid, strerror(errno));
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

long get_process_status_field(pid_t pid, const char *key)
{
    const char *line = strstr(read_file(format_text("/proc/%d/status", pid)), format_text("\n%s:", key));
    return line ? strtol(line + strlen(key) + 2, nullptr, 10) : -1;
}
