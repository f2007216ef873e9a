#include "worker/src/http/http.h"

#include "worker/src/http/response.h"
#include "worker/src/http/unanswered.h"
#include "worker/src/net/timeouts.h"

#include <string.h>
#include <strings.h>

constexpr size_t MAX_SPARE_CAPACITY = 16 << 10;
constexpr uint64_t MIN_BODY_PROGRESS = 1024;

/* One freed request is kept for reuse. Requests rarely overlap, so this avoids nearly all allocations. */
static struct drover_request *spare_request;

static struct drover_request *request_new(struct drover_connection *connection)
{
    struct drover_request *request = spare_request ? spare_request : calloc(1, sizeof *request);
    spare_request = nullptr;
    if (!request)
        return nullptr;
    http_parser_reset(&request->parser, connection_get_limit(connection, DROVER_MAX_HEAD_BYTES),
                      connection_get_limit(connection, DROVER_MAX_BODY_BYTES));
    request->exchange = (struct exchange){ .connection = connection, .started_at_us = get_time_us() };
    connection->deadline = NEVER;
    return connection->state = request;
}

static void free_unless_reusable(struct buffer *buffer)
{
    if (spare_request || buffer->has_failed || buffer->capacity > MAX_SPARE_CAPACITY)
        buffer_free(buffer);
}

static void request_free(struct drover_request *request)
{
    free_unless_reusable(&request->parser.head);
    free_unless_reusable(&request->parser.body);
    free_unless_reusable(&request->headers);
    request->headers.length = 0;
    if (request->exchange.freed_flag)
        *request->exchange.freed_flag = true;
    request->exchange.freed_flag = nullptr;
    if (spare_request)
        free(request);
    else
        spare_request = request;
}

void request_await_writable(struct drover_request *request, drover_handler *on_writable, void *context)
{
    request->exchange.on_writable = (struct request_callback){ on_writable, context };
    request->exchange.awaits_writable = true;
    if (request->exchange.connection)
        connection_schedule(request->exchange.connection);
    else if (on_writable)
        on_writable(request, context);
}

void request_detach_connection(struct drover_request *request)
{
    struct drover_connection *connection = request->exchange.connection;
    if (!connection)
        return;
    request->exchange.connection = nullptr;
    connection->state = nullptr;
    if (request->exchange.should_close)
        connection_close(connection, !request->parser.is_complete || request->parser.keep_alive);
    if (!connection->is_processing) {
        connection_flush(connection);
        connection_schedule(connection);
    }
}

void request_finish(struct drover_request *request)
{
    struct worker_totals *totals = &runtime.stats->totals;
    totals->requests++;
    totals->responses[request->exchange.status / 100 - 1]++;
    histogram_observe(&totals->duration, get_time_us() - request->exchange.started_at_us);
    request_detach_connection(request);
    request_free(request);
}

/* Calls the abort handler, which may free `request`. */
static void report_abort(struct drover_request *request)
{
    struct request_callback callback = request->exchange.on_abort;
    unanswered_record_disconnect(request);
    request->exchange.is_aborted = true;
    request->exchange.on_abort.call = nullptr;
    if (callback.call)
        callback.call(request, callback.context);
}

static void report_body_end(struct drover_request *request)
{
    drover_receiver *receiver = request->exchange.receiver;
    request->exchange.receiver = nullptr;
    receiver(request, "", 0, request->exchange.receiver_context);
}

/* Calls each of the app's callbacks for `request`, which has lost its connection, until one frees it. */
static void report_disconnect(struct drover_request *request)
{
    bool is_freed = false;
    request->exchange.freed_flag = &is_freed;
    report_abort(request);
    if (!is_freed && request->exchange.receiver)
        report_body_end(request);
    if (!is_freed && request->exchange.on_writable.call)
        request->exchange.on_writable.call(request, request->exchange.on_writable.context);
    if (!is_freed)
        request->exchange.freed_flag = nullptr;
}

/* Responds with `status` to a request that is not completely received. */
static void reject_request(struct drover_request *request, int status)
{
    request->parser.is_complete = false;
    request->exchange.should_close = true;
    if (!request->exchange.is_owned_by_app) {
        drover_fail(request, status);
        return;
    }
    if (!request->exchange.status)
        response_write_failure(request, status);
    request_detach_connection(request);
    report_disconnect(request);
}

