#include "supervisor/logger/logger.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "supervisor/base/channel.h"
#include "supervisor/base/child_watcher.h"
#include "supervisor/base/init_link.h"
#include "supervisor/base/install_path.h"
#include "supervisor/base/snapshot_schema.h"
#include "supervisor/core/events.h"
#include "supervisor/core/primary.h"
#include "supervisor/logger/log_pipes.h"

/* so that a logger that cannot start does not cause a busy loop */
constexpr msec_t MIN_RELAUNCH_INTERVAL_MS = 250;
constexpr msec_t FINAL_FLUSH_TIMEOUT_MS = 5000;
constexpr int EXIT_TIMEOUT_MS = 200;
constexpr msec_t STOPPED_TIMEOUT_MS = 1000;

static struct logger_state {
    int protocol_version; /* of the running logger, which predates an upgrade */
    struct channel channel;
    int pidfd;
    int primary_pipes[STREAM_COUNT]; /* write ends */
    ev_child child;
    ev_timer relaunch_timer, stop_timer;
    msec_t launched_at;
    bool is_stopping, is_done;
    bool has_lost_message; /* in either direction */
    uint64_t dropped_line_count;
    json_t *unsent_files; /* the latest `store` message for each path, while no logger is connected */
} logger = { .protocol_version = LOGGER_PROTOCOL, .pidfd = -1, .primary_pipes = { -1, -1 } };

static void set_timer(ev_timer *timer, msec_t delay)
{
    ev_timer_stop(EV_DEFAULT, timer);
    ev_timer_set(timer, msec_to_seconds(MAX(delay, 0)), 0);
    ev_timer_start(EV_DEFAULT, timer);
}

/* A pipe that is not registered with the logger would fill up and block its worker. The logger is
 * therefore replaced, which registers everything again. */
static void record_lost_message(void)
{
    if (!logger.has_lost_message)
        set_timer(&logger.stop_timer, MIN_RELAUNCH_INTERVAL_MS);
    logger.has_lost_message = true;
}

bool logger_send_message(json_t *message, const int *fds, size_t fd_count)
{
    bool is_connected = logger.channel.options && !logger.is_stopping;
    bool is_sent = is_connected && message && channel_send_json(&logger.channel, message, fds, fd_count);
    json_decref(message);
    if (is_connected && !is_sent)
        record_lost_message();
    return is_sent;
}

static bool send_command(const char *name)
{
    return logger_send_message(json_pack("{ss}", "do", name), nullptr, 0);
}

static void handle_message(const json_t *message, const char *name)
{
    int64_t id = json_get_integer(message, "id");
    const char *text = json_get_string(message, "text");
    if (strcmp(name, "ended") == 0) {
        log_pipes_handle_eof(id);
    } else if (strcmp(name, "unfinished") == 0) {
        log_pipes_store_partial_line(id, (int)json_get_integer(message, "stream"),
                                     channel_take_fd(&logger.channel));
    } else if (strcmp(name, "loss") == 0) {
        logger.dropped_line_count += (uint64_t)json_get_integer(message, "lines");
        if (text)
            event_emit(EVENT_LOG_LOSS, nullptr, NO_SLOT, "%s", text);
    } else if (strcmp(name, "done") == 0) {
        logger.is_done = true;
    } else if (strcmp(name, "tail") == 0) {
        tail_request_complete(json_get_integer(message, "ticket"), text);
    }
}

static size_t on_data(struct channel *, const char *bytes, size_t size)
{
    const char *newline = memchr(bytes, '\n', size);
    size_t consumed = 0;
    for (; newline; newline = memchr(bytes + consumed, '\n', size - consumed)) {
        AUTO_JSON json_t *message =
            json_loadb(bytes + consumed, (size_t)(newline - bytes) - consumed, 0, nullptr);
        const char *name = json_get_string(message, "do");
        if (name)
            handle_message(message, name);
        else
            record_lost_message();
        consumed = (size_t)(newline + 1 - bytes);
    }
    return consumed;
}

static void schedule_relaunch(msec_t delay)
{
    ev_timer_stop(EV_DEFAULT, &logger.stop_timer);
    set_timer(&logger.relaunch_timer, delay);
}

static void on_closed(struct channel *, int)
{
    if (!logger.is_done)
        event_emit(EVENT_LOG_LOSS, nullptr, NO_SLOT, "the logger ended unexpectedly, and is replaced");
    schedule_relaunch(logger.is_done ? 0 : logger.launched_at + MIN_RELAUNCH_INTERVAL_MS - clock_get_ms());
}

static const struct channel_options channel_options = {
    .on_data = on_data,
    .on_closed = on_closed,
    .input_limit = LOGGER_MESSAGE_LIMIT,
    .output_limit = LOGGER_MESSAGE_LIMIT,
    .accepts_fds = true,
};

