#include "worker/src/http/response.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "worker/src/net/drain_observer.h"

#define APPEND_LITERAL(cursor, literal) ((char *)mempcpy(cursor, literal, sizeof(literal) - 1))

static const struct {
    int status;
    const char *name;
} statuses[] = {
    { 200, "OK" },
    { 201, "Created" },
    { 202, "Accepted" },
    { 204, "No Content" },
    { 206, "Partial Content" },
    { 301, "Moved Permanently" },
    { 302, "Found" },
    { 303, "See Other" },
    { 304, "Not Modified" },
    { 307, "Temporary Redirect" },
    { 308, "Permanent Redirect" },
    { 400, "Bad Request" },
    { 401, "Unauthorized" },
    { 403, "Forbidden" },
    { 404, "Not Found" },
    { 405, "Method Not Allowed" },
    { 408, "Request Timeout" },
    { 409, "Conflict" },
    { 410, "Gone" },
    { 412, "Precondition Failed" },
    { 413, "Content Too Large" },
    { 415, "Unsupported Media Type" },
    { 416, "Range Not Satisfiable" },
    { 422, "Unprocessable Content" },
    { 429, "Too Many Requests" },
    { 431, "Request Header Fields Too Large" },
    { 499, "Client Closed Request" },
    { 500, "Internal Server Error" },
    { 501, "Not Implemented" },
    { 502, "Bad Gateway" },
    { 503, "Service Unavailable" },
    { 504, "Gateway Timeout" },
};

static const char *get_reason_phrase(int status)
{
    for (size_t i = 0; i < countof(statuses); i++)
        if (statuses[i].status == status)
            return statuses[i].name;
    return "";
}

/* Avoids strftime, which uses the app's locale. */
const char *response_format_date(struct date_cache *cache, time_t time)
{
    struct tm date;
    if ((time != cache->time || !cache->text[0]) && gmtime_r(&time, &date)) {
        snprintf(cache->text, sizeof cache->text, "%.3s, %02d %.3s %04d %02d:%02d:%02d GMT",
                 &"SunMonTueWedThuFriSat"[date.tm_wday * 3], date.tm_mday,
                 &"JanFebMarAprMayJunJulAugSepOctNovDec"[date.tm_mon * 3], date.tm_year + 1900, date.tm_hour,
                 date.tm_min, date.tm_sec);
        cache->time = time;
    }
    return cache->text;
}

static inline char *append_number(char *cursor, uint64_t number, unsigned base)
{
    char digits[20], *end = digits + sizeof digits, *first = end;
    do
        *--first = "0123456789abcdef"[number % base];
    while (number /= base);
    return mempcpy(cursor, first, end - first);
}

/* The status line and the Date header, which most responses share with the one before. */
struct head_prefix {
    char text[96];
    size_t length;
    int status;
    struct date_cache date;
};

static const struct head_prefix *get_head_prefix(int status)
{
    static struct head_prefix prefix;
    time_t now = time(nullptr);
    if (status != prefix.status || now != prefix.date.time) {
        char *cursor = append_number(APPEND_LITERAL(prefix.text, "HTTP/1.1 "), status, 10);
        cursor = stpcpy(APPEND_LITERAL(cursor, " "), get_reason_phrase(status));
        cursor = stpcpy(APPEND_LITERAL(cursor, "\r\nDate: "), response_format_date(&prefix.date, now));
        prefix.length = APPEND_LITERAL(cursor, "\r\n") - prefix.text;
        prefix.status = status;
    }
    return &prefix;
}

static void write_output(struct drover_request *request, const void *bytes, size_t size)
{
    if (request->exchange.connection)
        connection_write(request->exchange.connection, bytes, size);
}

static void write_head(struct drover_request *request, int status, uint64_t length)
{
    struct exchange *exchange = &request->exchange;
    const struct http_parser *parser = &request->parser;
    bool is_before_http_1_1 =
        parser->llhttp.http_major == 0 || (parser->llhttp.http_major == 1 && parser->llhttp.http_minor == 0);
    exchange->status = status < 200 || status > 599 || request->headers.has_failed ? 500 : status;
    bool has_length = exchange->status != 204 && exchange->status != 304;
    exchange->omits_body = !has_length || parser->llhttp.method == HTTP_HEAD;
    exchange->is_chunked = !exchange->omits_body && length == DROVER_UNKNOWN_LENGTH && !is_before_http_1_1;
    exchange->unsent_size = length;
    exchange->should_close |= !parser->keep_alive || !parser->is_complete ||
                              (is_before_http_1_1 && length == DROVER_UNKNOWN_LENGTH) ||
                              drain_observer->should_close_connections();

    const struct head_prefix *prefix = get_head_prefix(exchange->status);
    char head[192], *cursor = (char *)memcpy(head, prefix->text, sizeof prefix->text) + prefix->length;
    if (exchange->is_chunked)
        cursor = APPEND_LITERAL(cursor, "Transfer-Encoding: chunked\r\n");
    else if (has_length && length != DROVER_UNKNOWN_LENGTH)
        cursor =
            APPEND_LITERAL(append_number(APPEND_LITERAL(cursor, "Content-Length: "), length, 10), "\r\n");
    if (exchange->should_close)
        cursor = APPEND_LITERAL(cursor, "Connection: close\r\n");
    else if (is_before_http_1_1)
        cursor = APPEND_LITERAL(cursor, "Connection: keep-alive\r\n");
    if (request->headers.length > 0 && !request->headers.has_failed) {
        write_output(request, head, cursor - head);
        write_output(request, request->headers.data, request->headers.length);
        cursor = head;
    }
    write_output(request, head, APPEND_LITERAL(cursor, "\r\n") - head);
}

