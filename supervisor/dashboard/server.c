#include "supervisor/dashboard/server.h"

#include <microhttpd.h>

#include "supervisor/config/text.h"
#include "supervisor/dashboard/api.h"
#include "supervisor/dashboard/assets.h"
#include "supervisor/dashboard/cli_process.h"
#include "supervisor/dashboard/connection_limit.h"
#include "supervisor/dashboard/threads.h"

constexpr unsigned IDLE_TIMEOUT_SECONDS = 30;
constexpr size_t MAX_BODY_SIZE = 4096;
static const char API_PREFIX[] = "/api/v1/";

static const char *const security_headers[][2] = {
    { "Content-Security-Policy",
      "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
      "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'" },
    { "X-Content-Type-Options", "nosniff" },
    { "Referrer-Policy", "same-origin" },
    { "Cross-Origin-Opener-Policy", "same-origin" },
    { "Cross-Origin-Resource-Policy", "same-origin" },
    { "Cache-Control", "no-store" },
};

/* The state of one request, from its headers to its response. */
struct exchange {
    struct MHD_Connection *connection;
    struct api_request request;
    struct buffer request_body, response_body;
    bool is_body_too_large, has_invalid_query;
};

static enum MHD_Result send_response(struct MHD_Connection *connection, unsigned status,
                                     const char *content_type, struct MHD_Response *response)
{
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
    for (size_t i = 0; i < countof(security_headers); i++)
        MHD_add_response_header(response, security_headers[i][0], security_headers[i][1]);
    if (status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

/* Empties `body`. */
static enum MHD_Result send_json(struct MHD_Connection *connection, unsigned status, struct buffer *body)
{
    size_t size = body->length;
    char *text = text_take(body);
    struct MHD_Response *response = MHD_create_response_from_buffer(size, text, MHD_RESPMEM_MUST_FREE);
    return send_response(connection, status, "application/json", exit_if_null(response));
}

static enum MHD_Result send_error(struct MHD_Connection *connection, unsigned status, const char *message)
{
    AUTO_JSON json_t *error = api_build_error(message);
    struct buffer body = {};
    json_print(error, &body);
    return send_json(connection, status, &body);
}

static enum MHD_Result send_asset(struct MHD_Connection *connection, const char *method, const char *path)
{
    const struct asset *asset = asset_find(path);
    if (!asset)
        return send_error(connection, MHD_HTTP_NOT_FOUND, "the path does not exist");
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return send_error(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "the path requires the method GET");
    return send_response(
        connection, MHD_HTTP_OK, asset->content_type,
        MHD_create_response_from_buffer(asset->size, (void *)asset->data, MHD_RESPMEM_PERSISTENT));
}

static enum MHD_Result add_query_parameter(void *context, enum MHD_ValueKind, const char *key,
                                           const char *value)
{
    struct exchange *exchange = context;
    AUTO_FREE char *decoded_value = text_copy(value ?: "");
    size_t length = MHD_http_unescape(decoded_value);
    exchange->has_invalid_query |=
        length != strlen(decoded_value) ||
        json_object_set_new(exchange->request.parameters, key, json_string(decoded_value)) < 0;
    return MHD_YES;
}

static void run_api_request(void *context)
{
    struct exchange *exchange = context;
    AUTO_JSON json_t *body = api_handle_request(&exchange->request);
    json_print(body, &exchange->response_body);
    buffer_puts(&exchange->response_body, "\n");
    MHD_resume_connection(exchange->connection);
}

static enum MHD_Result start_api_request(struct exchange *exchange)
{
    struct MHD_Connection *connection = exchange->connection;
    const struct buffer *body = &exchange->request_body;
    if (exchange->is_body_too_large)
        return send_error(connection, MHD_HTTP_CONTENT_TOO_LARGE, "the request body exceeds 4096 bytes");
    exchange->request.parameters =
        body->length ? json_loadb(body->data, body->length, 0, nullptr) : json_object();
    if (!json_is_object(exchange->request.parameters))
        return send_error(connection, MHD_HTTP_BAD_REQUEST, "the request body must be a JSON object");
    MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, add_query_parameter, exchange);
    if (exchange->has_invalid_query)
        return send_error(connection, MHD_HTTP_BAD_REQUEST,
                          "the query string must be UTF-8 with no NUL byte");

    struct error err;
    connection_limit_set_priority(connection, CONNECTION_BUSY);
    MHD_suspend_connection(connection);
    if (threads_start(run_api_request, exchange, &err) < 0) {
        AUTO_JSON json_t *error = api_build_error(err.text);
        json_print(error, &exchange->response_body);
        exchange->request.http_status = MHD_HTTP_SERVICE_UNAVAILABLE;
        MHD_resume_connection(connection);
    }
    return MHD_YES;
}

static const char *get_header(struct MHD_Connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

/* A response that is queued here, before the body is read, also closes the connection. */
static enum MHD_Result check_headers(const struct access_policy *policy, struct MHD_Connection *connection,
                                     const char *path, void **state)
{
    const char *host = get_header(connection, MHD_HTTP_HEADER_HOST);
    if (!access_is_host_allowed(policy, host))
        return send_error(connection, MHD_HTTP_FORBIDDEN, "the Host header is not allowed: see --allow-host");
    if (!access_is_origin_allowed(get_header(connection, MHD_HTTP_HEADER_ORIGIN), host))
        return send_error(connection, MHD_HTTP_FORBIDDEN, "the Origin header does not match the Host header");
    /* The assets contain no data. A browser loads them before their script can read the token. */
    if (!asset_find(path) &&
        !access_is_authorized(policy, get_header(connection, MHD_HTTP_HEADER_AUTHORIZATION)))
        return send_error(connection, MHD_HTTP_UNAUTHORIZED,
                          "the header `Authorization: Bearer TOKEN` is missing or wrong");
    struct exchange *exchange = *state = exit_if_null(calloc(1, sizeof *exchange));
    exchange->connection = connection;
    exchange->request.is_read_only = policy->is_read_only;
    return MHD_YES;
}

/* It is called for the headers, for each part of the body, after the body, and after a resumption. */
static enum MHD_Result on_request(void *policy, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *, const char *body, size_t *body_size,
                                  void **state)
{
    struct exchange *exchange = *state;
    if (!exchange)
        return check_headers(policy, connection, path, state);
    if (*body_size > 0) {
        exchange->is_body_too_large |= exchange->request_body.length + *body_size > MAX_BODY_SIZE;
        if (!exchange->is_body_too_large)
            buffer_append(&exchange->request_body, body, *body_size);
        *body_size = 0;
        return MHD_YES;
    }
    if (exchange->request.http_status) {
        connection_limit_set_priority(connection, CONNECTION_AUTHORIZED);
        return send_json(connection, exchange->request.http_status, &exchange->response_body);
    }
    if (!text_starts_with(path, API_PREFIX))
        return send_asset(connection, method, path);
    exchange->request.method = method;
    exchange->request.path = path + strlen(API_PREFIX);
    return start_api_request(exchange);
}

static void on_request_completed(void *, struct MHD_Connection *, void **state,
                                 enum MHD_RequestTerminationCode)
{
    struct exchange *exchange = *state;
    if (!exchange)
        return;
    json_decref(exchange->request.parameters);
    buffer_free(&exchange->request_body);
    buffer_free(&exchange->response_body);
    free(exchange);
    *state = nullptr;
}

/* A path is decoded after it is split into segments, so that %2F and %00 cannot change its route. */
static size_t skip_unescaping(void *, struct MHD_Connection *, char *text)
{
    return strlen(text);
}

struct MHD_Daemon *server_start(int listener_fd, const struct access_policy *policy, struct error *err)
{
    /* clang-format off */
    struct MHD_Daemon *server = MHD_start_daemon(
        MHD_USE_EPOLL_INTERNAL_THREAD | MHD_ALLOW_SUSPEND_RESUME, 0, nullptr, nullptr, on_request, (void *)policy,
        MHD_OPTION_LISTEN_SOCKET, listener_fd,
        MHD_OPTION_CONNECTION_LIMIT, connection_limit_init(),
        MHD_OPTION_CONNECTION_TIMEOUT, IDLE_TIMEOUT_SECONDS,
        MHD_OPTION_NOTIFY_CONNECTION, connection_limit_on_change, nullptr,
        MHD_OPTION_NOTIFY_COMPLETED, on_request_completed, nullptr,
        MHD_OPTION_UNESCAPE_CALLBACK, skip_unescaping, nullptr,
        MHD_OPTION_END);
    /* clang-format on */
    if (!server)
        error_sys(err, "start the HTTP server");
    return server;
}

void server_stop(struct MHD_Daemon *server)
{
    /* libmicrohttpd aborts if it is stopped while a connection is suspended. */
    cli_cancel_all();
    threads_wait_for_all();
    MHD_stop_daemon(server);
}
