#include "supervisor/lab/connection_pool.h"

#include <llhttp.h>
#include <netinet/tcp.h>

/* The side that closes first holds the port in TIME_WAIT, so the server gets this long to close first. */
constexpr int CLOSE_GRACE_US = 200000;

struct connection {
    uv_pipe_t stream; /* libuv's handle for a stream socket that is already open, TCP included */
    uv_write_t write, last_byte_write;
    llhttp_t parser;
    struct connection_pool *pool;
    struct connection_list *list; /* nullptr after the connection is closed */
    TAILQ_ENTRY(connection) link, paused_link;
    int fd;
    struct request_sample sample;
    int64_t deadline_us;
    int64_t paused_at_us; /* 0 unless it is in the `paused` list */
    int64_t pause_duration_us;
    bool is_complete, is_reusable;
};

static void end_pause(struct connection *connection)
{
    if (connection->paused_at_us)
        TAILQ_REMOVE(&connection->pool->paused, connection, paused_link);
    connection->paused_at_us = 0;
}

static void move_connection(struct connection *connection, struct connection_list *list)
{
    struct connection_pool *pool = connection->pool;
    end_pause(connection);
    pool->idle_count += (list == &pool->idle) - (connection->list == &pool->idle);
    pool->busy_count += (list == &pool->busy) - (connection->list == &pool->busy);
    if (connection->list)
        TAILQ_REMOVE(connection->list, connection, link);
    connection->list = list;
    if (list)
        TAILQ_INSERT_TAIL(list, connection, link);
}

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

static void close_connection(struct connection *connection)
{
    move_connection(connection, nullptr);
    uv_close((uv_handle_t *)&connection->stream, on_closed);
}

/* A reset avoids TIME_WAIT, which would exhaust the client's ephemeral ports. */
static void close_with_reset(struct connection *connection)
{
    setsockopt(connection->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
               sizeof(struct linger));
    close_connection(connection);
}

static enum request_outcome get_outcome_for_errno(int error)
{
    switch (error) {
    case ECONNREFUSED:
    case ENOENT: /* the Unix socket file does not exist */
    case EAGAIN: /* the Unix socket's accept queue is full */
    case EACCES:
        return OUTCOME_REFUSED;
    case ETIMEDOUT:
        return OUTCOME_TIMEOUT;
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOBUFS:
    case EADDRINUSE:
    case EADDRNOTAVAIL:
        return OUTCOME_UNSENT;
    default:
        return OUTCOME_RESET;
    }
}

static void report_outcome(struct connection_pool *pool, struct request_sample sample,
                           enum request_outcome outcome)
{
    sample.outcome = outcome;
    pool->on_request_complete(pool, &sample);
}

static void fail_request(struct connection *connection, enum request_outcome outcome)
{
    close_with_reset(connection);
    report_outcome(connection->pool, connection->sample, outcome);
}

static void report_response(struct connection *connection)
{
    int expected_status = connection->pool->load->expected_status, status = connection->sample.status;
    bool is_success = expected_status ? status == expected_status : status < 500;
    if (is_success)
        connection->sample.due_us += connection->pause_duration_us;
    report_outcome(connection->pool, connection->sample, is_success ? OUTCOME_OK : OUTCOME_BAD_STATUS);
}

static int on_headers_complete(llhttp_t *parser)
{
    const struct connection *connection = parser->data;
    return connection->pool->is_head_request; /* 1: no body follows */
}

static int on_message_complete(llhttp_t *parser)
{
    struct connection *connection = parser->data;
    if (parser->status_code / 100 == 1 && parser->status_code != 101)
        return HPE_OK; /* An informational response precedes the final one. */
    connection->sample.status = parser->status_code;
    connection->is_complete = true;
    connection->is_reusable = llhttp_should_keep_alive(parser) && parser->status_code != 101;
    return HPE_OK;
}

static void parse_response(struct connection *connection, const char *bytes, size_t size)
{
    struct connection_pool *pool = connection->pool;
    bool is_parsed = llhttp_execute(&connection->parser, bytes, size) == HPE_OK;
    if (!connection->is_complete) {
        if (!is_parsed)
            fail_request(connection, OUTCOME_BAD_STATUS);
        return;
    }
    report_response(connection);
    if (!connection->is_reusable) {
        connection->deadline_us = clock_get_usec(CLOCK_MONOTONIC) + CLOSE_GRACE_US;
        move_connection(connection, &pool->closing);
    } else if (!is_parsed || pool->load->new_connections || connection->stream.write_queue_size ||
               connection->paused_at_us) {
        close_with_reset(connection);
    } else {
        move_connection(connection, &pool->idle);
    }
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *input)
{
    struct connection *connection = stream->data;
    struct connection_pool *pool = connection->pool;
    if (size == 0 || (size > 0 && connection->list == &pool->closing))
        return;
    if (connection->list != &pool->busy) {
        close_connection(connection);
    } else if (size > 0) {
        parse_response(connection, input->base, (size_t)size);
    } else if (size == UV_EOF && llhttp_finish(&connection->parser) == HPE_OK && connection->is_complete) {
        report_response(connection);
        close_connection(connection);
    } else {
        fail_request(connection, get_outcome_for_errno((int)-size));
    }
}

static void on_allocate(uv_handle_t *handle, size_t, uv_buf_t *input)
{
    struct connection_pool *pool = ((struct connection *)handle->data)->pool;
    *input = uv_buf_init(pool->input, sizeof pool->input);
}

static int bind_source(int fd, int64_t number)
{
    struct sockaddr_in source = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK + number) };
    setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ 1 }, sizeof(int));
    return bind(fd, (struct sockaddr *)&source, sizeof source);
}

