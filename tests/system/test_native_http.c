/* libdrover's HTTP and TCP servers, in a program that runs without a primary. */
#include <sys/resource.h>
#include <sys/socket.h>

#include "tests/system/native.h"

static struct server start_app(void)
{
    return start_standalone(get_fixture_path("native_app"));
}

static void pipelined_requests_get_responses_in_sequence(void **)
{
    struct server demo = start_standalone("drover-demo");
    struct connection *connection = http_connect(demo.port);
    http_send(connection,
              "GET /status?code=201 HTTP/1.1\r\nHost: a\r\n\r\nGET /slow?ms=30 HTTP/1.1\r\nHost: a\r\n\r\n"
              "POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi\r\n"
              "GET /status?code=204 HTTP/1.1\r\nHost: a\r\n\r\nGET /status?co");
    assert_int_equal(http_read(connection).status, 201);
    assert_int_equal(http_read(connection).pid, demo.pid);
    assert_string_equal(http_read(connection).body, "hi");
    assert_int_equal(http_read(connection).status, 204);
    http_send(connection,
              "de=404 HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\nGET / HTTP/1.1\r\nHost: a\r\n\r\n");
    const char *remainder = http_read_to_end(connection);
    assert_contains(remainder, "HTTP/1.1 404 Not Found\r\nDate: ");
    assert_int_equal(count_occurrences(remainder, "HTTP/1.1"), 1);
    stop_standalone(demo);
}

static void request_parses_identically_at_every_split_offset(void **)
{
    static const char text[] = "POST /echo HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
                               "3;x=y\r\na\rb\r\n2\r\n\r\n\r\n0\r\nTrailer: 1\r\n\r\n";
    struct server demo = start_standalone("drover-demo");
    struct connection *connection = http_connect(demo.port), *other = http_connect(demo.port);
    for (size_t split = 1; split < strlen(text); split++) {
        TEST_CASE("split at byte %zu", split);
        http_send_bytes(connection, text, split);
        http_request(other, "/"); /* This round trip ensures that the server has read the first part. */
        http_send_bytes(connection, text + split, strlen(text) - split);
        assert_string_equal(http_read(connection).body, "a\rb\r\n");
    }
}

static void request_accessors_return_parsed_fields(void **)
{
    struct server app = start_app();
    assert_contains(
        send_raw_request(app,
                         "PUT /describe?a=1&a+b=x%20y%2&c HTTP/1.1\r\nHost: a\r\nE:\r\nX-TEST:  v w \r\n\r\n")
            .body,
        "PUT|/describe|a=1&a+b=x%20y%2&c|x y%2|v w|127.0.0.1:");
    assert_contains(send_raw_request(app, "GET http://example/describe HTTP/1.1\r\nHost: a\r\n\r\n").body,
                    "GET|/describe|||none|");
    assert_contains(
        send_raw_request(app, "POST /describe HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
                              "0\r\nX-Test: smuggled\r\n\r\n")
            .body,
        "|none|");
}

