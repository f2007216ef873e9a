#include "supervisor/lab/child_process.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "supervisor/base/terminal.h"
#include "supervisor/lab/cleanup_process.h"
#include "supervisor/lab/process_set.h"

constexpr int TAIL_SIZE = 4096;

[[noreturn]] static void exec_child(const struct child_options *options, int log_fd, pid_t parent)
{
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    int inherited_fd = fcntl(options->inherited_fd, F_DUPFD_CLOEXEC, CHILD_INHERITED_FD + 1);
    int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (getppid() != parent || dup2(null_fd, STDIN_FILENO) < 0 || dup2(log_fd, STDOUT_FILENO) < 0 ||
        dup2(log_fd, STDERR_FILENO) < 0 || dup2(inherited_fd, CHILD_INHERITED_FD) < 0)
        _exit(127);
    /* An isolated primary must not notify the service manager of the process that runs the drill. */
    unsetenv("NOTIFY_SOCKET");
    if (options->home)
        setenv("DROVER_HOME", options->home, 1);
    execv(options->argv[0], options->argv);
    dprintf(STDERR_FILENO, "run %s: %s\n", options->argv[0], strerror(errno));
    _exit(127);
}

pid_t child_start(const struct child_options *options, struct error *err)
{
    AUTO_CLOSE int log_fd =
        open(options->log_path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
    if (log_fd < 0)
        return error_sys(err, "create %s", options->log_path);
    pid_t parent = getpid(), pid = fork();
    if (pid < 0)
        return error_sys(err, "start %s", options->argv[0]);
    if (pid == 0)
        exec_child(options, log_fd, parent);
    AUTO_PROCESS_SET struct process_set processes = {};
    process_set_add(&processes, pid);
    cleanup_register_termination(&processes);
    return pid;
}

bool child_has_exited(pid_t pid)
{
    siginfo_t info = {};
    return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) < 0 || info.si_pid == pid;
}

int child_terminate(pid_t pid)
{
    AUTO_PROCESS_SET struct process_set processes = {};
    process_set_add(&processes, pid);
    process_set_terminate(&processes);
    kill(pid, SIGKILL);
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    return status;
}

void child_print_log_tail(const char *log_path)
{
    char text[TAIL_SIZE + 1];
    AUTO_CLOSE int fd = open(log_path, O_RDONLY | O_CLOEXEC);
    off_t offset = fd < 0 ? 0 : MAX(lseek(fd, 0, SEEK_END) - TAIL_SIZE, 0);
    ssize_t length = fd < 0 ? 0 : pread(fd, text, TAIL_SIZE, offset);
    text[MAX(length, 0)] = '\0';
    const char *first_newline = offset ? strchr(text, '\n') : nullptr;
    terminal_printf(stderr, "%s", first_newline ? first_newline + 1 : text);
}