/* Returns a socket that may still be connecting, or a negative errno. */
static int connect_socket(const struct connection_pool *pool)
{
    const struct load_options *load = pool->load;
    int family = load->address.any.sa_family;
    AUTO_CLOSE int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    if (family != AF_UNIX && (load->body_size || load->send_pause))
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    if (family == AF_INET && load->source_count > 1 &&
        bind_source(fd, pool->opened_count % load->source_count) < 0)
        return -errno;
    if (connect(fd, &load->address.any, load->address.length) < 0 && errno != EINPROGRESS)
        return -errno;
    return take_fd(&fd);
}

static struct connection *open_connection(struct connection_pool *pool, int *error)
{
    static const llhttp_settings_t callbacks = { .on_headers_complete = on_headers_complete,
                                                 .on_message_complete = on_message_complete };
    AUTO_CLOSE int fd = connect_socket(pool);
    struct connection *connection = fd < 0 ? nullptr : calloc(1, sizeof *connection);
    if (!connection) {
        *error = fd < 0 ? -fd : ENOMEM;
        return nullptr;
    }
    pool->opened_count++;
    connection->pool = pool;
    connection->fd = take_fd(&fd);
    llhttp_init(&connection->parser, HTTP_RESPONSE, &callbacks);
    uv_pipe_init(pool->loop, &connection->stream, 0);
    connection->stream.data = connection->parser.data = connection;
    uv_pipe_open(&connection->stream, connection->fd);
    uv_read_start((uv_stream_t *)&connection->stream, on_allocate, on_read);
    return connection;
}

/* Detects a close that the event loop has not processed yet. A request sent after it would count as the
 * server's failure. */
static bool was_closed(const struct connection *connection)
{
    char byte;
    return recv(connection->fd, &byte, 1, MSG_PEEK) >= 0 || errno != EAGAIN;
}

/* Returns an idle connection, or nullptr if a new one should be opened. All `max_connections` are opened
 * before any is reused. */
static struct connection *find_idle_connection(struct connection_pool *pool)
{
    if (pool->idle_count + pool->busy_count < pool->load->max_connections)
        return nullptr;
    struct connection *connection = TAILQ_FIRST(&pool->idle);
    if (pool->load->rate && was_closed(connection)) {
        close_connection(connection);
        return nullptr;
    }
    return connection;
}

static void on_written(uv_write_t *write, int status)
{
    struct connection *connection = write->handle->data;
    /* Any other error is handled by on_read, which may still receive an early response. */
    if (status == UV_ECONNREFUSED && connection->list == &connection->pool->busy)
        fail_request(connection, OUTCOME_REFUSED);
}

void connection_pool_send(struct connection_pool *pool, struct request_sample sample, bool should_pause)
{
    int error = 0;
    struct connection *connection = find_idle_connection(pool);
    if (!connection && !(connection = open_connection(pool, &error))) {
        report_outcome(pool, sample, get_outcome_for_errno(error));
        return;
    }
    connection->sample = sample;
    connection->deadline_us = sample.due_us + pool->load->timeout * 1000;
    connection->is_complete = false;
    connection->pause_duration_us = 0;
    move_connection(connection, &pool->busy);
    if (should_pause) {
        connection->paused_at_us = clock_get_usec(CLOCK_MONOTONIC);
        TAILQ_INSERT_TAIL(&pool->paused, connection, paused_link);
    }

    uv_stream_t *stream = (uv_stream_t *)&connection->stream;
    uv_buf_t remaining = uv_buf_init(pool->request.data, pool->request.length - should_pause);
    int written = uv_try_write(stream, &remaining, 1);
    if (written == (int)remaining.len)
        return;
    if (written > 0)
        remaining = uv_buf_init(remaining.base + written, remaining.len - written);
    if (written >= 0 || written == UV_EAGAIN)
        written = uv_write(&connection->write, stream, &remaining, 1, on_written);
    if (written < 0)
        fail_request(connection, get_outcome_for_errno(-written));
}

void connection_pool_resume_requests(struct connection_pool *pool, int64_t now_us)
{
    uv_buf_t last_byte = uv_buf_init(pool->request.data + pool->request.length - 1, 1);
    for (struct connection *oldest; (oldest = TAILQ_FIRST(&pool->paused)) &&
                                    now_us - oldest->paused_at_us >= pool->load->send_pause * 1000;) {
        oldest->pause_duration_us = now_us - oldest->paused_at_us;
        end_pause(oldest);
        int result =
            uv_write(&oldest->last_byte_write, (uv_stream_t *)&oldest->stream, &last_byte, 1, on_written);
        if (result < 0)
            fail_request(oldest, get_outcome_for_errno(-result));
    }
}

void connection_pool_init(struct connection_pool *pool)
{
    TAILQ_INIT(&pool->idle);
    TAILQ_INIT(&pool->busy);
    TAILQ_INIT(&pool->closing);
    TAILQ_INIT(&pool->paused);
}

bool connection_pool_has_capacity(const struct connection_pool *pool)
{
    return pool->busy_count < pool->load->max_connections;
}

void connection_pool_expire_requests(struct connection_pool *pool, int64_t now_us)
{
    struct connection *oldest;
    while ((oldest = TAILQ_FIRST(&pool->busy)) && oldest->deadline_us <= now_us)
        fail_request(oldest, OUTCOME_TIMEOUT);
    while ((oldest = TAILQ_FIRST(&pool->closing)) && oldest->deadline_us <= now_us)
        close_with_reset(oldest);
}

void connection_pool_close(struct connection_pool *pool)
{
    struct connection_list *lists[] = { &pool->idle, &pool->busy, &pool->closing };
    for (size_t i = 0; i < countof(lists); i++)
        while (!TAILQ_EMPTY(lists[i]))
            close_connection(TAILQ_FIRST(lists[i]));
}
