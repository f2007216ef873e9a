/* The drain tracer, on a server that has no signal handler. */
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "tests/harness/plain.h"

#define NESTED_RESPONSE "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
constexpr size_t LARGE_BODY_SIZE = 8 << 20;

static int port;

/* Returns the worker's pid. `options` are those of traced_server.py. */
static pid_t start_server(const char *options, const char *flags)
{
    port = reserve_plain_port();
    start_primary("'/usr/bin/python3 %s %s' --name web --workers 1 --probation 0 --drain-timeout 10m %s",
                  get_fixture_path("traced_server.py"), options, flags);
    return wait_for_serving("web", 1).pid[0];
}

static pid_t get_tracer_pid(pid_t worker)
{
    return (pid_t)get_process_status_field(worker, "TracerPid");
}

/* Sends a request that is answered once the file `name` exists. */
static struct connection *send_held_request(struct connection *connection, const char *name)
{
    http_send_get(connection, format_text("/held/%s", name));
    WAIT_UNTIL(file_exists(format_text("%s.started", name)));
    return connection;
}

static void complete_held_request(struct connection *connection, const char *name, pid_t worker)
{
    write_file(name, "%s", "");
    assert_int_equal(http_read(connection).pid, worker);
    http_close(connection);
}

/* Returns a keep-alive connection that the worker has accepted and served. */
static struct connection *open_idle_connection(void)
{
    struct connection *connection = http_connect(port);
    assert_true(http_request(connection, "/").keep_alive);
    return connection;
}

/* Sends requests until the tracer has attached and adds its header. This client ignores the header. */
static void wait_for_injection(struct connection *connection)
{
    struct response response;
    WAIT_UNTIL(!(response = http_request(connection, "/")).keep_alive);
    if (response.status != 200)
        FAIL("status %d, error: %s", response.status, strerror(response.error));
}

/* Reloads, and returns a connection to the old worker on which the tracer is synchronized. Another request
 * keeps the drain from ending. */
static struct connection *begin_traced_drain(void)
{
    struct connection *connection = open_idle_connection();
    send_held_request(http_connect(port), "forever");
    run_drover_ok("reload web");
    wait_for_injection(connection);
    return connection;
}

static void assert_large_body(struct response response)
{
    assert_int_equal(response.status, 200);
    assert_int_equal(response.body_size, LARGE_BODY_SIZE);
    for (size_t offset = 0; offset < LARGE_BODY_SIZE; offset += 16)
        if (memcmp(response.body + offset, "0123456789abcdef", 16) != 0)
            FAIL("the body differs at offset %zu", offset);
}

static void assert_keep_alive_reload_loses_nothing(pid_t worker)
{
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .max_connections = 8, .path = "/pid/20" });
    traffic_wait(traffic, 24);
    run_drover_ok("reload web");
    WAIT_UNTIL(!is_process_alive(worker));
    assert_no_requests_lost(traffic_finish(traffic));
}

static void reload_loses_no_keep_alive_request_of_threads(void **)
{
    assert_keep_alive_reload_loses_nothing(start_server("poll", ""));
}

static void reload_loses_no_keep_alive_request_of_unprivileged_child_processes(void **)
{
    run_unprivileged();
    assert_keep_alive_reload_loses_nothing(start_server("fork", ""));
}

static void header_is_added_before_unread_body_unless_request_follows(void **)
{
    start_server("", "");
    struct connection *connection = begin_traced_drain();
    for (int is_pipelined = 0; is_pipelined < 2; is_pipelined++) {
        run_shell_ok("rm -f head.read");
        http_send(connection, "POST /before_body/4 HTTP/1.1\r\nContent-Length: 4\r\n\r\n");
        WAIT_UNTIL(file_exists("head.read"));
        http_send(connection, "body%s", is_pipelined ? "GET / HTTP/1.1\r\n\r\n" : "");
        struct response response = http_read(connection);
        assert_int_equal(response.status, 200);
        assert_int_equal(response.keep_alive, is_pipelined);
    }
    assert_false(http_read(connection).keep_alive);
}

