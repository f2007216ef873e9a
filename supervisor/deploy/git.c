#include "supervisor/deploy/git.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include "supervisor/base/spawn.h"
#include "supervisor/config/text.h"

int git_run(const char *directory, const char *const *arguments, struct error *err)
{
    const char *argv[13] = { "env", "git", "-C", directory };
    for (size_t i = 0; arguments[i]; i++)
        argv[4 + i] = arguments[i];
    AUTO_CLOSE int output_fd = memfd_create("git-output", MFD_CLOEXEC);
    AUTO_CLOSE int error_fd = memfd_create("git-errors", MFD_CLOEXEC);
    if (output_fd < 0 || error_fd < 0)
        return error_sys(err, "create an anonymous file");
    pid_t pid = spawn_process(&(struct spawn_options){ .program = "/usr/bin/env",
                                                       .argv = (char **)argv,
                                                       .stdio = { -1, output_fd, error_fd } },
                              err);
    int status;
    if (pid < 0)
        return pid;
    if (waitpid(pid, &status, 0) < 0 || lseek(output_fd, 0, SEEK_SET) < 0)
        return error_sys(err, "run git");
    char message[512] = "";
    if (status != 0)
        return error_set(err, EIO, "git %s failed: %s", arguments[0],
                         pread(error_fd, message, sizeof message - 1, 0) > 0 ? text_trim(message)
                                                                             : "no message");
    return take_fd(&output_fd);
}

/* Returns nullptr if git fails. A longer line is truncated. */
static char *read_first_line(const char *directory, const char *const *arguments)
{
    char output[128] = "";
    AUTO_CLOSE int fd = git_run(directory, arguments, &(struct error){});
    return fd >= 0 && read(fd, output, sizeof output - 1) >= 0
               ? text_printf("%.*s", (int)strcspn(output, "\n"), output)
               : nullptr;
}

/* This saves a start of git for every app that is in no repository. */
static bool is_in_repository(const char *directory)
{
    AUTO_FREE char *ancestor = text_copy(directory);
    for (char *end = strchr(ancestor, '\0'); end; end = strrchr(ancestor, '/')) {
        *end = '\0';
        AUTO_FREE char *path = text_printf("%s/.git", ancestor);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}

char *git_get_commit(const char *directory, const char *ref)
{
    if (!ref && !is_in_repository(directory))
        return nullptr;
    AUTO_FREE char *revision = text_printf("%s^{commit}", ref ?: "HEAD");
    AUTO_FREE char *commit = read_first_line(
        directory, (const char *[]){ "rev-parse", "--verify", "--end-of-options", revision, nullptr });
    if (!commit || ref)
        return commit ? text_copy(commit) : nullptr;
    AUTO_FREE char *tree =
        read_first_line(directory, (const char *[]){ "rev-parse", "--verify", "HEAD:./", nullptr });
    AUTO_FREE char *change =
        read_first_line(directory, (const char *[]){ "--no-optional-locks", "status", "--porcelain",
                                                     "--untracked-files=no", ".", nullptr });
    return tree && change ? text_printf("%s%s", commit, *change ? "-dirty" : "") : nullptr;
}
