/* A Node app's sockets behave as they do without drover: alone in fork mode, and under node:cluster
 * otherwise. */
#include "tests/harness/harness.h"

static const char *const mode_options[] = { "--adopt=false", "-i 2" };

#define SERVER_PRELUDE                                                          \
    "const fs = require('fs'), http = require('http'), net = require('net');\n" \
    "const createServer = () => http.createServer((_, response) => response.end(`${process.pid}`));\n"

static void listen_is_synchronous_in_fork_mode(void **)
{
    int port = reserve_port();
    write_file("app.js",
               SERVER_PRELUDE
               "createServer().listen(%d).close();\n"
               "createServer().listen(%d, () => console.log('listening'));\n"
               "createServer().listen({ path: 'web.sock', writableAll: true });\n"
               "console.log('writable', (fs.statSync('web.sock').mode & 0o222).toString(8));\n"
               "console.log('second', createServer().listen(%d).on('error', () => {}).listening);\n"
               "setImmediate(() => console.log('immediate'));\n",
               port, port, port);
    pid_t primary = start_primary("app.js --name web --adopt=false");
    wait_for_log("immediate");
    const char *output = get_process_output(primary);
    assert_contains(output, "writable 222");
    assert_contains(output, "second false");
    assert_contains(output, "| listening");
    assert_true(strstr(output, "| listening") < strstr(output, "| immediate"));
    pid_t worker = wait_for_serving("web", 1).pid[0];
    assert_int_equal(http_get(port, "/").pid, worker);
}

static void child_serves_sent_server_after_parent_closes_it(void **)
{
    static const char *const dispatch_modes[] = { "reuseport", "round-robin", "shared" };
    write_file("child.js",
               SERVER_PRELUDE "process.on('message', (_, server) => {\n"
                              "  const web = createServer();\n"
                              "  server.on('connection', (socket) => web.emit('connection', socket));\n"
                              "  process.send('received');\n"
                              "});\n");
    for (size_t i = 0; i < countof(dispatch_modes); i++) {
        TEST_CASE("%s", dispatch_modes[i]);
        int port = reserve_port();
        write_file("app.js",
                   SERVER_PRELUDE
                   "const child = require('child_process').fork('child.js');\n"
                   "const server = createServer().listen(%d);\n"
                   "child.send('server', server);\n"
                   "child.on('message', () => server.close(() => console.log('delegated to', child.pid)));\n",
                   port);
        pid_t primary = start_primary("app.js --name web --adopt=false --dispatch %s", dispatch_modes[i]);
        WAIT_UNTIL(strstr(get_process_output(primary), "delegated to "));
        pid_t child = (pid_t)strtol(strstr(get_process_output(primary), "delegated to ") + 13, nullptr, 10);
        for (int request = 0; request < 20; request++)
            assert_int_equal(http_get(port, "/").pid, child);
        stop_primary(primary);
    }
}

static void own_cluster_serves_configured_port(void **)
{
    static const char *const policies[] = { "rr", "none" };
    for (size_t i = 0; i < countof(policies); i++) {
        TEST_CASE("%s", policies[i]);
        int port = reserve_port();
        setenv("NODE_CLUSTER_SCHED_POLICY", policies[i], 1);
        write_file("app.js",
                   SERVER_PRELUDE "const cluster = require('cluster');\n"
                                  "if (cluster.isPrimary) cluster.on('exit', () => cluster.fork()).fork();\n"
                                  "else createServer().listen(%d);\n",
                   port);
        pid_t primary = start_primary("app.js --name web --listen 127.0.0.1:%d", port);
        pid_t worker = wait_for_serving("web", 1).pid[0], first_child = http_get(port, "/").pid;
        assert_int_equal(get_process_status_field(first_child, "PPid"), worker);
        kill(first_child, SIGKILL);
        WAIT_UNTIL(get_process_status_field(first_child, "PPid") == -1);
        assert_int_equal(get_process_status_field(http_get(port, "/").pid, "PPid"), worker);
        stop_primary(primary);
    }
}

static void single_instance_keeps_its_port_without_the_addon(void **)
{
    int port = reserve_port();
    write_file("app.js", SERVER_PRELUDE "createServer().listen(%d);\n", port);
    start_primary("'node --no-addons app.js' --name web --listen 127.0.0.1:%d", port);
    pid_t worker = wait_for_serving("web", 1).pid[0];
    assert_int_equal(http_get(port, "/").pid, worker);
}

static void server_behind_wrapper_listens_before_its_event_loop_runs(void **)
{
    int port = reserve_port();
    write_file("app.js", SERVER_PRELUDE "createServer().listen(%d).close(); createServer().listen(%d);\n",
               port, port);
    start_primary("'true && node app.js' --name web --listen 127.0.0.1:%d", port);
    pid_t worker = wait_for_serving("web", 1).pid[0];
    assert_int_equal(http_get(port, "/").pid, worker);
}

