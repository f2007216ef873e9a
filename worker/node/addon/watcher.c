/* The watcher thread: responds to the stack, profile and heap requests that node_request_diagnostic sends
 * (supervisor/runtime/node/node.c). */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>

#include "worker/node/addon/addon.h"

#define MESSAGE_PREFIX "{\"cmd\":\"NODE_DROVER\","

/* The values of enum diagnostic_type, which are part of the worker protocol. */
enum { DIAGNOSTIC_STACK = 0, DIAGNOSTIC_PROFILE = 2, DIAGNOSTIC_HEAP = 3 };
constexpr size_t CHUNK_SIZE = 48 << 10;
constexpr msec_t PROFILE_RETENTION_MS = 60000;

static int channel_fd;

/* A request with a duration starts a recording, and the response gives the profile's size. Each request
 * without a duration then fetches one chunk. A heap snapshot is fetched in the same way. */
static struct {
    bool is_recording;
    msec_t deadline; /* when the recording stops; after that, when `bytes` is freed */
    struct buffer bytes;
    int snapshot_fd; /* a heap snapshot, in place of `bytes`, or -1 */
    size_t size, sent_size;
} profile = { .deadline = NEVER, .snapshot_fd = -1 };

static msec_t get_time_ms(void)
{
    return clock_get_usec(CLOCK_MONOTONIC) / 1000;
}

/* The socket is blocking and this thread blocks all signals, so the whole line is sent unless the primary
 * is gone. */
static void send_line(const char *line)
{
    send(channel_fd, line, strlen(line), MSG_NOSIGNAL);
}

/* `text` is nullptr if the request failed. */
static void send_response(int type, const char *text)
{
    AUTO_BUFFER struct buffer line = {};
    buffer_printf(&line, MESSAGE_PREFIX "\"act\":\"answer\",\"topic\":%d,\"text\":%s", type,
                  text ? "\"" : "null");
    for (const char *cursor = text; cursor && *cursor; cursor++) {
        if ((unsigned char)*cursor < ' ')
            buffer_printf(&line, "\\u%04x", *cursor);
        else if (*cursor == '"' || *cursor == '\\')
            buffer_append(&line, (char[]){ '\\', *cursor }, 2);
        else
            buffer_append(&line, cursor, 1);
    }
    buffer_puts(&line, text ? "\"}\n" : "}\n");
    if (!line.has_failed)
        send_line(line.data);
}

static void send_stack(void)
{
    AUTO_BUFFER struct buffer text = {};
    send_response(DIAGNOSTIC_STACK, main_thread_capture_stack(&text) ? text.data : nullptr);
}

static void free_profile(void)
{
    buffer_free(&profile.bytes);
    close_if_open(&profile.snapshot_fd);
    profile.size = profile.sent_size = 0;
    profile.deadline = NEVER;
}

static void start_recording(msec_t duration)
{
    free_profile();
    profile.is_recording = main_thread_start_profile();
    if (profile.is_recording)
        profile.deadline = get_time_ms() + duration;
    else
        send_response(DIAGNOSTIC_PROFILE, nullptr);
}

static void send_size(int type, bool has_succeeded, size_t size)
{
    char text[32];
    snprintf(text, sizeof text, "size %zu", size);
    send_response(type, has_succeeded ? text : nullptr);
    profile.size = size;
    profile.deadline = get_time_ms() + PROFILE_RETENTION_MS;
}

static void stop_recording(void)
{
    bool has_profile = main_thread_stop_profile(&profile.bytes);
    send_size(DIAGNOSTIC_PROFILE, has_profile, profile.bytes.length);
    profile.is_recording = false;
}

static void take_heap_snapshot(void)
{
    free_profile();
    profile.snapshot_fd = heap_snapshot_create();
    off_t size = lseek(profile.snapshot_fd, 0, SEEK_END);
    send_size(DIAGNOSTIC_HEAP, size > 0, (size_t)MAX(size, 0));
}

/* Sends the next chunk: its offset, a space, and its text, which ends on a UTF-8 character boundary. */
static void send_profile_chunk(void)
{
    static char snapshot_chunk[CHUNK_SIZE + 1];
    size_t size = MIN(profile.size - profile.sent_size, CHUNK_SIZE);
    const char *chunk = snapshot_chunk;
    if (profile.snapshot_fd < 0)
        chunk = buffer_get_text(&profile.bytes) + profile.sent_size;
    else if (pread(profile.snapshot_fd, snapshot_chunk, CHUNK_SIZE + 1, (off_t)profile.sent_size) <
             (ssize_t)size)
        size = 0;
    while (size > 0 && profile.sent_size + size < profile.size && (chunk[size] & 0xc0) == 0x80)
        size--;
    AUTO_BUFFER struct buffer text = {};
    buffer_printf(&text, "%zu %.*s", profile.sent_size, (int)size, chunk);
    send_response(DIAGNOSTIC_PROFILE, text.has_failed ? nullptr : text.data);
    profile.sent_size += size;
    profile.deadline = get_time_ms() + PROFILE_RETENTION_MS;
    if (profile.sent_size == profile.size)
        free_profile();
}

static long long parse_number_after(const char *line, const char *key)
{
    const char *cursor = strstr(line, key);
    return cursor ? strtoll(cursor + strlen(key), nullptr, 10) : -1;
}

static void handle_request(const char *line)
{
    long long type = parse_number_after(line, "\"topic\":"), duration = parse_number_after(line, "\"ms\":");
    if (type == DIAGNOSTIC_STACK)
        send_stack();
    else if (type == DIAGNOSTIC_HEAP && (duration <= 0 || profile.is_recording))
        send_response(DIAGNOSTIC_HEAP, profile.is_recording ? "busy" : "ready");
    else if (type == DIAGNOSTIC_HEAP)
        take_heap_snapshot();
    else if (type != DIAGNOSTIC_PROFILE || profile.is_recording)
        return; /* One response completes all requests of a type. */
    else if (duration > 0)
        start_recording(duration);
    else
        send_profile_chunk();
}

/* Reads byte by byte, since requests are short and rare. Returns false once the primary is gone. */
static bool read_line(char *line, size_t size)
{
    for (size_t length = 0; length < size && read(channel_fd, line + length, 1) == 1; length++) {
        if (line[length] == '\n') {
            line[length] = '\0';
            return true;
        }
    }
    return false;
}

static void *serve_requests(void *)
{
    for (char line[256];;) {
        msec_t timeout =
            profile.deadline == NEVER ? -1 : MIN(MAX(profile.deadline - get_time_ms(), 0), INT32_MAX);
        if (timeout == 0 && profile.is_recording) {
            stop_recording();
        } else if (timeout == 0) {
            free_profile();
        } else if (poll(&(struct pollfd){ channel_fd, POLLIN }, 1, (int)timeout) > 0) {
            if (!read_line(line, sizeof line))
                return nullptr;
            handle_request(line);
        }
    }
}

int watcher_start(const char *join_socket_path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "%s", join_socket_path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return -errno;
    channel_fd = fd;
    send_line(MESSAGE_PREFIX "\"act\":\"hello\",\"watcher\":true}\n");

    sigset_t all_signals, previous_mask;
    sigfillset(&all_signals);
    pthread_t thread;
    pthread_sigmask(SIG_SETMASK, &all_signals, &previous_mask);
    int error_code = pthread_create(&thread, nullptr, serve_requests, nullptr);
    pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr);
    if (error_code)
        return -error_code;
    take_fd(&fd);
    return 0;
}