static void signal_logger(int signal)
{
    pidfd_send_signal(logger.pidfd, signal, nullptr, 0);
}

/* Requests that the logger flush its queues, return its unterminated lines and exit. A new logger is
 * launched when the channel closes, or after FINAL_FLUSH_TIMEOUT_MS. */
static void stop_for_replacement(void)
{
    static const char request[] = "{\"do\":\"retire\"}\n";
    signal_logger(SIGCONT);
    bool is_requested = logger.is_stopping
                            ? logger.channel.options != nullptr
                            : channel_send(&logger.channel, request, sizeof request - 1, nullptr, 0);
    logger.is_stopping = true;
    schedule_relaunch(is_requested ? FINAL_FLUSH_TIMEOUT_MS : 0);
}

static void on_stop_timer(struct ev_loop *, ev_timer *, int)
{
    log_printf(LOG_WARNING, "the logger is replaced: %s",
               logger.has_lost_message ? "a message to it failed for lack of memory or descriptors"
                                       : "a signal has stopped it");
    stop_for_replacement();
}

/* The kernel reports a child that stops or continues, so nothing is polled. */
static void on_child_changed(struct ev_loop *loop, ev_child *child, int)
{
    if (logger.has_lost_message || ev_is_active(&logger.relaunch_timer))
        return;
    if (WIFSTOPPED(child->rstatus))
        set_timer(&logger.stop_timer, STOPPED_TIMEOUT_MS);
    else
        ev_timer_stop(loop, &logger.stop_timer);
}

static int export_install_path(void *, struct error *err)
{
    return install_path_export() < 0 ? error_no_memory(err) : 0;
}

static int launch_logger(struct error *err)
{
    /* Two loggers must never read one pipe. */
    signal_logger(SIGKILL);
    child_watcher_stop(&logger.child);
    close_if_open(&logger.pidfd);
    channel_close(&logger.channel);
    logger.is_stopping = logger.is_done = logger.has_lost_message = false;
    logger.protocol_version = LOGGER_PROTOCOL;
    logger.launched_at = clock_get_ms();

    int fds[2];
    AUTO_CLOSE int init_pidfd = pidfd_open(init_get_pid(), 0);
    if (init_pidfd < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) < 0)
        return error_sys(err, "start the logger");
    AUTO_CLOSE int primary_end = fds[0];
    AUTO_CLOSE int logger_end = fds[1];
    struct spawn_options spawn = {
        .program = "/proc/self/exe", /* the running binary, even if the file has been replaced */
        .argv = (char *[]){ "droverd", "--logger", nullptr },
        .stdio = { -1, primary.is_foreground ? STDOUT_FILENO : -1,
                   primary.is_foreground ? STDERR_FILENO : -1 },
        .inherited_fds = { { logger_end, init_pidfd }, 2 },
        .prepare = export_install_path,
    };
    pid_t pid = spawn_process(&spawn, err);
    if (pid < 0)
        return error_wrap(err, "start the logger");
    logger.pidfd = pidfd_open(pid, 0);
    if (logger.pidfd < 0) {
        error_sys(err, "watch the logger");
        kill(pid, SIGKILL);
        return -err->code;
    }
    ev_child_init(&logger.child, on_child_changed, pid, 1);
    child_watcher_start(&logger.child);
    channel_open(&logger.channel, &channel_options, take_fd(&primary_end));

    log_pipes_register_all();
    const char *path;
    json_t *message;
    json_object_foreach (logger.unsent_files, path, message)
        logger_send_message(json_incref(message), nullptr, 0);
    json_object_clear(logger.unsent_files);
    return 0;
}

static void on_relaunch_timer(struct ev_loop *, ev_timer *, int)
{
    struct error err;
    if (launch_logger(&err) < 0)
        schedule_relaunch(MIN_RELAUNCH_INTERVAL_MS);
}

static void init_timers(void)
{
    ev_init(&logger.relaunch_timer, on_relaunch_timer);
    ev_init(&logger.stop_timer, on_stop_timer);
}

static void use_primary_pipe(void)
{
    log_set_pipe(logger.primary_pipes[STREAM_ERROR]);
    if (init_link)
        init_link->log_fd = logger.primary_pipes[STREAM_ERROR];
}

int logger_start(struct error *err)
{
    init_timers();
    if (launch_logger(err) < 0 || log_pipes_open_primary(logger.primary_pipes, err) < 0)
        return -err->code;
    use_primary_pipe();
    return 0;
}

/* Polls only the channel until it closes or `deadline` passes. The event loop has already stopped. */
static void wait_for_channel_close(msec_t deadline)
{
    struct channel *channel = &logger.channel;
    for (msec_t now; channel->options && (now = clock_get_usec(CLOCK_MONOTONIC) / 1000) < deadline;) {
        struct pollfd poll_fd = { channel->reader.fd, POLLIN | (channel->output_size > 0 ? POLLOUT : 0) };
        poll(&poll_fd, 1, (int)(deadline - now));
        if (poll_fd.revents & POLLOUT)
            ev_invoke(EV_DEFAULT, &channel->writer, EV_WRITE);
        else if (poll_fd.revents)
            ev_invoke(EV_DEFAULT, &channel->reader, EV_READ);
    }
}