static void full_worker_leaves_connections_to_its_sibling(void **)
{
    int port = reserve_port();
    write_file("app.js", SERVER_PRELUDE "createServer().listen(%d).maxConnections = 2;\n", port);
    start_primary("app.js --name web -i 2");
    wait_for_serving("web", 2);
    struct connection *connections[4];
    for (size_t i = 0; i < countof(connections); i++) {
        connections[i] = http_connect(port);
        assert_int_equal(http_request(connections[i], "/").status, 200);
    }
    struct connection *excess = http_connect(port);
    http_send_get(excess, "/");
    assert_false(http_wait_readable(excess, 200));
    http_close(connections[0]);
    assert_int_equal(http_read(excess).status, 200);
}

static void closed_server_closes_idle_connections(void **)
{
    int port = reserve_port();
    write_file("app.js",
               SERVER_PRELUDE "const server = createServer().listen(%d);\n"
                              "process.on('SIGUSR2', () => server.close());\n"
                              "setInterval(() => {}, 1000);\n",
               port);
    start_primary("app.js --name web -i 1 --listen 127.0.0.1:%d", port);
    pid_t worker = wait_for_serving("web", 1).pid[0];
    struct connection *idle = http_connect(port);
    assert_int_equal(http_request(idle, "/").status, 200);
    kill(worker, SIGUSR2);
    assert_string_equal(http_read_to_end(idle), "");
}

static void port_of_removed_slot_refuses_connections(void **)
{
    int port = reserve_ports(2);
    write_file("app.js",
               SERVER_PRELUDE "createServer().listen(%d + Number(process.env.NODE_APP_INSTANCE));\n", port);
    run_drover_ok("start app.js --name web -i 2");
    WAIT_UNTIL(http_get(port + 1, "/").status == 200);
    run_drover_ok("scale web 1");
    WAIT_UNTIL(http_connect(port + 1)->error == ECONNREFUSED);
    assert_int_equal(http_get(port, "/").status, 200);
}

static void overlapping_addresses_conflict(void **)
{
    for (size_t i = 0; i < countof(mode_options); i++) {
        TEST_CASE("%s", mode_options[i]);
        write_file("app.js",
                   SERVER_PRELUDE
                   "for (const port of [0, %d]) for (const host of ['127.0.0.1', '0.0.0.0']) {\n"
                   "  if (port && host === '0.0.0.0') continue;\n"
                   "  createServer().listen(port, host, function () {\n"
                   "    createServer().listen(this.address().port, port ? '0.0.0.0' : '127.0.0.1')\n"
                   "      .on('error', ({ code }) => console.log('second listen:', code));\n"
                   "  });\n"
                   "}\n",
                   reserve_port());
        pid_t primary = start_primary("app.js %s", mode_options[i]);
        WAIT_UNTIL(count_occurrences(get_process_output(primary), "second listen: EADDRINUSE") ==
                   3 * ((int)i + 1));
        stop_primary(primary);
    }
}

static void relative_socket_path_in_long_directory_is_shared(void **)
{
    const char *directory = format_text("%0110d", 0);
    write_file("app.js", SERVER_PRELUDE "process.chdir('%s'); createServer().listen('web.sock');\n",
               directory);
    run_shell_ok("mkdir %s && ln -s %s short", directory, directory);
    const char *path = get_temp_path("short/web.sock");
    run_drover_ok("start app.js --name web -i 2 --probation 0");
    run_drover_ok("upgrade");
    run_drover_ok("reload web");
    struct pid_list workers = wait_for_serving("web", 2);
    for (int i = 0; i < workers.count; i++)
        WAIT_UNTIL(http_get_at(path, "/").pid == workers.pid[i]);
    run_drover_ok("delete web");
    WAIT_UNTIL(!file_exists(path));
}

static void bound_socket_is_shared(void **)
{
    if (run_shell("node -e 'process.exit(net.BoundSocket ? 0 : 1)'").status != 0)
        skip();
    int port = reserve_port();
    write_file("app.js",
               SERVER_PRELUDE
               "const bound = new net.BoundSocket({ port: %d, host: '127.0.0.1' });\n"
               "if (bound.address().port !== %d) throw new Error('address() has another port');\n"
               "createServer().listen(bound);\n"
               "createServer().listen(new net.BoundSocket({ path: 'web.sock' }));\n",
               port, port);
    run_drover_ok("start app.js --name web -i 1 --probation 0");
    run_drover_ok("scale web 2");
    run_drover_ok("reload web");
    struct pid_list workers = wait_for_serving("web", 2);
    for (int i = 0; i < workers.count; i++) {
        WAIT_UNTIL(http_get(port, "/").pid == workers.pid[i]);
        WAIT_UNTIL(http_get_at(get_temp_path("web.sock"), "/").pid == workers.pid[i]);
    }
}

