#include "supervisor/api/session.h"

#include <malloc.h>
#include <string.h>
#include <sys/resource.h>

#include "supervisor/api/requests.h"
#include "supervisor/base/channel.h"
#include "supervisor/base/transaction.h"

constexpr int MAX_SESSION_LIMIT = 256;
constexpr int MIN_SESSION_LIMIT = 8;
/* Only MAX_LARGE_BUFFER_SESSIONS sessions may buffer more than this at a time. */
constexpr size_t LARGE_BUFFER_BYTES = 32 << 10;
constexpr int MAX_LARGE_BUFFER_SESSIONS = 16;
constexpr size_t OUTPUT_LIMIT = 64 << 20;
constexpr size_t STREAM_OUTPUT_LIMIT = 256 << 10;

struct session {
    struct session *next; /* least recently used first */
    struct channel channel;
    size_t scanned_size; /* the input bytes known to contain no newline */
    bool has_open_request, is_stream;
    void (*on_cancel)(void *context);
    void *context;
    void (*on_fd_closed)(void);
};

static struct session *sessions;

static int get_session_limit(void)
{
    struct rlimit fd_limit;
    getrlimit(RLIMIT_NOFILE, &fd_limit);
    return (int)MIN(MAX(fd_limit.rlim_cur / 8, MIN_SESSION_LIMIT), MAX_SESSION_LIMIT);
}

static void session_close(struct session *session)
{
    if (session->on_cancel)
        session->on_cancel(session->context);
    LIST_UNLINK(sessions, session);
    channel_close(&session->channel);
    void (*on_fd_closed)(void) = session->on_fd_closed;
    free(session);
    on_fd_closed();
    /* A resolved configuration or a status report of many apps is the primary's peak memory use. */
    malloc_trim(0);
}

static void send_line(struct session *session, const char *key, json_t *value)
{
    static const char no_memory_response[] = "{\"error\":\"the primary is out of memory\"}\n";
    AUTO_JSON json_t *line = json_pack("{so}", key, value);
    if (!line || !channel_send_json(&session->channel, line, nullptr, 0))
        channel_send(&session->channel, no_memory_response, sizeof no_memory_response - 1, nullptr, 0);
}

static void end_request(struct session *session, const char *key, json_t *value)
{
    session->has_open_request = session->is_stream = false;
    session->on_cancel = nullptr;
    send_line(session, key, value);
}

void session_send_progress(struct session *session, json_t *value)
{
    /* Events are dropped for a subscriber that has stopped reading. It sees a gap in the sequence numbers. */
    if (session->is_stream && session->channel.output_size > STREAM_OUTPUT_LIMIT)
        json_decref(value);
    else
        send_line(session, "progress", value);
}

void session_send_result(struct session *session, json_t *value)
{
    end_request(session, "result", value);
}

void session_send_error(struct session *session, const char *text)
{
    end_request(session, "error", json_from_text(text));
}

bool session_defer_response(struct session *session, bool is_stream)
{
    int open_request_count = 0, stream_count = 0, limit = get_session_limit();
    FOR_EACH (other, sessions) {
        open_request_count += other->has_open_request;
        stream_count += other->is_stream;
    }
    if (open_request_count >= limit - 1 || (is_stream && stream_count >= limit / 4)) {
        session_send_error(session,
                           "too many commands are waiting on the primary: try again when one has ended");
        return false;
    }
    session->is_stream = is_stream;
    if (is_stream) /* After a crash, its client connects again. */
        fd_set_flags(session->channel.reader.fd, 0);
    return true;
}

void session_set_cancel_callback(struct session *session, void (*on_cancel)(void *context), void *context)
{
    session->on_cancel = on_cancel;
    session->context = context;
}

static bool has_large_buffers(const struct session *session)
{
    return !session->has_open_request &&
           session->scanned_size + session->channel.output_size > LARGE_BUFFER_BYTES;
}

/* Bounds the memory held for clients that send a partial request or do not read their response. */
static void limit_large_buffers(const struct session *current)
{
    struct session *oldest_idle = nullptr;
    int count = 0;
    FOR_EACH (session, sessions)
        if (session != current && has_large_buffers(session) && count++ == 0)
            oldest_idle = session;
    if (count >= MAX_LARGE_BUFFER_SESSIONS)
        session_close(oldest_idle);
}

static void handle_request_line(struct session *session, const char *line, size_t size)
{
    json_error_t parse_error;
    AUTO_JSON json_t *request = json_loadb(line, size, 0, &parse_error);
    session->has_open_request = true;
    fd_set_flags(session->channel.reader.fd, FD_SESSION);
    if (request) {
        request_handle(session, request);
        return;
    }
    struct error err;
    error_set(&err, EPROTO, "the request is not JSON: %s", parse_error.text);
    session_send_error(session, err.text);
}

static size_t on_data(struct channel *channel, const char *bytes, size_t size)
{
    struct session *session = CONTAINER_OF(channel, struct session, channel);
    if (session->has_open_request || channel->output_size > 0) {
        session_close(session);
        return size;
    }
    LIST_UNLINK(sessions, session);
    session->next = nullptr;
    LIST_ADD_LAST(sessions, session);

    const char *end = memchr(bytes + session->scanned_size, '\n', size - session->scanned_size);
    session->scanned_size = end ? 0 : size;
    if (end && end != bytes + size - 1)
        session_send_error(session, "send one request at a time");
    else if (end)
        handle_request_line(session, bytes, size);
    if (has_large_buffers(session))
        limit_large_buffers(session);
    return end ? size : 0;
}

static void on_closed(struct channel *channel, int)
{
    session_close(CONTAINER_OF(channel, struct session, channel));
}

static const struct channel_options channel_options = {
    .on_data = on_data,
    .on_closed = on_closed,
    .input_limit = MAX_CONTROL_REQUEST_BYTES,
    .output_limit = OUTPUT_LIMIT,
    .is_staged = true,
};

bool sessions_close_oldest_idle(void)
{
    FOR_EACH (session, sessions) {
        if (!session->has_open_request) {
            session_close(session);
            return true;
        }
    }
    return false;
}

void session_open(int fd, void (*on_fd_closed)(void))
{
    int count = 0;
    FOR_EACH (session, sessions)
        count++;
    if (count >= get_session_limit())
        sessions_close_oldest_idle();
    struct session *session = calloc(1, sizeof *session);
    if (!session) {
        close(fd);
        return;
    }
    session->on_fd_closed = on_fd_closed;
    channel_open(&session->channel, &channel_options, fd);
    LIST_ADD_LAST(sessions, session);
}

void sessions_close_all(void)
{
    while (sessions) {
        if (sessions->has_open_request && !sessions->is_stream)
            send_line(sessions, "error", json_string("the primary stopped before the command was done"));
        session_close(sessions);
    }
}

void session_report_crash(int fd)
{
    static const char response[] = "{\"error\":\"the primary crashed before the command was done. A new one "
                                   "has taken over, and the apps keep running: see `drover status`\"}\n";
    send(fd, response, sizeof response - 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}
