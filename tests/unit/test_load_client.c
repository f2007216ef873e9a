/* Tests the load client against a mock server with scripted responses and failures. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "supervisor/lab/request.h"

#define OK_RESPONSE "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

constexpr msec_t DEFAULT_TIMEOUT_MS = 20000;

struct reply {
    const char *text; /* nullptr sends no response */
    bool should_close;
};

/* Responds with `replies`, in round-robin order. */
static struct server {
    const struct reply *replies;
    size_t reply_count, request_size;
    struct pollfd sockets[256];
    size_t received[256];
    atomic_int requests;
    atomic_bool stop;
    pthread_t thread;
} server;

static void handle_readable_socket(size_t index)
{
    char bytes[1 << 16];
    ssize_t size = read(server.sockets[index].fd, bytes, sizeof bytes);
    if (size <= 0) {
        close_if_open(&server.sockets[index].fd);
        return;
    }
    server.received[index] += size;
    if (server.received[index] < server.request_size)
        return;
    server.received[index] = 0;
    const struct reply *reply = &server.replies[server.requests++ % server.reply_count];
    /* MSG_MORE delays the response until the close, so that both arrive together. */
    if (reply->text)
        send(server.sockets[index].fd, reply->text, strlen(reply->text),
             MSG_NOSIGNAL | (reply->should_close ? MSG_MORE : 0));
    if (reply->should_close)
        close_if_open(&server.sockets[index].fd);
}

static void *run_server(void *)
{
    while (!server.stop) {
        poll(server.sockets, countof(server.sockets), 5);
        for (size_t index = 1; index < countof(server.sockets); index++) {
            if (server.sockets[index].fd >= 0 && server.sockets[index].revents)
                handle_readable_socket(index);
            if (server.sockets[index].fd < 0 && server.sockets[0].revents) {
                server.sockets[index].fd = accept(server.sockets[0].fd, nullptr, nullptr);
                server.sockets[0].revents = 0;
            }
        }
    }
    for (size_t index = 0; index < countof(server.sockets); index++)
        close_if_open(&server.sockets[index].fd);
    return nullptr;
}

static int bind_loopback(struct address *address)
{
    struct error err;
    assert_int_equal(address_parse("127.0.0.1:1", address, &err), 0);
    address_set_port(address, 0);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(fd, &address->any, address->length), 0);
    assert_int_equal(address_from_socket(fd, address), 0);
    return fd;
}

static void start_server(struct load_options *load, const struct reply *replies, size_t count)
{
    AUTO_BUFFER struct buffer request = {};
    struct error err;
    assert_int_equal(request_format(load, &request, &err), 0);
    server = (struct server){ .replies = replies, .reply_count = count, .request_size = request.length };
    for (size_t index = 0; index < countof(server.sockets); index++)
        server.sockets[index] = (struct pollfd){ .fd = -1, .events = POLLIN };
    server.sockets[0].fd = bind_loopback(&load->address);
    assert_int_equal(listen(server.sockets[0].fd, 1024), 0);
    assert_int_equal(pthread_create(&server.thread, nullptr, run_server, nullptr), 0);
}

static void stop_server(void)
{
    server.stop = true;
    pthread_join(server.thread, nullptr);
}

static int64_t opened_count;

static struct load_summary run_load_against_mock(struct load_options load, const struct reply *replies,
                                                 size_t count)
{
    struct trace trace;
    struct error err;
    load.timeout = load.timeout ? load.timeout : DEFAULT_TIMEOUT_MS;
    start_server(&load, replies, count);
    assert_int_equal(load_run(&load, &trace, &err), 0);
    stop_server();
    struct load_summary summary = trace_summarize(&trace);
    opened_count = trace.connection_count;
    trace_deinit(&trace);
    return summary;
}

