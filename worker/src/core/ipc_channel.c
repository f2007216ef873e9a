#include "worker/src/core/ipc_channel.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "worker/src/core/loop_monitor.h"

constexpr size_t READ_SIZE = 32 << 10;
constexpr size_t MAX_RETAINED_CAPACITY = 4 * READ_SIZE;
constexpr msec_t FLUSH_TIMEOUT_MS = 1000;

static struct {
    int fd;
    uv_poll_t poll;
    int events;
    struct buffer input, output;
    /* A read stops at a message with descriptors, so at most one set waits for the rest of its header. */
    struct passed_fds passed[2];
    size_t passed_count;
} channel = { .fd = -1 };

static const struct ipc_callbacks *callbacks;

void ipc_set_callbacks(const struct ipc_callbacks *new_callbacks)
{
    callbacks = new_callbacks;
}

static void close_passed_fds(struct passed_fds *passed)
{
    for (size_t i = 0; i < passed->count; i++)
        close_if_open(&passed->fds[i]);
}

static void dispatch_message(const struct wire_message *message)
{
    struct passed_fds passed = {};
    if (message->header.fd_count > 0 && channel.passed_count > 0) {
        passed = channel.passed[0];
        channel.passed[0] = channel.passed[1];
        channel.passed_count--;
    }
    if (message->header.type < callbacks->handler_count && callbacks->handlers[message->header.type])
        callbacks->handlers[message->header.type](message, &passed);
    close_passed_fds(&passed);
}

/* Returns false on EOF, an error or a malformed message. */
static bool receive_messages(void)
{
    char *buffer = buffer_reserve(&channel.input, READ_SIZE);
    if (!buffer || channel.passed_count == countof(channel.passed))
        return false;
    struct passed_fds *passed = &channel.passed[channel.passed_count];
    ssize_t length = fdpass_receive(channel.fd, buffer, READ_SIZE, passed);
    if (length <= 0)
        return length == -EAGAIN;
    channel.passed_count += passed->count > 0 || passed->is_truncated;
    buffer_commit(&channel.input, length);

    size_t used = 0;
    struct wire_message message;
    while ((length = wire_parse(channel.input.data + used, channel.input.length - used, &message)) > 0) {
        dispatch_message(&message);
        used += length;
    }
    buffer_consume(&channel.input, used);
    return length == 0;
}

static void on_events(uv_poll_t *handle, int status, int events);

static void flush_output(void)
{
    struct buffer *output = &channel.output;
    ssize_t sent = output->length ? fdpass_send(channel.fd, output->data, output->length, nullptr, 0) : 0;
    /* After an error the output is discarded, and the next read finds the channel closed. */
    if (sent != -EAGAIN)
        buffer_consume(output, sent < 0 ? output->length : (size_t)sent);
    if (output->length == 0 && output->capacity > MAX_RETAINED_CAPACITY)
        buffer_free(output);
    int events = UV_READABLE | (output->length ? UV_WRITABLE : 0);
    if (events != channel.events)
        uv_poll_start(&channel.poll, events, on_events);
    channel.events = events;
}

static void close_channel(void)
{
    uv_close((uv_handle_t *)&channel.poll, nullptr);
    close_if_open(&channel.fd);
    buffer_free(&channel.input);
    buffer_free(&channel.output);
    /* Connections that arrived with a partial message would otherwise stay open, unserved, until the drain
     * ends. */
    while (channel.passed_count > 0)
        close_passed_fds(&channel.passed[--channel.passed_count]);
}

static void on_events(uv_poll_t *, int status, int events)
{
    loop_monitor_record_wakeup();
    if (events & UV_WRITABLE)
        flush_output();
    if (status == 0 && (!(events & UV_READABLE) || receive_messages()))
        return;
    close_channel();
    callbacks->on_closed();
}

void ipc_flush_blocking(void)
{
    struct pollfd socket = { .fd = channel.fd, .events = POLLOUT };
    for (msec_t deadline = get_time_ms() + FLUSH_TIMEOUT_MS;
         ipc_get_unsent_size() > 0 && get_time_ms() < deadline; flush_output())
        poll(&socket, 1, FLUSH_TIMEOUT_MS);
}

bool ipc_is_connected(void)
{
    return channel.fd >= 0;
}

size_t ipc_get_unsent_size(void)
{
    return channel.output.length;
}

bool ipc_send(struct wire_header header, const void *payload)
{
    if (!ipc_is_connected())
        return false;
    if (!buffer_reserve(&channel.output, sizeof header + header.payload_size)) {
        channel.output.has_failed = false;
        return false;
    }
    buffer_append(&channel.output, &header, sizeof header);
    buffer_append(&channel.output, payload, header.payload_size);
    if (!(channel.events & UV_WRITABLE))
        flush_output();
    return true;
}

void ipc_send_header(enum wire_type type, uint32_t subject)
{
    ipc_send((struct wire_header){ .type = type, .object_id = subject }, nullptr);
}

/* The kernel sends a message of a few kilobytes atomically. */
bool ipc_try_send(const struct wire_header *message, int fd)
{
    return ipc_is_connected() && ipc_get_unsent_size() == 0 &&
           fdpass_send(channel.fd, message, sizeof *message + message->payload_size, &fd, fd >= 0) > 0;
}

void ipc_open(void)
{
    const char *text = getenv(WIRE_VARIABLE);
    int version, fd, page_fd;
    long long drain_timeout, kill_timeout;
    if (!text)
        return;
    int field_count =
        sscanf(text, WIRE_VARIABLE_FORMAT, &version, &fd, &page_fd, &drain_timeout, &kill_timeout);
    unsetenv(WIRE_VARIABLE); /* Child processes must not act as workers. */
    struct stat status;
    void *page = MAP_FAILED;
    if (field_count == 5 && fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) &&
        fcntl(page_fd, F_GET_SEALS) > 0)
        page = mmap(nullptr, WIRE_PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, page_fd, 0);
    if (page == MAP_FAILED || uv_poll_init(runtime.loop, &channel.poll, fd) < 0) {
        runtime_log("the IPC channel to the primary is missing: a wrapper has closed inherited descriptors");
        exit(EXIT_FAILURE);
    }
    close(page_fd);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    loop_mark_internal_handle(&channel.poll);
    runtime.stats = page;
    runtime.primary_version = version;
    runtime.drain_timeout = drain_timeout;
    runtime.kill_timeout = kill_timeout;
    channel.fd = fd;
    callbacks->on_opened();
    ipc_send((struct wire_header){ .type = WIRE_HELLO, .object_id = getpid(), .value = WIRE_VERSION },
             nullptr);
}