static void update_body_timeout(struct drover_request *request)
{
    /* A buffered body must grow by MIN_BODY_PROGRESS bytes to restart the timeout. */
    if (request->parser.body_size < request->exchange.next_body_threshold && !request->exchange.receiver)
        return;
    request->exchange.next_body_threshold = request->parser.body_size + MIN_BODY_PROGRESS;
    struct drover_connection *connection = request->exchange.connection;
    connection_set_timeout(connection, request->exchange.is_paused
                                           ? NEVER
                                           : connection_get_limit(connection, DROVER_STALL_TIMEOUT_MS));
}

static void begin_body(struct drover_connection *connection, struct drover_request *request)
{
    static const char continue_response[] = "HTTP/1.1 100 Continue\r\n\r\n";
    const struct drover_server *server = connection->listener->server;
    if (server->on_head)
        server->on_head(request, server->context);
    if (connection->state != request)
        return;
    if (request->parser.llhttp.content_length > request->parser.body_limit) {
        reject_request(request, 413);
        return;
    }
    const char *expectation = drover_header(request, "Expect");
    if (expectation && strcasecmp(expectation, "100-continue") == 0 &&
        request->parser.llhttp.http_minor > 0 && !request->exchange.status)
        connection_write(connection, continue_response, sizeof continue_response - 1);
    update_body_timeout(request);
}

static void deliver_body(struct drover_connection *connection, struct drover_request *request)
{
    struct buffer *body = &request->parser.body;
    if (body->length > 0) {
        size_t size = body->length;
        body->length = 0;
        request->exchange.receiver(request, body->data, size, request->exchange.receiver_context);
    }
    if (connection->state == request && request->parser.is_complete && !request->exchange.is_paused)
        report_body_end(request);
}

/* These schemes authenticate the connection, and not the request. */
static bool has_connection_credentials(const struct drover_request *request)
{
    static const enum known_header headers[] = { HEADER_AUTHORIZATION, HEADER_PROXY_AUTHORIZATION };
    for (size_t i = 0; i < countof(headers); i++) {
        const char *credentials = http_parser_get_header(&request->parser, headers[i]);
        if (credentials && (strncasecmp(credentials, "NTLM ", strlen("NTLM ")) == 0 ||
                            strncasecmp(credentials, "Negotiate ", strlen("Negotiate ")) == 0))
            return true;
    }
    return false;
}

static size_t read_request(struct drover_connection *connection, const char *bytes, size_t size)
{
    struct drover_request *request = connection->state;
    const struct drover_server *server = connection->listener->server;
    size_t used;
    enum parse_result result = http_parser_execute(&request->parser, bytes, size, &used);
    if (result == PARSE_HEAD || result == PARSE_DONE)
        connection->has_state |= has_connection_credentials(request);
    if (result == PARSE_DONE)
        connection->deadline = NEVER;
    else if (result == PARSE_INCOMPLETE && request->parser.has_head)
        update_body_timeout(request);
    else if (result == PARSE_INCOMPLETE && connection->deadline == NEVER)
        connection_set_timeout(connection, connection_get_limit(connection, DROVER_HEAD_TIMEOUT_MS));

    if (result == PARSE_FAILED) {
        reject_request(request, request->parser.error_status);
    } else if (result == PARSE_HEAD) {
        begin_body(connection, request);
    } else if (request->exchange.receiver) {
        deliver_body(connection, request);
    } else if (result == PARSE_DONE && !request->exchange.is_owned_by_app) {
        request_mark_owned_by_app(request);
        server->on_request(request, server->context);
    }
    return used;
}

/* Calls the app's receiver and on_writable callback, if they are due. */
static void resume_request(struct drover_connection *connection, struct drover_request *request)
{
    if (request->exchange.receiver)
        deliver_body(connection, request);
    if (connection->state == request && request->exchange.awaits_writable &&
        connection_is_writable(connection)) {
        request->exchange.awaits_writable = false;
        if (request->exchange.on_writable.call)
            request->exchange.on_writable.call(request, request->exchange.on_writable.context);
    }
}

