/* Fuzzes a libdrover HTTP server. The first byte is the chunk size for the request, and the second selects
 * the client's behaviour. */
#include <llhttp.h>
#include <string.h>

#include "tests/fuzz/libdrover_app.h"

enum client_behavior {
    CLIENT_READS_RESPONSE,
    CLIENT_CLOSES,
    CLIENT_CLOSES_UNREAD,
    CLIENT_STALLS,
    CLIENT_BEHAVIOR_COUNT
};
constexpr size_t MAX_INPUT_SIZE = 1024;
constexpr int MAX_ITERATIONS = 20000;

static struct worker_listener *listener;

void fuzz_set_up(void)
{
    app_set_up();
    listener = server_add_listener(app.http, 1);
}

/* A response to HEAD cannot be parsed without its request. */
static void check_responses(const struct buffer *received, struct byte_span sent)
{
    static const llhttp_settings_t settings;
    llhttp_t parser;
    llhttp_init(&parser, HTTP_RESPONSE, &settings);
    if (!memmem(sent.bytes, sent.size, "HEAD", 4))
        REQUIRE(llhttp_execute(&parser, buffer_get_text(received), received->length) == HPE_OK);
}

static void trigger_timeout(void)
{
    struct drover_connection *connection = connections_get_first();
    if (connection && connection->deadline != NEVER && !connection->is_closing && !connection->pending_write)
        app.http->protocol->on_timeout(connection);
}

/* Returns the app's request log. */
static struct buffer run_client(struct byte_span text, size_t chunk_size, enum client_behavior behavior)
{
    struct client client;
    connection_open(listener, client_open(&client));
    for (size_t offset = 0; offset < text.size && client.fd >= 0; app_run_loop()) {
        ssize_t sent =
            send(client.fd, text.bytes + offset, MIN(chunk_size, text.size - offset), MSG_NOSIGNAL);
        offset += sent >= 0 ? (size_t)sent : errno == EAGAIN ? 0 : text.size;
        if (behavior != CLIENT_CLOSES_UNREAD || sent < 0)
            client_read(&client);
    }
    if (behavior == CLIENT_STALLS)
        trigger_timeout();
    if (behavior == CLIENT_READS_RESPONSE || behavior == CLIENT_STALLS)
        shutdown(client.fd, SHUT_WR);
    else
        close_if_open(&client.fd);
    /* The server must free the connection for every client behaviour. */
    for (int iteration = 0; client.fd >= 0 || connections_get_first(); iteration++) {
        REQUIRE(iteration < MAX_ITERATIONS);
        app_run_loop();
        client_read(&client);
    }
    check_responses(&client.received, text);
    client_close(&client);
    app_close_connections();
    struct buffer request_log = app.request_log;
    app.request_log = (struct buffer){};
    return request_log;
}

void fuzz_run_input(const char *bytes, size_t size)
{
    if (size < 2 || size > MAX_INPUT_SIZE)
        return;
    struct byte_span text = { bytes + 2, size - 2 };
    enum client_behavior behavior = (unsigned char)bytes[1] % CLIENT_BEHAVIOR_COUNT;
    int descriptor_count = count_descriptors();
    app.has_responded_early = false;
    AUTO_BUFFER struct buffer split_log = run_client(text, (unsigned char)bytes[0] + 1, behavior);
    AUTO_BUFFER struct buffer unsplit_log = run_client(text, MAX_INPUT_SIZE, behavior);
    REQUIRE(count_descriptors() == descriptor_count);
    /* Parsing must not depend on where the input is split. */
    if (behavior == CLIENT_READS_RESPONSE && !app.has_responded_early)
        REQUIRE(split_log.length == unsplit_log.length &&
                memcmp(buffer_get_text(&split_log), buffer_get_text(&unsplit_log), unsplit_log.length) == 0);
}