static void load_client_counts_each_failure_without_retrying(void **)
{
    static const struct reply replies[] = {
        { OK_RESPONSE },
        { "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n" },
        { nullptr, true },
        { "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", true },
        { "HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n" },
        { "SSH-2.0\r\n" },
    };
    for (int mode = 0; mode < 4; mode++) {
        struct load_options load = { .rate = mode & 1 ? 3000 : 0,
                                     .new_connections = mode & 2,
                                     .max_requests = 300,
                                     .max_connections = 16 };
        print_message("rate %d, new_connections %d\n", load.rate, load.new_connections);
        struct load_summary summary = run_load_against_mock(load, replies, countof(replies));
        assert_int_equal(server.requests, 300);
        assert_int_equal(summary.sent_count, 300);
        assert_int_equal(summary.outcome_counts[OUTCOME_OK], 100);
        assert_int_equal(summary.outcome_counts[OUTCOME_RESET], 100);
        assert_int_equal(summary.outcome_counts[OUTCOME_BAD_STATUS], 100);
        assert_int_equal(summary.lost_count, 200);
    }
}

static void load_client_reconnects_without_loss_when_closed_between_requests(void **)
{
    static const struct reply replies[] = {
        { OK_RESPONSE, true },
        { "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n" },
        { "HTTP/1.0 200 OK\r\n\r\nto the end", true },
    };
    struct load_options load = { .rate = 1000, .max_requests = 90, .max_connections = 4 };
    assert_int_equal(run_load_against_mock(load, replies, countof(replies)).outcome_counts[OUTCOME_OK], 90);
    assert_int_equal(opened_count, 90);
}

static void load_client_reuses_connections_for_every_response_framing(void **)
{
    static const struct reply replies[] = {
        { "HTTP/1.1 103 Early Hints\r\n\r\n" OK_RESPONSE },
        { "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n" },
        { "HTTP/1.1 204 No Content\r\n\r\n" },
    };
    struct load_options load = { .rate = 3000, .max_requests = 90, .max_connections = 8 };
    assert_int_equal(run_load_against_mock(load, replies, countof(replies)).outcome_counts[OUTCOME_OK], 90);
    assert_int_equal(opened_count, 8);

    load.method = "HEAD";
    const struct reply head = { "HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n" };
    assert_int_equal(run_load_against_mock(load, &head, 1).outcome_counts[OUTCOME_OK], 90);
}

static void load_client_sends_body_larger_than_socket_buffer(void **)
{
    AUTO_FREE char *body = calloc(1, LOAD_MAX_BODY);
    struct load_options load = {
        .max_requests = 2, .max_connections = 1, .method = "PUT", .body = body, .body_size = LOAD_MAX_BODY
    };
    assert_int_equal(
        run_load_against_mock(load, &(struct reply){ OK_RESPONSE }, 1).outcome_counts[OUTCOME_OK], 2);
}

static void load_client_times_out_requests_waiting_for_connection(void **)
{
    struct load_options load = { .rate = 100, .max_requests = 5, .max_connections = 1, .timeout = 300 };
    struct load_summary summary = run_load_against_mock(load, &(struct reply){ nullptr }, 1);
    assert_int_equal(summary.sent_count, 5);
    assert_int_equal(summary.outcome_counts[OUTCOME_TIMEOUT] + summary.outcome_counts[OUTCOME_UNSENT], 5);
    assert_true(summary.outcome_counts[OUTCOME_TIMEOUT] > 0);
    assert_int_equal(summary.max_response_gap_us, 50000);
}

static void load_client_reports_refused_when_port_is_closed(void **)
{
    struct load_options load = { .rate = 2000, .max_requests = 20 };
    AUTO_CLOSE int bound = bind_loopback(&load.address);
    struct trace trace;
    struct error err;
    assert_int_equal(load_run(&load, &trace, &err), 0);
    assert_int_equal(trace_summarize(&trace).outcome_counts[OUTCOME_REFUSED], 20);
    trace_deinit(&trace);
}

static void load_finish_records_every_sent_request(void **)
{
    struct load_options load = { .max_connections = 8 };
    struct load_client *client;
    struct trace trace;
    struct error err;
    start_server(&load, &(struct reply){ OK_RESPONSE }, 1);
    assert_int_equal(load_start(&load, &client, &err), 0);
    while (load_get_success_count(client) + load_get_lost_count(client) < 500)
        usleep(1000);
    load_finish(client, &trace);
    stop_server();
    assert_int_equal(trace_summarize(&trace).outcome_counts[OUTCOME_OK], server.requests);
    assert_int_equal(trace.count, server.requests);
    trace_deinit(&trace);
}