static void header_is_added_before_unread_chunked_body_unless_request_follows(void **)
{
    start_server("", "");
    struct connection *connection = begin_traced_drain();
    static const char body[] = "12\r\nGET / HTTP/1.1\r\n\r\n\r\n0\r\n\r\n";
    for (int is_pipelined = 0; is_pipelined < 2; is_pipelined++) {
        run_shell_ok("rm -f head.read");
        http_send(connection, "POST /before_body/%zu HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
                  strlen(body));
        WAIT_UNTIL(file_exists("head.read"));
        http_send(connection, "%s%s", body, is_pipelined ? "GET / HTTP/1.1\r\n\r\n" : "");
        struct response response = http_read(connection);
        assert_int_equal(response.status, 200);
        assert_int_equal(response.keep_alive, is_pipelined);
    }
    assert_false(http_read(connection).keep_alive);
}

static void header_is_added_on_unix_socket(void **)
{
    const char *path = get_temp_path("web.sock");
    pid_t worker = start_server("poll", format_text("--listen %s --socket-activation", path));
    struct connection *connection = http_connect_at(path, nullptr);
    assert_true(http_request(connection, "/").keep_alive);
    WAIT_UNTIL(json_get_integer(get_worker_json("web", 0), "connections") == 1);
    run_drover_ok("reload web");
    wait_for_injection(connection);
    http_close(connection);
    WAIT_UNTIL(!is_process_alive(worker));
}

static void header_is_added_for_each_kind_of_write(void **)
{
    pid_t worker = start_server("", "");
    struct connection *connection = begin_traced_drain();
    static const char *const small_paths[] = { "/writev", "/sendmsg" };
    static const char *const large_paths[] = { "/sendfile", "/nonblocking", "/single_write" };
    for (size_t i = 0; i < countof(large_paths); i++) {
        TEST_CASE("%s", large_paths[i]);
        struct response response = http_request(connection, large_paths[i]);
        assert_large_body(response);
        assert_false(response.keep_alive);
    }
    for (size_t i = 0; i < countof(small_paths); i++) {
        TEST_CASE("%s", small_paths[i]);
        struct response response = http_request(connection, small_paths[i]);
        assert_string_equal(response.body, format_text("%d\n", worker));
        assert_false(response.keep_alive);
    }

    struct response response = http_request(connection, "/shared");
    assert_int_equal(count_occurrences(response.headers, "Connection: close"), 2);
    assert_contains(http_request(connection, "/shared_text").body, "Connection: Keep-Alive\r\n");
}

static void only_last_final_response_gets_header(void **)
{
    start_server("", "");
    struct connection *connection = begin_traced_drain();
    struct response response = http_request(connection, "/continue");
    assert_int_equal(response.status, 100);
    assert_null(get_response_header(&response, "Connection"));
    assert_false(http_read(connection).keep_alive);

    http_send(connection, "GET / HTTP/1.1\r\n\r\nGET /pid/50 HTTP/1.1\r\n\r\n");
    assert_true(http_read(connection).keep_alive);
    assert_false(http_read(connection).keep_alive);

    assert_string_equal(http_request(connection, "/nested/.").body, NESTED_RESPONSE NESTED_RESPONSE);

    http_send(connection, "GET /upgrade HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: test\r\n\r\n");
    char bytes[256] = "";
    for (int i = 0; i < 3; i++) {
        assert_true(http_wait_readable(connection, DEFAULT_TIMEOUT_MS));
        assert_true(read(connection->fd, memset(bytes, 0, sizeof bytes), sizeof bytes - 1) > 0);
        assert_not_contains(bytes, "close");
        http_send_get(connection, "/");
    }
    assert_string_equal(bytes, NESTED_RESPONSE);
}

static void responses_begun_before_attach_are_not_altered(void **)
{
    start_server("", "");
    struct connection *nested = http_connect(port), *blocked = http_connect(port);
    http_send_get(nested, "/nested/go");
    http_send_get(blocked, "/single_write");
    assert_true(http_wait_readable(nested, DEFAULT_TIMEOUT_MS) &&
                http_wait_readable(blocked, DEFAULT_TIMEOUT_MS));
    begin_traced_drain();
    write_file("go", "%s", "");
    assert_string_equal(http_read(nested).body, NESTED_RESPONSE NESTED_RESPONSE);
    assert_large_body(http_read(blocked));
    wait_for_injection(nested);
    wait_for_injection(blocked);
}

static void paused_body_is_not_altered_after_pipelined_request(void **)
{
    start_server("", "");
    struct connection *paused = http_connect(port);
    http_send_get(paused, "/read_ahead");
    assert_true(http_wait_readable(paused, DEFAULT_TIMEOUT_MS));
    begin_traced_drain();
    assert_string_equal(http_request(paused, "/").body, NESTED_RESPONSE);
}