static void http_1_0_and_head_requests_get_valid_framing(void **)
{
    struct server demo = start_standalone("drover-demo");
    struct connection *http_1_0 = http_connect(demo.port), *head = http_connect(demo.port);
    http_send(http_1_0, "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
    assert_contains(http_read(http_1_0).headers, "Connection: keep-alive");
    http_send(http_1_0, "GET /rows?count=1 HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
    assert_contains(http_read_to_end(http_1_0), "\r\n\r\n{\"id\":1,");

    http_send(head, "HEAD /events HTTP/1.1\r\nHost: a\r\n\r\nHEAD /rows HTTP/1.1\r\nHost: a\r\n\r\nHEAD / "
                    "HTTP/1.1\r\nHost: a\r\n\r\n");
    shutdown(head->fd, SHUT_WR);
    const char *text = http_read_to_end(head);
    assert_int_equal(count_occurrences(text, "200 OK"), 3);
    assert_int_equal(count_occurrences(text, "\r\n\r\nHTTP/1.1"), 2);
    assert_string_equal(text + strlen(text) - 4, "\r\n\r\n");
    stop_standalone(demo);
}

static void response_is_sent_after_client_half_close(void **)
{
    struct server demo = start_standalone("drover-demo");
    struct connection *connection = http_connect(demo.port);
    http_send_get(connection, "/slow?ms=30");
    shutdown(connection->fd, SHUT_WR);
    assert_contains(http_read_to_end(connection), "200 OK");
}

static void ambiguous_requests_get_400(void **)
{
    static const char *const requests[] = {
        "GET / HTTP/1.1\r\nHost: a\r\nA: b\rC: d\r\n\r\n",
        "POST / HTTP/1.1\r\nHost: a\r\nA:\rTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a\r\nA: b\r\n\rX",
        "GET / HTTP/1.1\r\nHost: a\r\nA : b\r\n\r\n",
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip\r\n\r\n",
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\naXX0\r\n\r\n",
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\rXa\r\n0\r\n\r\n",
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1;a\nb\r\na\r\n0\r\n\r\n",
        "\x16\x03\x01 not HTTP",
    };
    struct server app = start_app();
    for (size_t i = 0; i < countof(requests); i++) {
        TEST_CASE("requests[%zu]", i);
        struct response response = send_raw_request(app, requests[i]);
        assert_int_equal(response.status, 400);
        assert_false(response.keep_alive);
    }
    stop_standalone(app);
}

static void oversized_requests_get_413_or_431(void **)
{
    struct server app = start_app();
    assert_int_equal(
        send_raw_request(app, format_text("GET / HTTP/1.1\r\nHost: a\r\nA: %0*d\r\n\r\n", 1024 - 32, 0))
            .status,
        200);
    assert_int_equal(
        send_raw_request(app, format_text("GET / HTTP/1.1\r\nHost: a\r\nA: %0*d\r\n\r\n", 1024 - 31, 0))
            .status,
        431);
    assert_int_equal(send_raw_request(app, format_text("GET /%0*d", 100000, 0)).status, 431);
    const char *post = "POST / HTTP/1.1\r\nHost: a\r\n", *chunked = "Transfer-Encoding: chunked\r\n\r\n";
    assert_int_equal(
        send_raw_request(app, format_text("%sContent-Length: 2048\r\n\r\n%0*d", post, 2048, 0)).status, 200);
    assert_int_equal(send_raw_request(app, format_text("%sContent-Length: 2049\r\n\r\n", post)).status, 413);
    assert_int_equal(send_raw_request(app, format_text("%s%s801\r\n%0*d", post, chunked, 2049, 0)).status,
                     413);
    assert_int_equal(send_raw_request(app, format_text("%s%s1;%0*d", post, chunked, 2000, 0)).status, 431);
    /* The response must reach a client that sends its whole body before it reads. */
    assert_int_equal(
        send_raw_request(app, format_text("%sContent-Length: 4000000\r\n\r\n%0*d", post, 4000000, 0)).status,
        413);
    stop_standalone(app);
}

static void slow_clients_time_out(void **)
{
    setenv("SHORT_TIMEOUTS", "1", true);
    struct server app = start_app();
    struct connection *head = http_connect(app.port), *body = http_connect(app.port);
    struct connection *non_reader = http_connect(app.port);
    http_send_get(non_reader, "/large");
    http_send(head, "GET / HTTP/1.1\r\nHost: a\r\nA: ");
    http_send(body, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2000\r\n\r\n");
    while (!http_wait_readable(head, 20) || !http_wait_readable(body, 20)) {
        http_send(head, "x");
        http_send(body, "x");
    }
    assert_int_equal(http_read(head).status, 408);
    assert_int_equal(http_read(body).status, 408);
    http_close(head);
    http_close(body);
    stop_standalone(app); /* This would block if the response to non_reader had not timed out. */
    assert_int_equal(http_read(non_reader).status, 0);
}

static void idle_connection_is_closed_after_timeout(void **)
{
    setenv("CLOSES_IDLE", "1", true);
    struct server app = start_app();
    assert_string_equal(http_read_to_end(http_connect(app.port)), "");
}

static void response_header_rejects_injection(void **)
{
    static const char *const invalid_queries[] = {
        "name=A&value=b%0d%0aEvil:%201", "name=A&value=b%0aEvil:%201", "name=A&value=b%0dEvil:%201",
        "name=Evil:%201%0d%0aA&value=b", "name=&value=Evil",           "name=content-length&value=0",
    };
    struct server app = start_app();
    assert_contains(http_get(app.port, "/header?name=A&value=b+c").headers, "A: b c\n");
    for (size_t i = 0; i < countof(invalid_queries); i++) {
        TEST_CASE("%s", invalid_queries[i]);
        struct response response = http_get(app.port, format_text("/header?%s", invalid_queries[i]));
        assert_string_equal(response.body, format_text("%d", -EINVAL));
        assert_not_contains(response.headers, "Evil");
    }
}

static void continue_is_sent_only_when_body_is_accepted(void **)
{
    struct server app = start_app();
    const char *remainder = "HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    assert_int_equal(send_raw_request(app, format_text("POST /private %s", remainder)).status, 401);
    struct connection *connection = http_connect(app.port);
    http_send(connection, "POST / %s", remainder);
    assert_int_equal(http_read(connection).status, 100);
    http_send(connection, "hi");
    assert_int_equal(http_read(connection).status, 200);
}

static void job_started_by_head_handler_owns_request(void **)
{
    struct server app = start_app();
    struct connection *disconnecting = http_connect(app.port), *waiting = http_connect(app.port);
    const char *head = "POST /validated HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n";
    http_send(waiting, "%shi", head);
    http_send(disconnecting, "%s", head);
    http_close(disconnecting);
    WAIT_UNTIL(strstr(get_process_output(app.pid), "validation Operation canceled"));
    write_file("go", "%s", "");
    assert_int_equal(http_read(waiting).status, 403);
    stop_standalone(app);
}

static void connection_closes_when_body_is_shorter_than_content_length(void **)
{
    assert_int_equal(http_get(start_app().port, "/short").error, ENODATA);
}

static void memory_is_bounded_when_client_never_reads(void **)
{
    struct server demo = start_standalone("drover-demo");
    long before = get_process_status_field(demo.pid, "VmHWM");
    struct connection *connection = http_connect(demo.port), *other = http_connect(demo.port);
    AUTO_BUFFER struct buffer requests = {};
    for (int i = 0; i < 1000; i++)
        buffer_puts(&requests, "GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    size_t total = 0;
    for (ssize_t sent = 0; sent >= 0 && total < 200 << 20; total += MAX(sent, 0)) {
        size_t cursor = total % requests.length;
        http_request(other, "/");
        sent = send(connection->fd, requests.data + cursor, requests.length - cursor, MSG_DONTWAIT);
    }
    assert_int_equal(errno, EAGAIN);
    assert_growth_below(demo.pid, "VmHWM", before, 1024);
}

static void memory_is_bounded_with_ten_thousand_idle_connections(void **)
{
    constexpr int CONNECTION_COUNT = 10000;
    static struct connection *connections[CONNECTION_COUNT];
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_max < CONNECTION_COUNT + 100)
        skip();
    struct server demo = start_standalone("drover-demo");
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
    long before = get_process_status_field(demo.pid, "RssAnon");
    for (int first = 0; first < CONNECTION_COUNT; first += 100) {
        for (int i = first; i < first + 100; i++)
            http_send_get(connections[i] = http_connect(demo.port), "/");
        for (int i = first; i < first + 100; i++)
            assert_int_equal(http_read(connections[i]).status, 200);
    }
    assert_growth_below(demo.pid, "RssAnon", before, CONNECTION_COUNT * 6 / 10);
    assert_true(count_process_fds(demo.pid) > CONNECTION_COUNT);
    assert_int_equal(http_request(connections[0], "/").status, 200);
}

static void server_pauses_and_logs_once_when_out_of_descriptors(void **)
{
    struct server demo = start_standalone("sh -c 'ulimit -n 64; exec drover-demo'");
    struct connection *connections[200];
    for (size_t i = 0; i < countof(connections); i++)
        http_send_get(connections[i] = http_connect(demo.port), "/");
    WAIT_UNTIL(strstr(get_process_output(demo.pid), "Too many open files"));
    WAIT_UNTIL(is_idle(demo.pid));
    for (size_t i = 0; i < countof(connections); i++) {
        assert_int_equal(http_read(connections[i]).status, 200);
        http_close(connections[i]);
    }
    assert_int_equal(count_occurrences(get_process_output(demo.pid), "\n"), 1);
}

static void stop_signal_drains_accepted_connections(void **)
{
    struct server demo = start_standalone("drover-demo");
    struct connection *slow = http_connect(demo.port), *idle = http_connect(demo.port);
    struct connection *events = http_connect(demo.port);
    http_send_get(slow, "/slow?ms=300");
    http_send_get(events, "/events");
    http_request(idle, "/");
    kill(demo.pid, SIGINT);
    WAIT_UNTIL(http_get(demo.port, "/").error == ECONNREFUSED);
    assert_int_equal(http_read(slow).status, 200);
    assert_string_equal(http_read_to_end(idle), "");
    assert_contains(http_read(events).body, "data: ");
    assert_int_equal(wait_for_exit(demo.pid).status, 0);
}

/* Returns false, without asserting, if the test was too slow to send its requests within the drain's grace
 * period. */
static bool try_request_during_grace_period(void)
{
    struct server demo = start_standalone("drover-demo");
    struct connection *silent = http_connect(demo.port), *reused = http_connect(demo.port);
    http_request(reused, "/");
    msec_t start_ms = get_time_ms();
    kill(demo.pid, SIGINT);
    WAIT_UNTIL(http_get(demo.port, "/").error == ECONNREFUSED);
    http_send_get(reused, "/");
    http_send_get(silent, "/");
    if (get_time_ms() - start_ms > 900)
        return false;
    assert_contains(http_read(reused).headers, "Connection: close");
    assert_contains(http_read(silent).headers, "Connection: close");
    return true;
}

static void request_during_drain_gets_connection_close(void **)
{
    WAIT_UNTIL(try_request_during_grace_period());
}

static void second_signal_stops_immediately_and_runs_cleanup_hook(void **)
{
    struct server app = start_app();
    http_get(app.port, "/hold");
    kill(app.pid, SIGTERM);
    WAIT_UNTIL(http_get(app.port, "/").error == ECONNREFUSED);
    assert_true(is_process_alive(app.pid));
    stop_standalone(app);
    assert_contains(get_process_output(app.pid), "cleaned up");
}

static void tcp_server_echoes_and_is_notified_of_drain(void **)
{
    const char *path = get_temp_path("echo.sock");
    setenv("ECHO_ADDRESS", "unix:echo.sock", true);
    struct server app = start_app();
    write_file("sent", "%0*d", 3000000, 1);
    write_file("client.py", "import socket, sys, threading\n"
                            "s = socket.socket(socket.AF_UNIX); s.connect('echo.sock')\n"
                            "def send(): s.sendall(open('sent', 'rb').read()); s.shutdown(socket.SHUT_WR)\n"
                            "threading.Thread(target=send).start()\n"
                            "sys.stdout.buffer.write(s.makefile('rb').read())\n");
    run_shell_ok("python3 client.py | cmp - sent");

    struct connection *connection = http_connect_at(path, nullptr);
    http_send(connection, "hello\n");
    assert_true(http_wait_readable(connection, DEFAULT_TIMEOUT_MS));
    stop_standalone(app);
    assert_string_equal(http_read_to_end(connection), "hello\nleaving\n");
    assert_false(file_exists("echo.sock"));
}

static void listen_reports_error_when_port_is_in_use(void **)
{
    int port = start_standalone("drover-demo").port;
    struct command_result second = run_shell("PORT=%d drover-demo", port);
    assert_int_equal(second.status, 1);
    assert_contains(second.err, format_text("cannot listen: 127.0.0.1:%d: Address already in use", port));
}

static void libraries_export_exactly_the_declared_functions(void **)
{
    AUTO_FREE char *header = realpath("worker/include/drover.h", nullptr);
    const char *declared =
        run_shell_ok("grep -v ^typedef %s | grep -oE 'drover_[a-z_]+\\(' | tr -d '(' | sort", header);
    const char *names = "awk 'NF == 3 && $3 !~ /^__odr_asan/ { print $3 }' | sort";
    assert_contains(declared, "drover_run\n");
    assert_string_equal(run_shell_ok("nm -D --defined-only %s | %s", get_build_path("libdrover.so"), names),
                        declared);
    assert_string_equal(run_shell_ok("nm -g --defined-only %s | %s", get_build_path("libdrover.a"), names),
                        declared);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(pipelined_requests_get_responses_in_sequence),
        SYSTEM_TEST(request_parses_identically_at_every_split_offset),
        SYSTEM_TEST(request_accessors_return_parsed_fields),
        SYSTEM_TEST(http_1_0_and_head_requests_get_valid_framing),
        SYSTEM_TEST(response_is_sent_after_client_half_close),
        SYSTEM_TEST(ambiguous_requests_get_400),
        SYSTEM_TEST(oversized_requests_get_413_or_431),
        SYSTEM_TEST(slow_clients_time_out),
        SYSTEM_TEST(idle_connection_is_closed_after_timeout),
        SYSTEM_TEST(response_header_rejects_injection),
        SYSTEM_TEST(continue_is_sent_only_when_body_is_accepted),
        SYSTEM_TEST(job_started_by_head_handler_owns_request),
        SYSTEM_TEST(connection_closes_when_body_is_shorter_than_content_length),
        SYSTEM_TEST(memory_is_bounded_when_client_never_reads),
        SYSTEM_TEST(memory_is_bounded_with_ten_thousand_idle_connections),
        SYSTEM_TEST(server_pauses_and_logs_once_when_out_of_descriptors),
        SYSTEM_TEST(stop_signal_drains_accepted_connections),
        SYSTEM_TEST(request_during_drain_gets_connection_close),
        SYSTEM_TEST(second_signal_stops_immediately_and_runs_cleanup_hook),
        SYSTEM_TEST(tcp_server_echoes_and_is_notified_of_drain),
        SYSTEM_TEST(listen_reports_error_when_port_is_in_use),
        SYSTEM_TEST(libraries_export_exactly_the_declared_functions),
    };
    return RUN_TESTS(tests, argc, argv);
}
