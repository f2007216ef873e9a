/* Only connections that make progress delay a replacement that waits for the drain, in every runtime. A stop
 * waits for handshakes. */
#include <fcntl.h>

#include "tests/harness/harness.h"

/* Each server answers /slow?ms=N after N ms, and /large with more than the socket buffers hold. */
static void start_servers(int first_port)
{
    write_file("server.js",
               "const server = require('http').createServer((request, response) => {\n"
               "  const body = request.url === '/large' ? Buffer.alloc(64 << 20) : 'ok';\n"
               "  setTimeout(() => response.end(body), Number(request.url.split('=')[1] ?? 0));\n"
               "}).listen(%d, '127.0.0.1');\n"
               "process.on('SIGTERM', () => server.close(() => process.exit()));\n",
               first_port);
    write_file("server.py",
               "import http.server, time\n"
               "class Handler(http.server.BaseHTTPRequestHandler):\n"
               "    def do_GET(self):\n"
               "        time.sleep(int(self.path.partition('=')[2] or 0) / 1000)\n"
               "        self.send_response(200)\n"
               "        self.end_headers()\n"
               "        self.wfile.write(bytes(64 << 20 if self.path == '/large' else 2))\n"
               "http.server.ThreadingHTTPServer(('127.0.0.1', %d), Handler).serve_forever()\n",
               first_port + 1);
    const char *flags = "--drain-timeout 10m --kill-timeout 10m";
    run_drover_ok("start server.js --name node %s", flags);
    run_drover_ok("start 'python3 server.py' --name plain %s --min-uptime 10s", flags);
    run_drover_ok("start drover-demo --name native --listen 127.0.0.1:%d %s", first_port + 2, flags);
}

static const char *const app_names[] = { "node", "plain", "native" };

static void restart_waits_for_working_handler_but_not_for_stalled_clients(void **)
{
    int first_port = reserve_ports(countof(app_names));
    struct connection *slow_requests[countof(app_names)];
    pid_t restarts[countof(app_names)];
    start_servers(first_port);
    for (size_t i = 0; i < countof(app_names); i++) {
        int port = first_port + (int)i;
        http_send(http_connect(port), "GET / HTTP/1.1\r\nHost: localhost\r\n");
        http_send_get(http_connect(port), "/large");
        slow_requests[i] = http_connect(port);
        http_send_get(slow_requests[i], "/slow?ms=4500");
        assert_int_equal(http_get(port, "/").status, 200); /* so the others have been accepted */
        restarts[i] = start_background("drover restart %s", app_names[i]);
    }
    for (size_t i = 0; i < countof(app_names); i++) {
        TEST_CASE("%s", app_names[i]);
        assert_int_equal(http_read(slow_requests[i]).status, 200);
        assert_int_equal(wait_for_exit(restarts[i]).status, 0);
        assert_contains(read_primary_log(),
                        format_text("%s[0]: its remaining connections make no progress", app_names[i]));
    }
}

static void send_command(struct connection *connection, const char *command)
{
    char reply[16] = "";
    http_send(connection, "%s\n", command);
    assert_return_code(recv(connection->fd, reply, sizeof reply - 1, 0), errno);
    assert_string_equal(reply, "+OK\n");
}

/* The server has an event loop, so no thread waits in a read of the idle connection. */
static void reload_waits_for_text_command_but_not_for_idle_pooled_connection(void **)
{
    int port = reserve_port();
    write_file("server.py",
               "import asyncio\n"
               "async def serve(reader, writer):\n"
               "    while line := await reader.readline():\n"
               "        await asyncio.sleep(4 if line == b'slow\\n' else 0)\n"
               "        writer.write(b'+OK\\n')\n"
               "async def main():\n"
               "    await (await asyncio.start_server(serve, '127.0.0.1', %d)).serve_forever()\n"
               "asyncio.run(main())\n",
               port);
    run_drover_ok(
        "start 'python3 server.py' --name store --drain-timeout 10m --min-uptime 10s --probation 0");
    struct connection *idle = http_connect(port), *busy = http_connect(port);
    for (int i = 0; i < 3; i++) {
        send_command(idle, "ping");
        send_command(busy, "ping");
    }
    pid_t reload = start_background("drover reload store");
    send_command(busy, "slow");
    assert_int_equal(wait_for_exit(reload).status, 0);
    assert_contains(read_primary_log(), "store[0]: its remaining connections make no progress");
}

static void set_minimum_ttl(int fd, int ttl)
{
    assert_return_code(setsockopt(fd, IPPROTO_IP, IP_MINTTL, &ttl, sizeof ttl), errno);
}

/* The client drops the SYN-ACK by its TTL, so the handshake takes until the retransmission after 1 s. */
static void stop_serves_connection_whose_handshake_is_under_way(void **)
{
    int port = reserve_port();
    run_drover_ok("start drover-demo --name web --listen 0.0.0.0:%d", port);
    struct sockaddr_in address = { AF_INET, htons((uint16_t)port), { htonl(INADDR_LOOPBACK) } };
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    set_minimum_ttl(fd, 255);
    assert_true(connect(fd, (struct sockaddr *)&address, sizeof address) < 0 && errno == EINPROGRESS);
    pid_t stop = start_background("drover stop web");
    WAIT_UNTIL(http_get(port, "/").error == ECONNREFUSED);
    set_minimum_ttl(fd, 0);

    static const char request[] = "GET / HTTP/1.0\r\n\r\n";
    char response[64] = "";
    fcntl(fd, F_SETFL, 0);
    assert_return_code(send(fd, request, strlen(request), MSG_NOSIGNAL), errno);
    assert_return_code(recv(fd, response, sizeof response - 1, 0), errno);
    assert_contains(response, " 200 ");
    assert_int_equal(wait_for_exit(stop).status, 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(restart_waits_for_working_handler_but_not_for_stalled_clients),
        SYSTEM_TEST(reload_waits_for_text_command_but_not_for_idle_pooled_connection),
        SYSTEM_TEST(stop_serves_connection_whose_handshake_is_under_way),
    };
    return RUN_TESTS(tests, argc, argv);
}
