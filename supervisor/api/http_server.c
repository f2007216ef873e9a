#include "supervisor/api/http_server.h"

#include <ctype.h>
#include <string.h>
#include <sys/resource.h>

#include "common/http_parser.h"
#include "supervisor/api/readiness.h"
#include "supervisor/api/scrape.h"
#include "supervisor/base/channel.h"
#include "supervisor/base/string_list.h"

constexpr int MAX_CLIENTS = 64;
constexpr size_t MAX_HEAD_BYTES = 16 << 10;
constexpr size_t MAX_TARGET_BYTES = 1024;
constexpr size_t MAX_UNSENT_BYTES = 64 << 20; /* over all clients, excluding the latest response */
constexpr int REQUEST_TIMEOUT_S = 10;
constexpr int RESPONSE_TIMEOUT_S = 60;
constexpr int LINGER_TIMEOUT_S = 2;

/* Ordered by eviction priority: a client in a lower stage is closed first. */
enum client_stage { STAGE_LINGERING, STAGE_READING, STAGE_SENDING, STAGE_SCRAPING };

struct http_client {
    struct http_client *next; /* oldest first */
    struct channel channel;
    ev_timer timeout_timer;
    enum client_stage stage;
    struct http_parser parser; /* stops after the head, so it never buffers a body */
};

static struct http_client *clients;
static bool is_scraping;

static void close_client(struct http_client *client)
{
    LIST_UNLINK(clients, client);
    ev_timer_stop(EV_DEFAULT, &client->timeout_timer);
    channel_close(&client->channel);
    buffer_free(&client->parser.head);
    free(client);
}

static void enter_stage(struct http_client *client, enum client_stage stage, int timeout_s)
{
    client->stage = stage;
    client->timeout_timer.repeat = timeout_s;
    ev_timer_again(EV_DEFAULT, &client->timeout_timer);
    /* A client that has shut down its own side still gets the whole response. */
    channel_set_paused(&client->channel, stage >= STAGE_SENDING);
}

/* Closing with unread input would reset the connection and discard the response. */
static void on_flushed(struct channel *channel)
{
    shutdown(channel->reader.fd, SHUT_WR);
    enter_stage(CONTAINER_OF(channel, struct http_client, channel), STAGE_LINGERING, LINGER_TIMEOUT_S);
}

static void send_response(struct http_client *client, const char *status, const char *content_type,
                          const char *body, size_t size)
{
    AUTO_BUFFER struct buffer head = {};
    buffer_printf(&head,
                  "HTTP/1.1 %s\r\nContent-Type: %s; charset=utf-8\r\nContent-Length: %zu\r\n"
                  "Allow: GET, HEAD\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n"
                  "Connection: close\r\n\r\n",
                  status, content_type, size);
    enter_stage(client, STAGE_SENDING, RESPONSE_TIMEOUT_S);
    if (!head.has_failed && channel_send(&client->channel, head.data, head.length, nullptr, 0) && size > 0 &&
        client->parser.llhttp.method != HTTP_HEAD)
        channel_send(&client->channel, body, size, nullptr, 0);
    if (client->channel.output_size == 0)
        on_flushed(&client->channel);
}

static void send_text_response(struct http_client *client, const char *status, const char *text)
{
    send_response(client, status, "text/plain", text, strlen(text));
}

/* Closes the oldest clients with unsent output until the total is within MAX_UNSENT_BYTES. */
static void limit_unsent_bytes(void)
{
    for (;;) {
        struct http_client *oldest = nullptr;
        size_t unsent_bytes = 0;
        FOR_EACH (client, clients) {
            unsent_bytes += client->channel.output_size;
            if (!oldest && client->channel.output_size)
                oldest = client;
        }
        if (!oldest || unsent_bytes <= MAX_UNSENT_BYTES)
            return;
        close_client(oldest);
    }
}

static void on_scraped(void *, const struct buffer *text)
{
    is_scraping = false;
    FOR_EACH (client, clients) {
        if (client->stage != STAGE_SCRAPING)
            continue;
        limit_unsent_bytes();
        if (text->has_failed)
            send_text_response(client, "503 Service Unavailable", "out of memory\n");
        else
            send_response(client, "200 OK", "text/plain; version=0.0.4", text->data, text->length);
    }
}

static void serve_metrics(struct http_client *client)
{
    enter_stage(client, STAGE_SCRAPING, RESPONSE_TIMEOUT_S);
    if (is_scraping)
        return;
    is_scraping = true;
    scrape_start(on_scraped, nullptr);
}