static void trace_statistics_are_exact_for_known_samples(void **)
{
    /* One request per millisecond, each a microsecond slower than the previous. Later, 40 consecutive ones
     * are lost. */
    struct request_sample samples[1000];
    for (int i = 0; i < 1000; i++)
        samples[i] = (struct request_sample){ .due_us = i * 1000, .latency_us = i + 1 };
    struct trace trace = { .samples = samples, .count = 1000, .stopped_us = 1000000, .idle_us = 900000 };
    struct load_summary summary = trace_summarize(&trace);
    assert_int_equal(summary.p50_us, 500);
    assert_int_equal(summary.p99_us, 990);
    assert_int_equal(summary.p999_us, 999);
    assert_int_equal(summary.max_us, 1000);
    assert_int_equal(summary.responses_per_second, 1000);
    assert_int_equal(trace_count_slower_than(&trace, 900), 100);
    assert_null(trace_describe_bottleneck(&trace));

    for (int i = 480; i < 520; i++)
        samples[i] = (struct request_sample){ i * 1000, i + 1, .outcome = OUTCOME_RESET, .is_late = true };
    assert_int_equal(trace_summarize(&trace).max_response_gap_us, 41041);
    struct load_summary halves[2];
    trace_build_timeline(&trace, halves, 2);
    assert_int_equal(halves[0].lost_count, 20);
    assert_int_equal(halves[1].sent_count, 500);
    assert_int_equal(halves[0].max_us, 480);
    assert_non_null(strstr(trace_describe_bottleneck(&trace), "fell behind"));
    trace.idle_us = 50000;
    assert_non_null(strstr(trace_describe_bottleneck(&trace), "almost never idle"));
}

static void request_format_rejects_malformed_requests(void **)
{
    char *injected_header[] = { "A: b\r\nC: d" }, *malformed_header[] = { "no colon" },
         *length[] = { "content-length: 5" };
    const struct load_options invalid_cases[] = {
        { .method = "GET /" },
        { .path = "http://localhost/" },
        { .headers = { injected_header, 1 } },
        { .headers = { malformed_header, 1 } },
        { .headers = { length, 1 } },
        { .body = "", .body_size = LOAD_MAX_BODY + 1 },
    };
    struct error err;
    for (size_t i = 0; i < countof(invalid_cases); i++) {
        AUTO_BUFFER struct buffer text = {};
        if (request_format(&invalid_cases[i], &text, &err) >= 0)
            fail_msg("invalid_cases[%zu] was accepted", i);
    }
    AUTO_BUFFER struct buffer text = {};
    assert_int_equal(request_format(&(struct load_options){ .path = "a b\r\n" }, &text, &err), 0);
    assert_string_equal(text.data, "GET /a%20b%0D%0A HTTP/1.1\r\nHost: localhost\r\n\r\n");
}

/* The check only compares addresses: it opens no connection. */
static void address_check_rejects_non_local_address(void **)
{
    struct address address;
    struct error err;
    assert_int_equal(address_parse("203.0.113.77:80", &address, &err), 0);
    assert_int_equal(request_check_address(&address, &err), -EADDRNOTAVAIL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(load_client_counts_each_failure_without_retrying),
        cmocka_unit_test(load_client_reconnects_without_loss_when_closed_between_requests),
        cmocka_unit_test(load_client_reuses_connections_for_every_response_framing),
        cmocka_unit_test(load_client_sends_body_larger_than_socket_buffer),
        cmocka_unit_test(load_client_times_out_requests_waiting_for_connection),
        cmocka_unit_test(load_client_reports_refused_when_port_is_closed),
        cmocka_unit_test(load_finish_records_every_sent_request),
        cmocka_unit_test(trace_statistics_are_exact_for_known_samples),
        cmocka_unit_test(request_format_rejects_malformed_requests),
        cmocka_unit_test(address_check_rejects_non_local_address),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
