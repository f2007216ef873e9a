/* A blocking HTTP client. */
#include <llhttp.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "common/address.h"
#include "tests/harness/internal.h"

struct response_builder {
    struct buffer headers, body;
    bool is_complete, keep_alive;
};

static struct address parse_address_or_fail(const char *text)
{
    struct address address;
    struct error err;
    if (address_parse(text, &address, &err) < 0)
        FAIL("%s", err.text);
    return address;
}

static int bind_source(int fd, const char *host)
{
    struct address source =
        parse_address_or_fail(strchr(host, ':') ? format_text("[%s]:1", host) : format_text("%s:1", host));
    address_set_port(&source, 0);
    return bind(fd, &source.any, source.length);
}

void http_close(struct connection *connection)
{
    close_if_open(&connection->fd);
    buffer_free(&connection->input);
}

static void connection_free(void *connection)
{
    http_close(connection);
    free(connection);
}

struct connection *http_connect_at(const char *address, const char *source)
{
    struct address peer = parse_address_or_fail(address);
    struct connection *connection = calloc(1, sizeof *connection);
    int fd = socket(peer.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (!connection || fd < 0)
        FAIL("create a socket: %s", strerror(errno));
    connection->fd = fd;
    add_test_cleanup(connection_free, connection);

    struct timeval timeout = { .tv_sec = DEFAULT_TIMEOUT_MS / 1000 };
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    if ((source && bind_source(fd, source) < 0) ||
        TEMP_FAILURE_RETRY(connect(fd, &peer.any, peer.length)) < 0) {
        connection->error = errno;
        http_close(connection);
    }
    return connection;
}

struct connection *http_connect(int port)
{
    return http_connect_at(format_text("127.0.0.1:%d", port), nullptr);
}

void http_send_bytes(struct connection *connection, const void *bytes, size_t size)
{
    for (size_t sent_size = 0; sent_size < size && !connection->error;) {
        ssize_t sent = TEMP_FAILURE_RETRY(
            send(connection->fd, (const char *)bytes + sent_size, size - sent_size, MSG_NOSIGNAL));
        if (sent < 0)
            connection->error = errno;
        else
            sent_size += (size_t)sent;
    }
}

void http_send(struct connection *connection, const char *format, ...)
{
    FORMAT_ARGUMENTS(text, format);
    http_send_bytes(connection, text, strlen(text));
}

void http_send_get(struct connection *connection, const char *path)
{
    http_send(connection, "GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n", path);
}

/* Returns 0, ENODATA at the end of the input, or an errno. */
static int receive_input(struct connection *connection)
{
    char bytes[65536];
    if (connection->fd < 0)
        return connection->error ? connection->error : EBADF;
    ssize_t size = TEMP_FAILURE_RETRY(recv(connection->fd, bytes, sizeof bytes, 0));
    if (size <= 0)
        return size < 0 ? errno : ENODATA;
    buffer_append(&connection->input, bytes, (size_t)size);
    return 0;
}

static int on_header_part(llhttp_t *parser, const char *data, size_t size)
{
    buffer_append(&((struct response_builder *)parser->data)->headers, data, size);
    return 0;
}

static int on_name_end(llhttp_t *parser)
{
    return on_header_part(parser, ": ", 2);
}

static int on_value_end(llhttp_t *parser)
{
    return on_header_part(parser, "\n", 1);
}

static int on_body(llhttp_t *parser, const char *data, size_t size)
{
    buffer_append(&((struct response_builder *)parser->data)->body, data, size);
    return 0;
}

static int on_complete(llhttp_t *parser)
{
    struct response_builder *builder = parser->data;
    builder->is_complete = true;
    builder->keep_alive = llhttp_should_keep_alive(parser);
    return HPE_PAUSED;
}

static int read_message(struct connection *connection, llhttp_t *parser)
{
    const struct response_builder *builder = parser->data;
    struct buffer *input = &connection->input;
    while (!builder->is_complete) {
        int code = input->length ? 0 : receive_input(connection);
        if (code == ENODATA)
            llhttp_finish(parser);
        if (code)
            return builder->is_complete ? 0 : code;
        llhttp_errno_t result = llhttp_execute(parser, input->data, input->length);
        if (result != HPE_OK && !builder->is_complete)
            return EPROTO;
        buffer_consume(input, result == HPE_OK ? input->length
                                               : (size_t)(llhttp_get_error_pos(parser) - input->data));
    }
    return 0;
}

struct response http_read(struct connection *connection)
{
    static const llhttp_settings_t settings = {
        .on_header_field = on_header_part,
        .on_header_field_complete = on_name_end,
        .on_header_value = on_header_part,
        .on_header_value_complete = on_value_end,
        .on_body = on_body,
        .on_message_complete = on_complete,
    };
    struct response_builder builder = {};
    llhttp_t parser;
    llhttp_init(&parser, HTTP_RESPONSE, &settings);
    parser.data = &builder;

    struct response response = { .error = read_message(connection, &parser) };
    response.status = response.error ? 0 : parser.status_code;
    response.keep_alive = builder.keep_alive;
    response.body_size = builder.body.length;
    response.headers = autofree_text(&builder.headers);
    response.body = autofree_text(&builder.body);
    response.pid = (pid_t)strtol(response.body, nullptr, 10);
    return response;
}

const char *http_read_to_end(struct connection *connection)
{
    int code;
    do
        code = receive_input(connection);
    while (code == 0);
    if (code == EAGAIN)
        FAIL("the peer did not close the connection; received so far:\n%s",
             buffer_get_text(&connection->input));
    return autofree_text(&connection->input);
}

bool http_wait_readable(struct connection *connection, msec_t timeout)
{
    return connection->input.length || poll(&(struct pollfd){ connection->fd, POLLIN }, 1, (int)timeout) > 0;
}

struct response http_request(struct connection *connection, const char *path)
{
    http_send_get(connection, path);
    return http_read(connection);
}

struct response http_get_at(const char *address, const char *path)
{
    struct connection *connection = http_connect_at(address, nullptr);
    struct response response = http_request(connection, path);
    http_close(connection);
    return response;
}

struct response http_get(int port, const char *path)
{
    return http_get_at(format_text("127.0.0.1:%d", port), path);
}

const char *get_response_header(const struct response *response, const char *name)
{
    const char *line = strcasestr(format_text("\n%s", response->headers), format_text("\n%s: ", name));
    const char *value = line ? line + strlen(name) + 3 : nullptr;
    return value ? format_text("%.*s", (int)strcspn(value, "\n"), value) : nullptr;
}