static void body_is_not_altered_after_unobserved_head(void **)
{
    start_server("", "");
    struct connection *connection = begin_traced_drain();
    assert_string_equal(http_request(connection, "/unobserved_head").body, NESTED_RESPONSE);
    wait_for_injection(connection);
}

static void stored_response_is_not_altered_during_its_write(void **)
{
    start_server("", "");
    struct connection *other = open_idle_connection(), *connection = begin_traced_drain();
    http_send_get(connection, "/stored");
    assert_true(http_wait_readable(connection, DEFAULT_TIMEOUT_MS));
    assert_contains(http_request(other, "/stored_text").body, "Connection: keep-alive\r\n");
    assert_large_body(http_read(connection));
}

static void signals_and_group_stops_pass_through(void **)
{
    pid_t worker = start_server("", "");
    struct connection *connection = begin_traced_drain();
    kill(worker, SIGUSR1);
    WAIT_UNTIL(read_file("signals")[0] == SIGUSR1);
    run_shell_ok("kill -STOP %d", worker);
    /* The stop takes effect once the tracer has passed the signal on. */
    do {
        http_send_get(connection, "/");
    } while (http_wait_readable(connection, 300) && http_read(connection).status == 200);
    kill(worker, SIGCONT);
    assert_int_equal(http_read(connection).pid, worker);
    wait_for_injection(connection);
}

static void attach_and_ignored_signal_do_not_interrupt_epoll_wait(void **)
{
    pid_t worker = start_server("epoll", "");
    struct connection *connection = begin_traced_drain();
    const char *thread_ids = run_shell_ok("ls /proc/%d/task", worker);
    for (char *end; *thread_ids; thread_ids = end + 1)
        tgkill(worker, (pid_t)strtol(thread_ids, &end, 10), SIGWINCH);
    assert_false(http_request(connection, "/pid/200").keep_alive);
    assert_false(file_exists("woken"));
}

static void worker_survives_tracer_and_drain_survives_upgrade(void **)
{
    pid_t worker = start_server("", "");
    struct connection *connection = begin_traced_drain();
    pid_t tracer = get_tracer_pid(worker);
    run_drover_ok("upgrade");
    assert_false(http_request(connection, "/").keep_alive);
    assert_int_equal(get_tracer_pid(worker), tracer);

    http_send_get(connection, "/nonblocking");
    assert_true(http_wait_readable(connection, DEFAULT_TIMEOUT_MS));
    kill(tracer, SIGKILL);
    assert_large_body(http_read(connection));
    wait_for_log("its tracer exited unexpectedly");
    wait_for_injection(connection);
}

/* Starts an app, lets `begin_request` send a request to it, and drains it with `command`. */
static pid_t drain_app(const char *command, const char *name, const char *options,
                       void (*begin_request)(const char *name))
{
    port = reserve_port();
    run_drover_ok("start '/usr/bin/python3 %s %s' --name %s --workers 1 --probation 0 --env PORT=%d "
                  "--drain-timeout 10m",
                  get_fixture_path("traced_server.py"), options, name, port);
    pid_t worker = wait_for_serving(name, 1).pid[0];
    begin_request(name);
    run_drover_ok("%s %s", command, name);
    return worker;
}

static struct connection *reused_connection, *stream_connection, *idle_connection;

static void begin_reused_request(const char *name)
{
    reused_connection = send_held_request(open_idle_connection(), name);
}

static void begin_stream(const char *name)
{
    stream_connection = http_connect(port);
    http_send_get(stream_connection, format_text("/stream/%s", name));
    assert_true(http_wait_readable(stream_connection, DEFAULT_TIMEOUT_MS));
}

/* The request is in the same segment as the Finished message, so the session tickets follow it. */
static void begin_tls_request(const char *name)
{
    write_file("client.py",
               "import socket, ssl\n"
               "incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()\n"
               "context = ssl.create_default_context(cafile='tls.pem')\n"
               "session = context.wrap_bio(incoming, outgoing, server_hostname='localhost')\n"
               "connection = socket.create_connection(('127.0.0.1', %d))\n"
               "def retry_call(function):\n"
               "    while True:\n"
               "        try: return function()\n"
               "        except ssl.SSLWantReadError:\n"
               "            connection.sendall(outgoing.read())\n"
               "            incoming.write(connection.recv(65536))\n"
               "retry_call(session.do_handshake)\n"
               "session.write(b'GET /held/%s HTTP/1.1\\r\\n\\r\\n')\n"
               "open('tls.response', 'wb').write(retry_call(session.read))\n",
               port, name);
    start_background("/usr/bin/python3 client.py");
    WAIT_UNTIL(file_exists(format_text("%s.started", name)));
}

