#include "tests/fuzz/libdrover_app.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

constexpr size_t MAX_DEFERRED_CALLS = 4096;
constexpr int LARGE_BODY_SIZE = 3 * HIGH_WATER_MARK;
constexpr int CHECKED_FD_COUNT = 128;

struct app app;

static char large_body[LARGE_BODY_SIZE], file_path[PATH_MAX];

/* ---- Calls deferred to the next iteration. Thread pool work is deferred too, to make runs deterministic. */

static struct deferred_call {
    drover_callback *call;
    void *context;
} deferred_calls[MAX_DEFERRED_CALLS];
static size_t deferred_count, completed_count;

static void defer_call(drover_callback *call, void *context)
{
    REQUIRE(deferred_count - completed_count < MAX_DEFERRED_CALLS);
    deferred_calls[deferred_count++ % MAX_DEFERRED_CALLS] = (struct deferred_call){ call, context };
}

static void run_work(void *context)
{
    uv_work_t *work = context;
    work->work_cb(work);
    work->after_work_cb(work, 0);
}

WRAP(int, uv_queue_work, uv_loop_t *, uv_work_t *work, uv_work_cb run, uv_after_work_cb done)
{
    work->work_cb = run;
    work->after_work_cb = done;
    defer_call(run_work, work);
    return 0;
}

void app_run_loop(void)
{
    for (size_t end = deferred_count; completed_count < end; completed_count++)
        deferred_calls[completed_count % MAX_DEFERRED_CALLS].call(
            deferred_calls[completed_count % MAX_DEFERRED_CALLS].context);
    uv_run(drover_loop(), UV_RUN_NOWAIT);
}

/* ---- Routes. Each exchange is an allocation, so the sanitizer detects one that ends twice or never. */

struct exchange {
    struct drover_request *request;
    int remaining_steps;
    bool is_paused, has_ended;
    struct buffer body;
};

static int open_exchange_count;

static struct exchange *exchange_new(struct drover_request *request)
{
    struct exchange *exchange = malloc(sizeof *exchange);
    *exchange = (struct exchange){ .request = request, .remaining_steps = 3 };
    open_exchange_count++;
    return exchange;
}

static void exchange_free(struct exchange *exchange)
{
    buffer_free(&exchange->body);
    free(exchange);
    open_exchange_count--;
}

static void log_request(const struct drover_request *request, const char *body, size_t size)
{
    char value[32] = "";
    const char *header = drover_header(request, "X-Test");
    drover_parameter(request, "a", value, sizeof value);
    buffer_printf(&app.request_log, "%s|%s|%s|%s|%s|", drover_method(request), drover_path(request),
                  drover_query(request), value, header ? header : "none");
    buffer_append(&app.request_log, body, size);
}

static void send_deferred_response(void *context)
{
    drover_respond(((struct exchange *)context)->request, 200, "later", 5);
    exchange_free(context);
}

static void write_more(struct drover_request *request, void *context)
{
    struct exchange *exchange = context;
    while (exchange->remaining_steps > 0 && !drover_closed(request))
        if (!drover_write(request, large_body, exchange->remaining_steps-- == 2 ? LARGE_BODY_SIZE : 5) &&
            !drover_closed(request))
            return;
    drover_end(request);
    exchange_free(exchange);
}

static bool run_job_step(void *context)
{
    return --((struct exchange *)context)->remaining_steps > 0;
}

static void on_job_done(struct drover_request *request, int result, void *exchange)
{
    REQUIRE((result == 0) == (request != nullptr));
    if (request)
        drover_respond(request, 204, nullptr, 0);
    exchange_free(exchange);
}

/* The routes that may respond before the request body is complete. */
static bool begin_response(struct drover_request *request, char route)
{
    if (route == 's')
        drover_stream(request, 200, DROVER_UNKNOWN_LENGTH, write_more, exchange_new(request));
    else if (route == 'k')
        drover_stream(request, 200, LARGE_BODY_SIZE + 10, write_more, exchange_new(request));
    else if (route == 'j')
        drover_slice(request, 0, run_job_step, on_job_done, exchange_new(request));
    else if (route == 'f')
        drover_send_file(request, file_path);
    else if (route == 'x')
        drover_fail(request, 403);
    return route && strchr("skjfx", route);
}

static char get_path_character(const struct drover_request *request, size_t index)
{
    return strlen(drover_path(request)) > index ? drover_path(request)[index] : '\0';
}

