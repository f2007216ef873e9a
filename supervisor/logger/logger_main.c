/* The logger process: startup, request handling and shutdown. */
#include <grp.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "supervisor/base/channel.h"
#include "supervisor/logger/log_source.h"
#include "supervisor/logger/logger.h"
#include "supervisor/logger/orphan_cleanup.h"
#include "supervisor/logger/sink.h"

/* After the orphaned workers have exited, a descendant that left its process group may hold a pipe open.
 * It is read for this long. */
constexpr msec_t PIPE_EOF_TIMEOUT_MS = 1000;

static struct {
    struct channel channel;
    ev_io init_watcher;
    ev_prepare exit_check;
    ev_timer eof_timer;
    bool is_orphaned, has_sent_done;
} process;

static void send_message(json_t *message, const int *fd)
{
    if (message && process.channel.options)
        channel_send_json(&process.channel, message, fd, fd ? 1 : 0);
    json_decref(message);
}

static void on_eof(int64_t id)
{
    send_message(json_pack("{ss sI}", "do", "ended", "id", (json_int_t)id), nullptr);
}

static void on_partial_line(int64_t id, int stream, const struct buffer *line)
{
    AUTO_CLOSE int fd = memfd_create("unfinished line", MFD_CLOEXEC);
    if (fd >= 0 && pwrite(fd, line->data, line->length, 0) > 0)
        send_message(json_pack("{ss sI si}", "do", "unfinished", "id", (json_int_t)id, "stream", stream),
                     &fd);
}

static void on_lines_dropped(uint64_t line_count, const char *text)
{
    send_message(
        json_pack("{ss sI so}", "do", "loss", "lines", (json_int_t)line_count, "text", json_from_text(text)),
        nullptr);
}

static int take_next_fd(void)
{
    return channel_take_fd(&process.channel);
}

static void handle_open(const json_t *request, int64_t id)
{
    int pipes[STREAM_COUNT];
    for (int i = 0; i < STREAM_COUNT; i++)
        pipes[i] = take_next_fd();
    /* An unread pipe would block its worker. Exiting makes the primary retry with a new logger. */
    if (pipes[STREAM_OUT] < 0 || pipes[STREAM_ERROR] < 0 || !log_source_open(request, pipes))
        _exit(EXIT_FAILURE);
    for (int i = 0; i < STREAM_COUNT; i++) {
        if (json_is_true(json_array_get(json_object_get(request, "unfinished"), (size_t)i))) {
            AUTO_CLOSE int fd = take_next_fd();
            log_source_restore_partial_line(id, i, fd);
        }
    }
}

static void handle_guard(const json_t *request, int64_t)
{
    int leader_pidfd = json_get_bool(request, "leader") ? take_next_fd() : -1;
    orphan_cleanup_add_worker(request, leader_pidfd, json_get_bool(request, "server") ? take_next_fd() : -1);
}

static void handle_record(const json_t *request, int64_t)
{
    AUTO_BUFFER struct buffer path = {};
    if (json_to_bytes(json_object_get(request, "path"), &path))
        orphan_cleanup_start_recording(buffer_get_text(&path));
}

static void handle_filter(const json_t *, int64_t id)
{
    orphan_cleanup_set_seccomp_fd(id, take_next_fd());
}

static void handle_tail(const json_t *request, int64_t id)
{
    json_t *text = json_from_text(log_source_get_tail(id));
    send_message(
        json_pack("{ss sI so}", "do", "tail", "ticket", json_get_integer(request, "ticket"), "text", text),
        nullptr);
}

static void handle_close(const json_t *, int64_t id)
{
    orphan_cleanup_remove_worker(id);
    log_source_close(id);
}

static void handle_store(const json_t *request, int64_t)
{
    AUTO_BUFFER struct buffer path = {};
    const char *text = json_get_string(request, "text");
    if (text && json_to_bytes(json_object_get(request, "path"), &path))
        sinks_replace_file(buffer_get_text(&path), text, json_get_bool(request, "private"));
}

static void handle_reopen(const json_t *, int64_t)
{
    tzset();
    sinks_reopen();
}

static void handle_finish(const json_t *, int64_t)
{
    log_sources_drain_all();
    ev_prepare_start(EV_DEFAULT, &process.exit_check);
}

static void handle_retire(const json_t *, int64_t)
{
    log_sources_stop_for_upgrade();
    ev_prepare_start(EV_DEFAULT, &process.exit_check);
}

static const struct {
    const char *name;
    void (*handle)(const json_t *request, int64_t id);
} request_handlers[] = {
    { "open", handle_open },     { "guard", handle_guard },   { "filter", handle_filter },
    { "tail", handle_tail },     { "close", handle_close },   { "store", handle_store },
    { "reopen", handle_reopen }, { "finish", handle_finish }, { "retire", handle_retire },
    { "record", handle_record },
};

