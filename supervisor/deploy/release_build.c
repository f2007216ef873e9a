/* Runs build_command in a process group that does not outlive the deploy. */
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "supervisor/config/app_process.h"
#include "supervisor/deploy/deployment.h"

/* Leads the process group, and kills it when the pipe's other end closes. Until then it holds the deploy's
 * lock. */
[[noreturn]] static void run_guard(int pipe_fd)
{
    char byte;
    if (setpgid(0, 0) == 0 && read(pipe_fd, &byte, 1) <= 0)
        kill(0, SIGKILL);
    _exit(EXIT_FAILURE);
}

[[noreturn]] static void exec_build(const struct deployment *deployment, pid_t process_group)
{
    struct app_definition definition = deployment->settings;
    definition.real_cwd = deployment->directory;
    struct error err;
    int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (setpgid(0, process_group) < 0 || dup2(null_fd, STDIN_FILENO) < 0) {
        error_sys(&err, "prepare the build");
    } else if (app_process_enter_context(&definition, &err) == 0) {
        setenv("PWD", deployment->directory, 1);
        execl("/bin/sh", "sh", "-c", definition.config.build_command, nullptr);
        error_sys(&err, "run /bin/sh");
    }
    dprintf(STDERR_FILENO, "drover: %s\n", err.text);
    _exit(127);
}

int deployment_run_build(const struct deployment *deployment, struct error *err)
{
    int pipe_fds[2], status = 0;
    fflush(stdout);
    if (pipe2(pipe_fds, O_CLOEXEC) < 0)
        return error_sys(err, "create a pipe");
    pid_t guard_pid = fork();
    if (guard_pid == 0) {
        close(pipe_fds[1]);
        run_guard(pipe_fds[0]);
    }
    pid_t build_pid = guard_pid > 0 && setpgid(guard_pid, guard_pid) == 0 ? fork() : -1;
    if (build_pid == 0)
        exec_build(deployment, guard_pid);
    int result =
        build_pid < 0 || waitpid(build_pid, &status, 0) < 0 ? error_sys(err, "run build_command") : 0;
    close(pipe_fds[0]);
    close(pipe_fds[1]);
    if (guard_pid > 0)
        waitpid(guard_pid, nullptr, 0);
    if (result < 0 || status == 0)
        return result;
    return WIFSIGNALED(status)
               ? error_set(err, EIO, "build_command was killed by signal %d", WTERMSIG(status))
               : error_set(err, EIO, "build_command exited with code %d", WEXITSTATUS(status));
}