/* The first character after the slash selects the response. */
static void on_request(struct drover_request *request, void *)
{
    size_t size;
    const char *body = drover_body(request, &size), *header = drover_header(request, "X-Test");
    REQUIRE(body[size] == '\0');
    log_request(request, body, size);
    if (header)
        drover_add_header(request, drover_query(request), header);
    char route = get_path_character(request, 1);
    if (route == 'm')
        drover_add(drover_label(drover_counter("seen_total", "Seen."), "text", header ? "some" : "none"), 1);
    if (route == 'l')
        defer_call(send_deferred_response, exchange_new(request));
    else if (!begin_response(request, route))
        drover_respond(request, 200, route == 'b' ? large_body : body, route == 'b' ? LARGE_BODY_SIZE : size);
}

static void end_upload(struct exchange *exchange)
{
    if (!drover_closed(exchange->request))
        log_request(exchange->request, exchange->body.data, exchange->body.length);
    drover_respond(exchange->request, 201, nullptr, 0);
    exchange_free(exchange);
}

static void resume_upload(void *context)
{
    struct exchange *exchange = context;
    exchange->is_paused = false;
    drover_pause(exchange->request, false);
    if (exchange->has_ended)
        end_upload(exchange);
}

static void on_body_data(struct drover_request *request, const char *bytes, size_t size, void *context)
{
    struct exchange *exchange = context;
    REQUIRE(!exchange->has_ended && (!exchange->is_paused || drover_closed(request)));
    buffer_append(&exchange->body, bytes, size);
    exchange->has_ended = size == 0;
    if (exchange->has_ended && !exchange->is_paused) {
        end_upload(exchange);
    } else if (!exchange->has_ended && get_path_character(request, 2) == 'p') {
        exchange->is_paused = true;
        drover_pause(request, true);
        defer_call(resume_upload, exchange);
    }
}

/* The second character after the slash selects how the body is received. */
static void on_head(struct drover_request *request, void *)
{
    char route = get_path_character(request, 2);
    if (route == 'r' || route == 'p')
        drover_receive(request, 1024, on_body_data, exchange_new(request));
    else
        app.has_responded_early |= begin_response(request, route);
}

static void on_echo_event(struct drover_connection *connection, enum drover_event event, const char *bytes,
                          size_t size, void *context)
{
    if (event == DROVER_OPENED)
        drover_set_context(connection, exchange_new(nullptr));
    else if (event == DROVER_DATA)
        drover_send(connection, *bytes == 'b' ? large_body : bytes, *bytes == 'b' ? LARGE_BODY_SIZE : size);
    else if (event == DROVER_ENDED)
        drover_close(connection);
    else if (event == DROVER_CLOSED)
        exchange_free(context);
}

static void on_broadcast(const char *bytes, size_t size, void *)
{
    buffer_append(&app.request_log, bytes, bytes ? size : 0);
}

void app_set_up(void)
{
    snprintf(file_path, sizeof file_path, "%s/file", fuzz_get_directory());
    FILE *file = fopen(file_path, "w");
    REQUIRE(file && fwrite(large_body, LARGE_BODY_SIZE, 1, file) == 1 && fclose(file) == 0);
    app.http = drover_http_server(on_request, nullptr);
    app.tcp = drover_tcp_server(on_echo_event, nullptr);
    drover_on_head(app.http, on_head);
    drover_limit(app.http, DROVER_MAX_HEAD_BYTES, 512);
    drover_limit(app.http, DROVER_MAX_BODY_BYTES, 256);
    drover_subscribe("news", on_broadcast, nullptr);
    drover_label(drover_label(drover_counter("seen_total", "Seen."), "text", "some"), "text", "none");
    /* libuv opens some descriptors at their first use. */
    static uv_tcp_t first_handle;
    uv_tcp_init(drover_loop(), &first_handle);
    app_run_loop();
    /* Removes libdrover's handlers, so that these signals still end a run that hangs. */
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
}

void app_close_connections(void)
{
    while (connections_get_first())
        connection_destroy(connections_get_first());
    for (int iteration = 0;
         !connections_are_freed() || open_exchange_count > 0 || completed_count < deferred_count;
         iteration++) {
        REQUIRE(iteration < 100);
        app_run_loop();
    }
    app_run_loop();
    REQUIRE(runtime.stats->connections == 0);
}

/* ---- Clients */

int client_open(struct client *client)
{
    int fds[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    *client = (struct client){ .fd = fds[0] };
    return fds[1];
}

bool client_read(struct client *client)
{
    static char bytes[LARGE_BODY_SIZE];
    ssize_t size = client->fd < 0 ? -1 : read(client->fd, bytes, sizeof bytes);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        close_if_open(&client->fd);
    buffer_append(&client->received, bytes, MAX(size, 0));
    return size > 0;
}

void client_close(struct client *client)
{
    close_if_open(&client->fd);
    buffer_free(&client->received);
}

int count_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < CHECKED_FD_COUNT; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}