/* After two requests, only a protocol probe shows that the last output was a response. */
static void begin_idle_connection(const char *)
{
    idle_connection = open_idle_connection();
    assert_int_equal(http_request(idle_connection, "/pid/20").status, 200);
}

/* One test, so that the apps wait out IDLE_CONNECTION_TIMEOUT_MS together. */
static void drain_waits_for_requests_in_flight_but_not_for_idle_connection(void **)
{
    run_shell_ok("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost "
                 "-keyout tls.pem -out certificate.pem && cat certificate.pem >>tls.pem");
    pid_t reused_worker = drain_app("reload", "reused", "poll", begin_reused_request);
    pid_t tls_worker = drain_app("reload", "tls", "tls", begin_tls_request);
    pid_t stream_worker = drain_app("reload", "stream", "poll", begin_stream);
    pid_t idle_worker = drain_app("reload", "idle", "poll", begin_idle_connection);
    struct connection *reloaded_connection = idle_connection;
    drain_app("stop", "stopped", "poll", begin_idle_connection);
    assert_string_equal(http_read_to_end(reloaded_connection), "");
    assert_string_equal(http_read_to_end(idle_connection), "");
    WAIT_UNTIL(!is_process_alive(idle_worker));

    complete_held_request(reused_connection, "reused", reused_worker);
    write_file("tls", "%s", "");
    WAIT_UNTIL(strstr(read_file("tls.response"), format_text("\r\n\r\n%d\n", tls_worker)));
    write_file("stream", "%s", "");
    assert_contains(http_read_to_end(stream_connection), "part\nend\n");
    http_close(stream_connection);
    WAIT_UNTIL(!is_process_alive(reused_worker) && !is_process_alive(tls_worker) &&
               !is_process_alive(stream_worker));
}

static void drain_without_tracer_waits_and_is_reported(void **)
{
    pid_t worker = start_server("", "");
    assert_not_contains(run_drover_ok("status"), "untraceable");
    struct connection *connection = send_held_request(open_idle_connection(), "go");
    /* This process acts as a debugger of the main thread, which receives no signal until the drain ends. */
    assert_int_equal(ptrace(PTRACE_SEIZE, worker, 0, 0), 0);
    assert_contains(get_app_string("web", "tracing_error"), "already traced");
    assert_contains(run_drover_ok("status"), "untraceable");
    run_drover_ok("reload web");
    wait_for_log("cannot be traced");
    assert_contains(run_drover("doctor --json --duration 500ms").out, "tracing_refused");
    assert_int_equal(get_worker_pids("web", "draining").count, 1);
    int status;
    assert_int_equal(waitpid(worker, &status, WNOHANG | __WALL), 0);
    complete_held_request(connection, "go", worker);
    WAIT_UNTIL(waitpid(worker, &status, WNOHANG | __WALL) == worker);
    assert_int_equal(WSTOPSIG(status), SIGTERM);
    ptrace(PTRACE_DETACH, worker, 0, SIGTERM);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(reload_loses_no_keep_alive_request_of_threads),
        SYSTEM_TEST(reload_loses_no_keep_alive_request_of_unprivileged_child_processes),
        SYSTEM_TEST(header_is_added_before_unread_body_unless_request_follows),
        SYSTEM_TEST(header_is_added_before_unread_chunked_body_unless_request_follows),
        SYSTEM_TEST(header_is_added_on_unix_socket),
        SYSTEM_TEST(header_is_added_for_each_kind_of_write),
        SYSTEM_TEST(only_last_final_response_gets_header),
        SYSTEM_TEST(responses_begun_before_attach_are_not_altered),
        SYSTEM_TEST(paused_body_is_not_altered_after_pipelined_request),
        SYSTEM_TEST(body_is_not_altered_after_unobserved_head),
        SYSTEM_TEST(stored_response_is_not_altered_during_its_write),
        SYSTEM_TEST(signals_and_group_stops_pass_through),
        SYSTEM_TEST(attach_and_ignored_signal_do_not_interrupt_epoll_wait),
        SYSTEM_TEST(worker_survives_tracer_and_drain_survives_upgrade),
        SYSTEM_TEST(drain_waits_for_requests_in_flight_but_not_for_idle_connection),
        SYSTEM_TEST(drain_without_tracer_waits_and_is_reported),
    };
    return RUN_TESTS(tests, argc, argv);
}