static void serve_readiness(struct http_client *client, const char *app_name)
{
    AUTO_BUFFER struct buffer text = {};
    bool is_ready = readiness_get_percent(app_name, &text) > 0;
    send_text_response(client, is_ready ? "200 OK" : "503 Service Unavailable", buffer_get_text(&text));
}

/* Percent-decodes `path` in place. */
static void decode_path(char *path)
{
    for (const char *cursor = path; *cursor; cursor++) {
        bool is_escaped =
            cursor[0] == '%' && isxdigit((unsigned char)cursor[1]) && isxdigit((unsigned char)cursor[2]);
        long code = is_escaped ? strtol((char[]){ cursor[1], cursor[2], '\0' }, nullptr, 16) : 0;
        *path++ = code ? (char)code : *cursor;
        cursor += code ? 2 : 0;
    }
    *path = '\0';
}

static void route_request(struct http_client *client)
{
    char *path = client->parser.head.data;
    decode_path(path);
    if (client->parser.llhttp.method != HTTP_GET && client->parser.llhttp.method != HTTP_HEAD)
        send_text_response(client, "405 Method Not Allowed", "this endpoint is read-only\n");
    else if (strcmp(path, "/metrics") == 0)
        serve_metrics(client);
    else if (strcmp(path, "/livez") == 0)
        send_text_response(client, "200 OK", "ok\n");
    else if (strcmp(path, "/readyz") == 0)
        serve_readiness(client, nullptr);
    else if (text_starts_with(path, "/readyz/"))
        serve_readiness(client, path + strlen("/readyz/"));
    else
        send_text_response(client, "404 Not Found", "try /metrics, /livez, /readyz or /readyz/APP\n");
}

static size_t on_data(struct channel *channel, const char *bytes, size_t size)
{
    struct http_client *client = CONTAINER_OF(channel, struct http_client, channel);
    struct http_parser *parser = &client->parser;
    if (client->stage != STAGE_READING)
        return size;
    size_t used;
    enum parse_result result = http_parser_execute(parser, bytes, MIN(size, MAX_HEAD_BYTES + 1), &used);
    if ((parser->headers_offset ? parser->headers_offset - 1 : parser->head.length) > MAX_TARGET_BYTES)
        send_text_response(client, "414 URI Too Long", "the limit is 1024 bytes\n");
    else if (result == PARSE_HEAD || result == PARSE_DONE)
        route_request(client);
    else if (parser->error_status == 431)
        send_text_response(client, "431 Request Header Fields Too Large", "the limit is 16 KiB\n");
    else if (parser->error_status == 503)
        send_text_response(client, "503 Service Unavailable", "out of memory\n");
    else if (result == PARSE_FAILED)
        send_text_response(client, "400 Bad Request", "this is not a valid HTTP/1 request\n");
    return size;
}

static void on_closed(struct channel *channel, int)
{
    close_client(CONTAINER_OF(channel, struct http_client, channel));
}

static void on_timeout(struct ev_loop *, ev_timer *timeout_timer, int)
{
    struct http_client *client = CONTAINER_OF(timeout_timer, struct http_client, timeout_timer);
    if (client->stage == STAGE_READING)
        send_text_response(client, "408 Request Timeout", "the request took too long\n");
    else
        close_client(client);
}

/* Clients may use an eighth of the descriptor limit, because workers need the rest. An existing client is
 * evicted, since a new one is more likely to be a health probe than a slow one is. */
static void evict_client_if_full(void)
{
    struct rlimit fd_limit = { .rlim_cur = RLIM_INFINITY };
    getrlimit(RLIMIT_NOFILE, &fd_limit);
    struct http_client *candidate = clients;
    rlim_t count = 0;
    FOR_EACH (client, clients) {
        count++;
        if (client->stage < candidate->stage)
            candidate = client;
    }
    if (candidate && count >= MIN(MAX_CLIENTS, fd_limit.rlim_cur / 8))
        close_client(candidate);
}

void http_server_serve_client(int fd)
{
    static const struct channel_options options = {
        .on_data = on_data,
        .on_closed = on_closed,
        .on_flushed = on_flushed,
        .input_limit = 1 << 20,
        .output_limit = SIZE_MAX / 2, /* see limit_unsent_bytes */
    };
    evict_client_if_full();
    struct http_client *client = calloc(1, sizeof *client);
    if (!client) {
        close(fd);
        return;
    }
    LIST_ADD_LAST(clients, client);
    http_parser_reset(&client->parser, MAX_HEAD_BYTES, 0);
    ev_init(&client->timeout_timer, on_timeout);
    channel_open(&client->channel, &options, fd);
    enter_stage(client, STAGE_READING, REQUEST_TIMEOUT_S);
}

void http_server_close_clients(void)
{
    while (clients)
        close_client(clients);
}
