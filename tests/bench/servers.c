/* Starts and stops drover and its peers. */
#include "supervisor/base/procfs.h"
#include "tests/bench/bench.h"

static void add_pid(void *list, pid_t pid)
{
    struct pid_list *pids = list;
    if (pids->count < PID_LIST_CAPACITY)
        pids->pid[pids->count++] = pid;
}

struct pid_list get_children(pid_t pid)
{
    struct pid_list children = {};
    procfs_visit_children(pid, add_pid, &children);
    return children;
}

struct command_result run_server_command(const struct server *server, const char *format, ...)
{
    AUTO_BUFFER struct buffer command_line = {};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&command_line, format, arguments);
    va_end(arguments);
    return run_shell("%s %s", server->cli, buffer_get_text(&command_line));
}

pid_t wait_for_responding_pid(const struct server *server)
{
    struct connection *connection;
    struct response response;
    WAIT_UNTIL((connection = http_connect(server->port), response = http_request(connection, "/"),
                http_close(connection), response.status == 200));
    return response.pid;
}

static struct server create_server(void)
{
    static int serial;
    struct server server = { .port = reserve_port(),
                             .home = get_temp_path(format_text("server%d", serial++)) };
    run_shell_ok("mkdir %s", server.home);
    return server;
}

static struct server create_drover_server(void)
{
    struct server server = create_server();
    server.cli = format_text("env DROVER_HOME=%s PORT=%d drover", server.home, server.port);
    return server;
}

pid_t get_event_loop_pid(const struct server *server)
{
    if (strcmp(read_file(format_text("/proc/%d/comm", server->primary)), "drover-init\n") != 0)
        return server->primary;
    return (pid_t)json_get_integer(parse_json(run_server_command(server, "ping --json").out), "pid");
}

struct server start_drover(int workers, const char *arguments)
{
    struct server server = create_drover_server();
    server.primary = start_background("%s run --name web --workers %d %s", server.cli, workers, arguments);
    WAIT_UNTIL(run_server_command(&server, "scale web %d", workers).status == 0);
    return server;
}

struct server start_drover_daemon(void)
{
    struct server server = create_drover_server();
    assert_int_equal(run_server_command(&server, "start 'sleep 1' --name first --no-autostart").status, 0);
    assert_int_equal(run_server_command(&server, "delete first").status, 0);
    AUTO_JSON json_t *status = json_loads(run_server_command(&server, "status --json").out, 0, nullptr);
    server.primary = (pid_t)json_get_integer(json_object_get(status, "primary"), "init_pid");
    return server;
}

struct server start_pm2_daemon(void)
{
    struct server server = create_server();
    server.cli =
        format_text("env PM2_HOME=%s PM2_DISCRETE_MODE=true PM2_DISABLE_VERSION_CHECK=true PORT=%d %s",
                    server.home, server.port, get_build_path("peers/node_modules/.bin/pm2"));
    assert_int_equal(run_server_command(&server, "ping").status, 0);
    server.primary = (pid_t)strtol(read_file(format_text("%s/pm2.pid", server.home)), nullptr, 10);
    return server;
}

struct server start_pm2(int workers, const char *script, const char *variables)
{
    struct server server = start_pm2_daemon();
    run_shell_ok("%s %s start %s --name web -i %d", variables, server.cli, script, workers);
    wait_for_responding_pid(&server);
    return server;
}

struct server start_supervisord(const char *programs)
{
    struct server server = create_server();
    const char *file = write_file(
        format_text("%s/supervisord.conf", server.home),
        "[supervisord]\nnodaemon = true\nlogfile = /dev/null\nlogfile_maxbytes = 0\n"
        "pidfile = %%(here)s/pid\nchildlogdir = %%(here)s\n[unix_http_server]\nfile = %%(here)s/socket\n"
        "[supervisorctl]\nserverurl = unix://%%(here)s/socket\n[rpcinterface:supervisor]\n"
        "supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface\n%s\n",
        programs);
    server.cli = format_text("supervisorctl -c %s", file);
    server.primary = start_background("supervisord -c %s", file);
    WAIT_UNTIL(run_server_command(&server, "pid").status == 0);
    return server;
}

static const char *get_bench_file_path(const char *name)
{
    return format_text("%s/../bench/%s",
                       run_shell_ok("printf %%s $(dirname %s)", get_fixture_path("server.js")), name);
}

struct server start_node_cluster(int workers)
{
    struct server server = create_server();
    server.primary =
        start_background("env PORT=%d node %s %s %d", server.port, get_bench_file_path("cluster.js"),
                         get_fixture_path("server.js"), workers);
    wait_for_responding_pid(&server);
    return server;
}

struct server start_bare_node(int workers)
{
    struct server server = create_server();
    for (int i = 0; i < workers; i++) {
        /* Python, because the harness passes no descriptors on. */
        server.primary = start_background(
            "python3 -c 'import os, socket, sys\n"
            "s = socket.create_server((\"127.0.0.1\", %d), backlog=4096, reuse_port=True)\n"
            "os.set_inheritable(s.fileno(), True)\nos.environ[\"SOCKET_FD\"] = str(s.fileno())\n"
            "os.execvp(\"node\", sys.argv[1:])' node -r %s %s",
            server.port, get_bench_file_path("bare.js"), get_fixture_path("server.js"));
        WAIT_UNTIL(wait_for_responding_pid(&server) == server.primary);
    }
    return server;
}

struct server start_nginx(int workers)
{
    struct server server = create_server();
    write_file(format_text("%s/nginx.conf", server.home),
               "daemon off; pid nginx.pid; worker_processes %d; error_log stderr crit; events { "
               "worker_connections 4096; }\n"
               "http { access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; "
               "uwsgi_temp_path .;\n"
               "  scgi_temp_path .; keepalive_requests 1000000000; sendfile on;\n"
               "  server { listen 127.0.0.1:%d reuseport; location / { return 200 \"$pid\\n\"; }\n"
               "    location = /file { root .; } } }\n",
               workers, server.port);
    server.primary =
        start_background("env PATH=$PATH:/usr/sbin nginx -e stderr -p %s -c nginx.conf", server.home);
    wait_for_responding_pid(&server);
    return server;
}

const char *create_nginx_file(const struct server *nginx, size_t size)
{
    const char *file = format_text("%s/file", nginx->home);
    /* nginx's workers run as nobody. */
    run_shell_ok("head -c %zu /dev/urandom > %s && chmod a+rX . %s %s", size, file, nginx->home, file);
    return file;
}

struct server start_gunicorn(int workers)
{
    struct server server = create_server();
    server.primary = start_background("env PORT=%d /usr/bin/gunicorn -w %d -b 127.0.0.1:%d wsgi:app",
                                      server.port, workers, server.port);
    wait_for_responding_pid(&server);
    return server;
}

void stop_server(const struct server *server)
{
    if (server->cli && strstr(server->cli, "PM2_HOME"))
        run_server_command(server, "kill");
    else
        kill(server->primary, SIGTERM);
    WAIT_UNTIL(!is_process_alive(server->primary));
}