static void flush_and_wait(void)
{
    struct error err;
    msec_t deadline = clock_get_usec(CLOCK_MONOTONIC) / 1000 + FINAL_FLUSH_TIMEOUT_MS;
    signal_logger(SIGCONT);
    if (logger.is_stopping)
        wait_for_channel_close(deadline);
    /* The first attempt may find that the logger has died and the exit has not been handled yet. */
    for (int attempt = 0; attempt < 2; attempt++) {
        if ((logger.is_stopping || !logger.channel.options) && launch_logger(&err) < 0)
            break;
        send_command("finish");
        wait_for_channel_close(deadline);
        if (logger.is_done || logger.channel.options)
            break;
    }
    if (!logger.is_done)
        signal_logger(SIGKILL);
    poll(&(struct pollfd){ logger.pidfd, POLLIN }, 1, EXIT_TIMEOUT_MS);
}

void logger_stop(void)
{
    if (logger.primary_pipes[STREAM_ERROR] >= 0)
        flush_and_wait();
    ev_timer_stop(EV_DEFAULT, &logger.relaunch_timer);
    ev_timer_stop(EV_DEFAULT, &logger.stop_timer);
    channel_close(&logger.channel);
    json_decrefp(&logger.unsent_files);
    log_pipes_close_all();
    log_set_pipe(-1);
    for (int i = 0; i < STREAM_COUNT; i++)
        close_if_open(&logger.primary_pipes[i]);
}

void logger_reopen_files(void)
{
    send_command("reopen");
}

pid_t logger_get_pid(void)
{
    return logger.child.pid;
}

void logger_replace_file(const char *path, const char *text, bool is_private)
{
    AUTO_JSON json_t *message =
        json_pack("{ss so ss sb}", "do", "store", "path", json_from_bytes(path, strlen(path)), "text", text,
                  "private", is_private);
    if (logger_send_message(json_incref(message), nullptr, 0)) {
        json_object_del(logger.unsent_files, path);
        return;
    }
    if (!logger.unsent_files)
        logger.unsent_files = json_object();
    json_object_set(logger.unsent_files, path, message);
}

uint64_t logger_get_dropped_line_count(void)
{
    return logger.dropped_line_count + log_get_dropped_line_count();
}

int logger_get_pipe_fd(void)
{
    return logger.primary_pipes[STREAM_OUT];
}

static json_t *serialize_dropped_count(const void *)
{
    return json_integer((json_int_t)logger_get_dropped_line_count());
}

static int deserialize_dropped_count(void *, const json_t *json, struct error *)
{
    logger.dropped_line_count = (uint64_t)json_integer_value(json);
    return 0;
}

static json_t *serialize_last_request_id(const void *)
{
    return json_integer(last_tail_request_id);
}

static int deserialize_last_request_id(void *, const json_t *json, struct error *)
{
    last_tail_request_id = json_integer_value(json);
    return 0;
}

/* The running logger is the previous binary, so it is always replaced. */
static int on_logger_restored(void *, void *, struct error *)
{
    use_primary_pipe();
    if (logger.protocol_version != LOGGER_PROTOCOL)
        channel_close(&logger.channel);
    stop_for_replacement();
    return 0;
}

static const struct snapshot_schema logger_schema = {
    .name = "logger",
    SCHEMA_FIELDS(FIELD(struct logger_state, protocol_version, "protocol"),
                  FIELD_FD(struct logger_state, pidfd, "pidfd"),
                  FIELD_FD_ARRAY(struct logger_state, primary_pipes, "own"),
                  FIELD_JSON_BOOL(struct logger_state, is_stopping, "retiring"),
                  FIELD_JSON_BOOL(struct logger_state, is_done, "done"),
                  FIELD_CUSTOM("dropped", serialize_dropped_count, deserialize_dropped_count),
                  FIELD_CUSTOM("last_ticket", serialize_last_request_id, deserialize_last_request_id),
                  FIELD_JSON(struct logger_state, unsent_files, "unsent"),
                  FIELD_CUSTOM("pipes", log_pipes_serialize, log_pipes_deserialize, .skips_checkpoint = true),
                  FIELD_CHANNEL(struct logger_state, channel, "channel", &channel_options)),
    .on_restored = on_logger_restored,
};

json_t *logger_serialize(void)
{
    return serialize_object(&logger, &logger_schema);
}

int logger_deserialize(const json_t *state, struct error *err)
{
    init_timers();
    return deserialize_object(&logger, &logger_schema, state, err);
}
