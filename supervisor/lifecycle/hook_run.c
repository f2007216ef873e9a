#include "supervisor/lifecycle/hook_run.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "supervisor/base/log.h"
#include "supervisor/core/app_context.h"

constexpr size_t MAX_LINE_SIZE = 2048;
constexpr size_t MAX_LAST_LINES_SIZE = 2048;
/* Bounds what the primary queues for a client that does not read. */
constexpr size_t MAX_REPORTED_SIZE = 256 << 10;
/* Bounds the final read, since a background process may keep writing. */
constexpr int MAX_FINAL_READS = 16;

static void report_line(struct hook_run *run, const char *text)
{
    AUTO_BUFFER struct buffer line = {};
    buffer_printf(&line, "%s: %s", run->key, text);
    log_printf(LOG_INFO, "%s: %s", run->definition->config.name, buffer_get_text(&line));
    run->on_line(run, buffer_get_text(&line));
}

static void finish_line(struct hook_run *run)
{
    const char *text = buffer_get_text(&run->partial_line);
    bool was_reporting = run->output_size < MAX_REPORTED_SIZE;
    run->output_size += run->partial_line.length + 1;
    if (was_reporting)
        report_line(run, run->output_size < MAX_REPORTED_SIZE ? text : "(further output is omitted)");
    struct buffer *last_lines = &run->last_lines;
    buffer_printf(last_lines, "\n%s", text);
    for (const char *second;
         last_lines->length > MAX_LAST_LINES_SIZE && (second = strchr(last_lines->data + 1, '\n'));)
        buffer_consume(last_lines, (size_t)(second - last_lines->data));
    buffer_free(&run->partial_line);
}

/* Returns whether any bytes were read. */
static bool read_output(struct hook_run *run)
{
    char bytes[4096];
    ssize_t size = read(run->output.fd, bytes, sizeof bytes);
    if (size == 0)
        ev_io_stop(EV_DEFAULT, &run->output);
    for (ssize_t i = 0; i < size; i++) {
        if (bytes[i] != '\n' && bytes[i] != '\r' && bytes[i] != '\0')
            buffer_append(&run->partial_line, &bytes[i], 1);
        if (bytes[i] == '\n' || run->partial_line.length >= MAX_LINE_SIZE)
            finish_line(run);
    }
    return size > 0;
}

static void on_output(struct ev_loop *, ev_io *watcher, int)
{
    read_output(CONTAINER_OF(watcher, struct hook_run, output));
}

static void on_hook_exit(struct child_process *child, int status)
{
    struct hook_run *run = CONTAINER_OF(child, struct hook_run, child);
    for (int read_count = 0; read_count < MAX_FINAL_READS && read_output(run);)
        read_count++;
    if (run->partial_line.length > 0)
        finish_line(run);
    ev_io_stop(EV_DEFAULT, &run->output);
    close(run->output.fd);

    AUTO_BUFFER struct buffer failure = {};
    if (child->has_timed_out)
        buffer_printf(&failure, "%s timed out after %g s (hook_timeout)", run->key,
                      msec_to_seconds(run->definition->config.hook_timeout));
    else if (WIFSIGNALED(status))
        buffer_printf(&failure, "%s was killed by signal %d", run->key, WTERMSIG(status));
    else
        buffer_printf(&failure, "%s exited with code %d", run->key, WEXITSTATUS(status));
    if (run->last_lines.length > 0)
        buffer_printf(&failure, "\nIts last output:%s", run->last_lines.data);
    buffer_free(&run->last_lines);
    buffer_free(&run->partial_line);
    run->on_done(run, status == 0 ? nullptr : buffer_get_text(&failure));
}

static int spawn_hook(struct hook_run *run, const char *text, struct error *err)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC) < 0)
        return error_sys(err, "create a pipe");
    AUTO_CLOSE int read_fd = fds[0];
    AUTO_CLOSE int write_fd = fds[1];
    fcntl(read_fd, F_SETFL, O_NONBLOCK);
    struct hook_command command = { .text = text,
                                    .definition = run->definition,
                                    .output_fd = write_fd,
                                    .timeout = run->definition->config.hook_timeout };
    if (hook_command_start(&run->child, &command, err) < 0)
        return -err->code;
    int fd = take_fd(&read_fd);
    ev_io_init(&run->output, on_output, fd, EV_READ);
    ev_io_start(EV_DEFAULT, &run->output);
    return 0;
}

void hook_run_start(struct hook_run *run, const char *key, const char *command,
                    const struct app_definition *definition)
{
    run->key = key;
    run->definition = definition;
    run->output_size = 0;
    run->child.on_exit = on_hook_exit;
    report_line(run, "running");
    struct error err;
    if (spawn_hook(run, command, &err) == 0)
        return;
    error_wrap(&err, "%s could not be started", key);
    run->on_done(run, err.text);
}

void hook_run_cancel(struct hook_run *run)
{
    struct child_process *child = &run->child;
    if (!child_process_is_running(child))
        return;
    kill(-child->pid, SIGTERM);
    ev_timer_stop(EV_DEFAULT, &child->timeout_timer);
    ev_timer_set(&child->timeout_timer, msec_to_seconds(run->definition->config.kill_timeout), 0);
    ev_timer_start(EV_DEFAULT, &child->timeout_timer);
}