static size_t on_data(struct channel *, const char *bytes, size_t size)
{
    size_t consumed = 0;
    for (const char *newline; (newline = memchr(bytes + consumed, '\n', size - consumed));
         consumed = (size_t)(newline + 1 - bytes)) {
        AUTO_JSON json_t *request =
            json_loadb(bytes + consumed, (size_t)(newline - bytes) - consumed, 0, nullptr);
        const char *name = json_get_string(request, "do");
        if (!name)
            _exit(EXIT_FAILURE); /* later descriptors would be matched to the wrong requests */
        for (size_t i = 0; i < countof(request_handlers); i++)
            if (strcmp(name, request_handlers[i].name) == 0)
                request_handlers[i].handle(request, json_get_integer(request, "id"));
    }
    return consumed;
}

/* Only the pidfd shows that the init process has died, and the primary with it. A running primary detects the
 * close and replaces the logger. */
static void on_closed(struct channel *, int)
{
}

static void on_init_died(struct ev_loop *loop, ev_io *watcher, int)
{
    ev_io_stop(loop, watcher);
    if (process.channel.options)
        channel_read_remaining(&process.channel);
    channel_close(&process.channel);
    if (orphan_cleanup_has_workers())
        log_sources_write_primary_line("<3>the primary has died: stopping its workers\n");
    orphan_cleanup_stop_workers();
    process.is_orphaned = true;
    ev_prepare_start(loop, &process.exit_check);
}

static void on_eof_timeout(struct ev_loop *, ev_timer *, int)
{
    log_sources_drain_all();
}

static void on_exit_check(struct ev_loop *loop, ev_prepare *, int)
{
    if (process.is_orphaned && orphan_cleanup_has_workers())
        return;
    if (process.is_orphaned)
        ev_timer_start(loop, &process.eof_timer);
    if (!log_sources_are_at_eof() || !sinks_are_flushed())
        return;
    if (!process.has_sent_done) {
        sinks_report_final_losses();
        send_message(json_pack("{ss}", "do", "done"), nullptr);
        process.has_sent_done = true;
    }
    if (!process.channel.options || process.channel.output_size == 0)
        ev_break(loop, EVBREAK_ALL);
}

static void prepare_process(void)
{
    /* The logger must outlive the primary, in order to write the final lines. */
    static const int ignored_signals[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                           SIGUSR2, SIGPIPE, SIGTSTP, SIGTTOU, SIGXFSZ };
    for (size_t i = 0; i < countof(ignored_signals); i++)
        signal(ignored_signals[i], SIG_IGN);
    prctl(PR_SET_NAME, "drover-logger");
    /* Supplementary groups would still apply after resolved_path_init switches to another user. */
    if (geteuid() == 0)
        setgroups(0, nullptr);

    struct rlimit fd_limit;
    if (getrlimit(RLIMIT_NOFILE, &fd_limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ fd_limit.rlim_max, fd_limit.rlim_max });

    /* Page faults cost more than copying a line, so even the longest lines reuse a single heap. sink.c
     * trims it when the queues are empty. */
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 4 * MAX_LOG_LINE_BYTES);
    mallopt(M_TRIM_THRESHOLD, 8 * MAX_LOG_LINE_BYTES);
}

int logger_main(void)
{
    static const struct channel_options channel_options = {
        .on_data = on_data,
        .on_closed = on_closed,
        .input_limit = LOGGER_MESSAGE_LIMIT,
        .output_limit = LOGGER_MESSAGE_LIMIT,
        .accepts_fds = true,
    };
    static const struct log_source_observer source_observer = { on_eof, on_partial_line };
    static const struct sink_observer sink_observer = { log_sources_resume_reading, on_lines_dropped };

    if (getsockopt(LOGGER_CHANNEL_FD, SOL_SOCKET, SO_TYPE, &(int){}, &(socklen_t){ sizeof(int) }) < 0) {
        fputs("droverd: only the primary starts a logger\n", stderr);
        return 2;
    }
    prepare_process();
    struct ev_loop *loop = ev_default_loop(EVFLAG_NOENV);
    if (!loop)
        return EXIT_FAILURE;
    sinks_init(&sink_observer);
    log_sources_init(&source_observer);
    channel_open(&process.channel, &channel_options, LOGGER_CHANNEL_FD);
    ev_prepare_init(&process.exit_check, on_exit_check);
    ev_timer_init(&process.eof_timer, on_eof_timeout, PIPE_EOF_TIMEOUT_MS / 1000.0, 0);
    ev_io_init(&process.init_watcher, on_init_died, LOGGER_INIT_PIDFD, EV_READ);
    ev_io_start(loop, &process.init_watcher);
    ev_run(loop, 0);
    return EXIT_SUCCESS;
}