static void datagram_sockets_with_reuse_address_share_port_and_group(void **)
{
    write_file("app.js",
               "for (const name of ['first', 'second']) {\n"
               "  const socket = require('dgram').createSocket({ type: 'udp4', reuseAddr: true });\n"
               "  socket.bind(%d, '127.0.0.1', () => {\n"
               "    socket.addMembership('239.255.0.1', '127.0.0.1');\n"
               "    console.log(name, 'joined');\n"
               "  });\n"
               "}\n",
               reserve_port());
    pid_t other = start_background("node app.js");
    WAIT_UNTIL(count_occurrences(get_process_output(other), "joined") == 2);
    pid_t primary = start_primary("app.js --name mdns -i 1 --probation 0");
    WAIT_UNTIL(count_occurrences(get_process_output(primary), "joined") == 2);
    run_drover_ok("reload mdns");
    WAIT_UNTIL(count_occurrences(get_process_output(primary), "joined") == 4);
}

/* Starts `drover run app.js OPTIONS` in a new network namespace, after the shell commands in `setup`. */
static pid_t start_in_network_namespace(const char *setup, const char *options)
{
    if (run_shell("unshare -n ip link set lo up").status != 0)
        skip();
    return start_background("unshare -n sh -c 'ip link set lo up && %s && exec drover run app.js %s'", setup,
                            options);
}

static void link_local_address_keeps_its_zone(void **)
{
    write_file("app.js",
               SERVER_PRELUDE "const server = createServer().listen(3000, 'fe80::1%%lo', () =>\n"
                              "  http.get({ host: 'fe80::1%%lo', port: 3000 }, ({ statusCode }) =>\n"
                              "    console.log(server.address().address, statusCode)));\n");
    pid_t primary = start_in_network_namespace("ip address add fe80::1/64 dev lo nodad", "--name web -i 2");
    WAIT_UNTIL(count_occurrences(get_process_output(primary), "fe80::1%lo 200") == 2);
    run_drover_ok("upgrade");
    assert_contains(run_drover_ok("describe web"), "[fe80::1%lo]:3000");
}

static void capability_of_node_binary_permits_privileged_port(void **)
{
    /* The copy does not run if it finds its libraries by a relative path. */
    if (run_shell("chmod 755 . && cp \"$(command -v node)\" node && setcap cap_net_bind_service=+ep node && "
                  "./node --version")
            .status != 0)
        skip();
    /* A worker holds the UDP port for a while before the primary has it, so that its sibling finds it in use.
     */
    write_file("app.js", SERVER_PRELUDE
               "const { UDP } = process.binding('udp_wrap'), { bind } = UDP.prototype;\n"
               "const delay = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);\n"
               "UDP.prototype.bind = function (...rest) { return bind.apply(this, rest) || (delay(), 0); };\n"
               "createServer().listen(80, () => require('dgram').createSocket('udp4').bind(53, () =>\n"
               "  http.get('http://127.0.0.1/', ({ statusCode }) => console.log('status', statusCode))));\n");
    run_shell_ok("mkdir bin && cp -r '%s' '%s' '%s' bin", get_build_path("drover"), get_build_path("droverd"),
                 get_build_path("node"));
    for (size_t i = 0; i < countof(mode_options); i++) {
        TEST_CASE("%s", mode_options[i]);
        pid_t primary = start_in_network_namespace(
            "PATH=$PWD/bin:$PATH",
            format_text("--name web --user nobody --interpreter $PWD/node %s", mode_options[i]));
        WAIT_UNTIL(count_occurrences(get_process_output(primary), "status 200") == (int)i + 1);
        assert_contains(run_drover_ok("describe web"), ":80");
        assert_not_contains(get_process_output(primary), "cannot listen");
        stop_primary(primary);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(listen_is_synchronous_in_fork_mode),
        SYSTEM_TEST(child_serves_sent_server_after_parent_closes_it),
        SYSTEM_TEST(own_cluster_serves_configured_port),
        SYSTEM_TEST(single_instance_keeps_its_port_without_the_addon),
        SYSTEM_TEST(server_behind_wrapper_listens_before_its_event_loop_runs),
        SYSTEM_TEST(full_worker_leaves_connections_to_its_sibling),
        SYSTEM_TEST(closed_server_closes_idle_connections),
        SYSTEM_TEST(port_of_removed_slot_refuses_connections),
        SYSTEM_TEST(overlapping_addresses_conflict),
        SYSTEM_TEST(relative_socket_path_in_long_directory_is_shared),
        SYSTEM_TEST(bound_socket_is_shared),
        SYSTEM_TEST(datagram_sockets_with_reuse_address_share_port_and_group),
        SYSTEM_TEST(link_local_address_keeps_its_zone),
        SYSTEM_TEST(capability_of_node_binary_permits_privileged_port),
    };
    return RUN_TESTS(tests, argc, argv);
}