/* A client that has only shut down its sending side still receives the app's later output. */
static void handle_eof(struct drover_connection *connection)
{
    struct drover_request *request = connection->state;
    if (!request || request->exchange.is_long_lived || request->exchange.is_event_stream)
        connection_close(connection, false);
    else if (!request->parser.is_complete)
        reject_request(request, 400);
    else if (!request->exchange.receiver) {
        report_abort(request);
        if (!connection->state)
            connection_close(connection, false);
    }
}

static size_t process_input(struct drover_connection *connection, const char *bytes, size_t size)
{
    if (connection->state)
        resume_request(connection, connection->state);
    size_t used = 0;
    while (used < size && connection_is_writable(connection)) {
        struct drover_request *request = connection->state;
        if (request && (request->parser.is_complete || request->exchange.is_paused))
            break;
        if (!request && (bytes[used] == '\r' || bytes[used] == '\n'))
            used++;
        else if (request || request_new(connection))
            used += read_request(connection, bytes + used, size - used);
        else
            connection_destroy(connection);
    }
    if (connection->has_received_eof && used == size && !connection->is_closing)
        handle_eof(connection);
    return used;
}

static enum activity get_activity(const struct drover_connection *connection)
{
    const struct drover_request *request = connection->state;
    if (!request)
        return ACTIVITY_IDLE;
    if (request->exchange.is_long_lived)
        return ACTIVITY_ENDLESS_STREAM;
    /* The event stream of any other method, such as a POST to an LLM API, cannot be requested again. */
    if (request->exchange.is_event_stream && request->parser.llhttp.method == HTTP_GET) {
        const char *accepted_type = drover_header(request, "Accept");
        return accepted_type && strcmp(accepted_type, "text/event-stream") == 0 ? ACTIVITY_EVENT_SOURCE
                                                                                : ACTIVITY_EVENT_STREAM;
    }
    return ACTIVITY_BUSY;
}

static void describe_connection(const struct drover_connection *connection, struct buffer *text)
{
    const struct drover_request *request = connection->state;
    if (request && request->parser.has_head)
        buffer_printf(text, "%s %.200s, %lld ms old,", drover_method(request), drover_path(request),
                      (long long)(get_time_us() - request->exchange.started_at_us) / 1000);
    else
        buffer_puts(text, request ? "an unfinished request" : "an HTTP connection");
}

static void on_timeout(struct drover_connection *connection)
{
    if (connection->state)
        reject_request(connection->state, 408);
    else
        connection_destroy(connection);
}

/* Ends a long-lived stream cleanly, so that its client reconnects. Any other response is visibly
 * truncated. */
static void on_abort(struct drover_connection *connection)
{
    struct drover_request *request = connection->state;
    if (request && get_activity(connection) != ACTIVITY_BUSY && request->exchange.status)
        response_write_end(request);
}

static void on_closed(struct drover_connection *connection)
{
    struct drover_request *request = connection->state;
    if (!request)
        return;
    request->exchange.connection = nullptr;
    if (request->exchange.is_owned_by_app)
        report_disconnect(request);
    else
        request_free(request);
}

struct drover_server *drover_http_server(drover_handler *handler, void *context)
{
    static const struct protocol http = {
        .process_input = process_input,
        .get_activity = get_activity,
        .describe = describe_connection,
        .on_timeout = on_timeout,
        .check_overdue = unanswered_check_connection,
        .on_abort = on_abort,
        .on_closed = on_closed,
    };
    struct drover_server *server = server_new(&http, context);
    if (server)
        server->on_request = handler;
    return server;
}

void drover_on_head(struct drover_server *server, drover_handler *handler)
{
    server->on_head = handler;
}

void drover_receive(struct drover_request *request, uint64_t limit, drover_receiver *receiver, void *context)
{
    request->parser.body_limit = limit;
    request->exchange.receiver = receiver;
    request->exchange.receiver_context = context;
    request_mark_owned_by_app(request);
    if (request->exchange.connection)
        connection_schedule(request->exchange.connection);
}

void drover_pause(struct drover_request *request, bool paused)
{
    if (!request->exchange.connection || !request->exchange.receiver)
        return;
    request->exchange.is_paused = paused;
    if (!request->parser.is_complete)
        update_body_timeout(request);
    if (!paused)
        connection_schedule(request->exchange.connection);
}