static void write_body(struct drover_request *request, const void *bytes, size_t size)
{
    struct exchange *exchange = &request->exchange;
    if (exchange->omits_body || size == 0)
        return;
    if (exchange->is_chunked) {
        char line[24];
        write_output(request, line, APPEND_LITERAL(append_number(line, size, 16), "\r\n") - line);
    }
    /* The client would parse bytes beyond Content-Length as the next response. */
    write_output(request, bytes, MIN(size, exchange->unsent_size));
    if (exchange->is_chunked)
        write_output(request, "\r\n", 2);
    else if (exchange->unsent_size != DROVER_UNKNOWN_LENGTH)
        exchange->unsent_size -= MIN(size, exchange->unsent_size);
}

void response_write_end(struct drover_request *request)
{
    if (request->exchange.is_chunked)
        write_output(request, "0\r\n\r\n", 5);
    else if (request->exchange.unsent_size > 0 && !request->exchange.omits_body)
        request->exchange.should_close = true;
}

void response_write_failure(struct drover_request *request, int status)
{
    char text[48];
    size_t length = snprintf(text, sizeof text, "%d %s\n", status, get_reason_phrase(status));
    write_head(request, status, length);
    write_body(request, text, length);
}

static bool is_token(const char *text)
{
    static const char allowed[] =
        "!#$%&'*+-.^_`|~0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    return *text && text[strspn(text, allowed)] == '\0';
}

static bool is_field_value(const char *text)
{
    for (const unsigned char *cursor = (const unsigned char *)text; *cursor; cursor++)
        if ((*cursor < ' ' && *cursor != '\t') || *cursor == 0x7f)
            return false;
    return true;
}

int drover_add_header(struct drover_request *request, const char *name, const char *value)
{
    static const char *const reserved[] = { "Connection", "Content-Length", "Date", "Transfer-Encoding" };
    static const char event_stream[] = "text/event-stream";
    if (request->exchange.status || !is_token(name) || !is_field_value(value))
        return -EINVAL;
    if (strcasecmp(name, "Connection") == 0 && strcasecmp(value, "close") == 0) {
        request->exchange.should_close = true;
        return 0;
    }
    for (size_t i = 0; i < countof(reserved); i++)
        if (strcasecmp(name, reserved[i]) == 0)
            return -EINVAL;
    if (strcasecmp(name, "Content-Type") == 0 &&
        strncasecmp(value, event_stream, sizeof event_stream - 1) == 0)
        request->exchange.is_event_stream = true;
    const char *const parts[] = { name, ": ", value, "\r\n" };
    for (size_t i = 0; i < countof(parts); i++)
        buffer_puts(&request->headers, parts[i]);
    return request->headers.has_failed ? -ENOMEM : 0;
}

void drover_respond(struct drover_request *request, int status, const void *body, size_t size)
{
    if (!request->exchange.status)
        write_head(request, status, size);
    write_body(request, body, size);
    response_write_end(request);
    request_finish(request);
}

void drover_fail(struct drover_request *request, int status)
{
    if (request->exchange.status)
        request->exchange.should_close = true;
    else
        response_write_failure(request, status);
    request_finish(request);
}

void response_begin_stream(struct drover_request *request, int status, uint64_t length)
{
    if (request->exchange.status)
        return;
    write_head(request, status, length);
    request_mark_owned_by_app(request);
    /* Without a body there is no backpressure, so a writer would never stop. */
    if (request->exchange.omits_body)
        request_detach_connection(request);
}

void drover_stream(struct drover_request *request, int status, uint64_t length, drover_handler *on_writable,
                   void *context)
{
    response_begin_stream(request, status, length);
    request_await_writable(request, on_writable, context);
}

bool drover_write(struct drover_request *request, const void *bytes, size_t size)
{
    response_begin_stream(request, 200, DROVER_UNKNOWN_LENGTH);
    write_body(request, bytes, size);
    request->exchange.awaits_writable =
        !request->exchange.connection || !connection_is_writable(request->exchange.connection);
    return !request->exchange.awaits_writable;
}

void drover_end(struct drover_request *request)
{
    drover_respond(request, 200, nullptr, 0);
}
