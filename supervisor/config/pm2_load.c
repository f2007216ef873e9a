/* Loads a PM2 file: parses JSON or YAML, or evaluates JavaScript in a Node child process. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "supervisor/base/install_path.h"
#include "supervisor/config/environment.h"
#include "supervisor/config/json5.h"
#include "supervisor/config/path.h"
#include "supervisor/config/pm2.h"
#include "supervisor/config/text_file.h"
#include "supervisor/config/yaml_file.h"

#define JAVASCRIPT_EXTENSIONS "js cjs mjs"

constexpr int RESULT_FD = 3;
constexpr int EVALUATION_TIMEOUT_S = 20;

bool pm2_is_file_name(const char *path)
{
    const char *base = path_get_basename(path);
    if (path_has_extension(path, JAVASCRIPT_EXTENSIONS))
        return strstr(base, ".config.") || text_starts_with(base, "ecosystem.");
    return path_has_extension(path, "json json5 yml yaml pm2") || text_ends_with(base, ".pm2.bak");
}

/* The child's stdout is redirected to stderr, because this process's stdout may contain a resolved config. */
static int spawn_node(const struct lookup_context *lookup, char *const *argv, int result_fd, pid_t *pid,
                      struct error *err)
{
    AUTO_STRING_LIST struct string_list variables = {};
    environment_to_list(lookup->env, &variables);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, result_fd, RESULT_FD);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    posix_spawn_file_actions_addchdir_np(&actions, lookup->cwd);
    int code = posix_spawn(pid, argv[0], &actions, nullptr, argv, variables.items);
    posix_spawn_file_actions_destroy(&actions);
    return code ? error_set(err, code, "run %s: %s", argv[0], strerror(code)) : 0;
}

static int await_node(pid_t pid, struct error *err)
{
    AUTO_CLOSE int fd = pidfd_open(pid, 0);
    struct pollfd exit_event = { .fd = fd, .events = POLLIN };
    bool has_timed_out =
        fd >= 0 && TEMP_FAILURE_RETRY(poll(&exit_event, 1, EVALUATION_TIMEOUT_S * 1000)) == 0;
    if (has_timed_out)
        kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
    return has_timed_out ? error_set(err, ETIMEDOUT, "its code was still running after %d seconds",
                                     EVALUATION_TIMEOUT_S)
                         : 0;
}

static int read_result(int fd, struct pm2_file *file, struct error *err)
{
    AUTO_BUFFER struct buffer text = {};
    lseek(fd, 0, SEEK_SET);
    if (buffer_read_fd(&text, fd, CONFIG_FILE_MAX_SIZE, err) < 0)
        return error_wrap(err, "read its exports");
    if (text.length == 0)
        return error_set(err, EINVAL, "node ended before the file had exported anything");
    json_error_t parse_error;
    AUTO_JSON json_t *result = json_loadb(text.data, text.length, 0, &parse_error);
    if (!result || json_get_string(result, "error"))
        return error_set(err, EINVAL, "%s", result ? json_get_string(result, "error") : parse_error.text);
    file->content = json_incref(json_object_get(result, "content"));
    file->variables = json_incref(json_object_get(result, "variables"));
    return 0;
}

/* `mode` is "module" or "expression", the argument of worker/node/ecosystem.js. */
static int evaluate_with_node(struct pm2_file *file, const char *mode, struct error *err)
{
    AUTO_FREE char *directory = path_get_directory(file->path);
    AUTO_JSON json_t *env = exit_if_null(json_copy(file->caller->env));
    const struct lookup_context lookup = { path_is_directory(file->caller->cwd) ? file->caller->cwd
                                                                                : directory,
                                           directory, env };
    environment_repair_path(env, nullptr);
    AUTO_FREE char *node = lookup_find_program(&lookup, "node");
    if (!node)
        return error_set(err, ENOENT, "it is JavaScript, and node is not in PATH");
    AUTO_CLOSE int fd = memfd_create("ecosystem", MFD_CLOEXEC);
    if (fd < 0)
        return error_sys(err, "create a file for its result");
    struct path_buffer evaluator = install_path_get("node/ecosystem.js");
    char *const argv[] = { node, evaluator.text, (char *)mode, (char *)file->path, nullptr };
    pid_t pid;
    if (spawn_node(&lookup, argv, fd, &pid, err) < 0 || await_node(pid, err) < 0)
        return -err->code;
    return read_result(fd, file, err);
}

int pm2_load(struct pm2_file *file, struct error *err)
{
    AUTO_BUFFER struct buffer text = {};
    if (text_file_read(file->path, &text, err) < 0)
        return -err->code;
    if (path_has_extension(file->path, JAVASCRIPT_EXTENSIONS))
        return evaluate_with_node(file, "module", err) < 0 ? error_wrap(err, "%s", file->path) : 0;
    if (path_has_extension(file->path, "yml yaml"))
        return yaml_file_parse(text.data, file->path, &file->content, err);
    /* PM2 accepts any JavaScript expression in a .json file. If Node also fails, the JSON error is
     * reported because it is more precise. */
    int result = json5_parse(text.data, file->path, &file->content, err);
    struct error ignored;
    return result == -EINVAL && evaluate_with_node(file, "expression", &ignored) == 0 ? 0 : result;
}
