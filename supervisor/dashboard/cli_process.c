#include "supervisor/dashboard/cli_process.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#include "supervisor/base/install_path.h"
#include "supervisor/base/spawn.h"
#include "supervisor/config/text.h"

constexpr msec_t QUERY_TIMEOUT_MS = 30000;
constexpr size_t MAX_QUERY_OUTPUT_SIZE = 64 << 20;
constexpr int EXIT_USAGE = 2;

/* Becomes readable in cli_cancel_all. */
static int cancel_fd = -1;
static pthread_once_t cancel_fd_once = PTHREAD_ONCE_INIT;

static void create_cancel_fd(void)
{
    cancel_fd = eventfd(0, EFD_CLOEXEC);
}

void cli_cancel_all(void)
{
    pthread_once(&cancel_fd_once, create_cancel_fd);
    eventfd_write(cancel_fd, 1);
}

void cli_add_app_argument(struct string_list *arguments, const char *name)
{
    if (*name != '-') {
        string_list_push(arguments, name);
        return;
    }
    AUTO_BUFFER struct buffer pattern = {};
    for (const char *cursor = name; *cursor; cursor++)
        buffer_printf(&pattern, "%s%c", strchr(".[]()*+?{}|^$\\", *cursor) ? "\\" : "", *cursor);
    string_list_pushf(arguments, "/^%s$/", buffer_get_text(&pattern));
}

struct output_reader {
    cli_output_callback *on_output;
    void *contexts[2]; /* for stdout and stderr */
    msec_t timeout;    /* -1: no limit */
    size_t max_size;
};

/* Reads `fds`, the child's stdout and stderr, until both are at end of file. */
static int read_output(const int fds[2], const struct output_reader *reader, struct error *err)
{
    pthread_once(&cancel_fd_once, create_cancel_fd);
    struct pollfd poll_fds[] = { { fds[0], POLLIN }, { fds[1], POLLIN }, { cancel_fd, POLLIN } };
    msec_t deadline = clock_get_usec(CLOCK_MONOTONIC) / 1000 + reader->timeout;
    for (size_t total_size = 0; poll_fds[0].fd >= 0 || poll_fds[1].fd >= 0;) {
        msec_t remaining = MAX(deadline - clock_get_usec(CLOCK_MONOTONIC) / 1000, 0);
        if (TEMP_FAILURE_RETRY(
                poll(poll_fds, countof(poll_fds), reader->timeout < 0 ? -1 : (int)remaining)) <= 0)
            return error_set(err, ETIMEDOUT, "the query exceeded its timeout of %d s",
                             (int)(reader->timeout / 1000));
        if (poll_fds[2].revents)
            return error_set(err, ECANCELED, "the dashboard is stopping");
        for (size_t i = 0; i < 2; i++) {
            if (!poll_fds[i].revents)
                continue;
            char bytes[16384];
            ssize_t size = read(poll_fds[i].fd, bytes, sizeof bytes);
            if (size <= 0)
                poll_fds[i].fd = -1;
            else if ((total_size += (size_t)size) > reader->max_size)
                return error_set(err, EFBIG, "the result exceeds %zu MB", reader->max_size >> 20);
            else
                reader->on_output(reader->contexts[i], bytes, (size_t)size);
        }
    }
    return 0;
}

static int create_pipe(int *read_fd, int *write_fd, struct error *err)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC) < 0)
        return error_sys(err, "create a pipe");
    *read_fd = fds[0];
    *write_fd = fds[1];
    return 0;
}

/* Returns the child's exit code, or a negative errno. */
static int run_child(const struct string_list *arguments, const struct output_reader *reader,
                     struct error *err)
{
    AUTO_CLOSE int stdout_read_fd = -1, stdout_write_fd = -1, stderr_read_fd = -1, stderr_write_fd = -1;
    if (create_pipe(&stdout_read_fd, &stdout_write_fd, err) < 0 ||
        create_pipe(&stderr_read_fd, &stderr_write_fd, err) < 0)
        return -err->code;
    struct path_buffer program = install_path_get("drover");
    AUTO_STRING_LIST struct string_list argv = {};
    string_list_push(&argv, program.text);
    string_list_extend(&argv, arguments, 0);
    pid_t pid = spawn_process(
        &(struct spawn_options){ program.text, argv.items, { -1, stdout_write_fd, stderr_write_fd } }, err);
    if (pid < 0)
        return pid;
    close_if_open(&stdout_write_fd);
    close_if_open(&stderr_write_fd);
    int result = read_output((int[]){ stdout_read_fd, stderr_read_fd }, reader, err), status = 0;
    if (result < 0)
        kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    if (result == 0 && WIFSIGNALED(status))
        return error_set(err, EINTR, "`drover %s` was killed by signal %d", arguments->items[0],
                         WTERMSIG(status));
    return result < 0 ? result : WEXITSTATUS(status);
}

int cli_run_operation(const struct string_list *arguments, cli_output_callback *on_output, void *context,
                      struct error *err)
{
    return run_child(arguments, &(struct output_reader){ on_output, { context, context }, -1, SIZE_MAX },
                     err);
}

static void append_output(void *buffer, const char *bytes, size_t size)
{
    buffer_append(buffer, bytes, size);
}

int cli_run_query(const struct string_list *arguments, struct buffer *output, struct error *err)
{
    AUTO_BUFFER struct buffer error_output = {};
    struct output_reader reader = {
        append_output, { output, &error_output }, QUERY_TIMEOUT_MS, MAX_QUERY_OUTPUT_SIZE
    };
    int exit_code = run_child(arguments, &reader, err);
    if (exit_code <= 0)
        return output->has_failed ? error_no_memory(err) : exit_code;
    const char *message = error_output.data ? text_trim(error_output.data) : "the query failed";
    return error_set(err, exit_code == EXIT_USAGE ? EINVAL : EREMOTEIO, "%s",
                     message + (text_starts_with(message, "drover: ") ? strlen("drover: ") : 0));
}

json_t *cli_query_json(const struct string_list *arguments, struct error *err)
{
    AUTO_BUFFER struct buffer output = {};
    if (cli_run_query(arguments, &output, err) < 0)
        return nullptr;
    json_t *json = json_loadb(buffer_get_text(&output), output.length, JSON_ALLOW_NUL, nullptr);
    if (!json)
        error_set(err, EPROTO, "the output of `drover %s` is not JSON", arguments->items[0]);
    return json;
}
