/* The admin endpoint and the HAProxy agent. */
#include <sys/socket.h>
#include <sys/wait.h>

#include "supervisor/api/endpoints.h"
#include "tests/harness/harness.h"

static int port, admin_port, agent_port;

static void write_config(const char *primary_keys, const char *extra_lines)
{
    write_file("drover.ini",
               "[drover]\nadmin = 127.0.0.1:%d\nagent = 127.0.0.1:%d\n%s\n"
               "[app web]\ncommand = %s\nworkers = 2\nlisten = 127.0.0.1:%d\nprobation = 0\n%s\n",
               admin_port, agent_port, primary_keys, get_build_path("drover-demo"), port, extra_lines);
}

static pid_t start_with_endpoints(const char *primary_keys, const char *extra_lines)
{
    port = reserve_port();
    admin_port = reserve_port();
    agent_port = reserve_port();
    write_config(primary_keys, extra_lines);
    pid_t pid = start_primary("drover.ini");
    wait_for_serving("web", 2);
    return pid;
}

static const char *query_agent(const char *line)
{
    struct connection *connection = http_connect(agent_port);
    http_send(connection, "%s", line);
    const char *reply = http_read_to_end(connection);
    http_close(connection);
    return reply;
}

static int get_response_status(const char *request)
{
    struct connection *connection = http_connect(admin_port);
    http_send(connection, "%s", request);
    return http_read(connection).status;
}

static void admin_endpoint_serves_only_read_only_paths(void **)
{
    run_unprivileged();
    start_with_endpoints("", "");
    assert_string_equal(http_get(admin_port, "/livez").body, "ok\n");
    WAIT_UNTIL(strcmp(http_get(admin_port, "/readyz?verbose").body, "web: 2 of 2 workers healthy\n") == 0);
    WAIT_UNTIL(http_get(admin_port, "/readyz/w%65b").status == 200);
    assert_int_equal(http_get(admin_port, "/readyz/other").status, 503);
    struct response metrics;
    WAIT_UNTIL(strstr((metrics = http_get(admin_port, "/metrics")).body,
                      "drover_workers{app=\"web\",state=\"serving\"} 2\n"));
    assert_contains(get_response_header(&metrics, "content-type"), "version=0.0.4");

    assert_int_equal(http_get(admin_port, "/reload").status, 404);
    assert_int_equal(get_response_status("POST /metrics HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi"),
                     405);
    assert_int_equal(get_response_status("GET /livez HTTP/1.0\r\n\r\n"), 200);
    assert_int_equal(get_response_status("GET /livez HTTP/1.1\r\n\r\n"), 400);
    assert_int_equal(get_response_status("GET /livez HTTP/1.0\r\nContent-Length:\r\n 0\r\n\r\n"), 400);
    assert_int_equal(get_response_status("GET /livez HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n"), 400);
    assert_int_equal(get_response_status("\x16\x03\x01 hello"), 400);
    assert_int_equal(get_response_status("GET /livez HTTP/1.1\r\nHost: a\r\nA: b\rxC: d\r\n\r\n"), 400);
    assert_int_equal(get_response_status("GET /livez HTTP/1.1\r\nHost: a\r\nA: b\r\n\rx"), 400);
    assert_int_equal(get_response_status(format_text("GET /%02000d HTTP/1.1\r\nHost: a\r\n\r\n", 0)), 414);
    assert_int_equal(
        get_response_status(format_text("GET /livez HTTP/1.1\r\nHost: a\r\nCookie: %020000d\r\n\r\n", 0)),
        431);

    struct connection *head = http_connect(admin_port);
    http_send(head, "HEAD /metrics HTTP/1.1\r\nHost: a\r\n\r\n");
    shutdown(head->fd, SHUT_WR);
    const char *reply = http_read_to_end(head);
    assert_contains(reply, "HTTP/1.1 200 OK\r\n");
    assert_not_contains(reply, "drover_");
}

static void readiness_and_agent_weight_follow_worker_health(void **)
{
    start_with_endpoints("", "");
    struct pid_list workers = get_worker_pids("web", "serving");
    WAIT_UNTIL(strcmp(query_agent(""), "up 100%\n") == 0);

    kill(workers.pid[0], SIGSTOP);
    WAIT_UNTIL(strcmp(query_agent("web\n"), "up 50%\n") == 0);
    WAIT_UNTIL(http_get(admin_port, "/readyz").status == 200);

    kill(workers.pid[1], SIGSTOP);
    WAIT_UNTIL(http_get(admin_port, "/readyz").status == 503);
    WAIT_UNTIL(strstr(query_agent("web\n"), "down 0% #"));
    assert_int_equal(http_get(admin_port, "/livez").status, 200);

    kill(workers.pid[0], SIGCONT);
    kill(workers.pid[1], SIGCONT);
    WAIT_UNTIL(strcmp(query_agent("web\r\n"), "up 100%\n") == 0);
    WAIT_UNTIL(http_get(admin_port, "/readyz").status == 200);
}

static void readiness_fails_for_unready_app_unless_it_is_stopped(void **)
{
    start_with_endpoints("", "[app late]\ncommand = sleep 600\nwait_ready = true\n"
                             "[app nightly]\ncommand = true\nschedule = 0 0 1 1 *\n");
    struct response response = http_get(admin_port, "/readyz");
    assert_int_equal(response.status, 503);
    assert_contains(response.body, "late: 0 of 1");
    WAIT_UNTIL(http_get(admin_port, "/readyz/web").status == 200);
    WAIT_UNTIL(strcmp(query_agent("web\n"), "up 100%\n") == 0);
    run_drover_ok("stop late");
    WAIT_UNTIL(http_get(admin_port, "/readyz").status == 200);
    WAIT_UNTIL(strstr(query_agent("late\n"), "down "));
}

static void readiness_fails_while_app_serves_during_shutdown_delay(void **)
{
    pid_t primary = start_with_endpoints("shutdown_delay = 60s", "");
    kill(primary, SIGTERM);
    WAIT_UNTIL(http_get(admin_port, "/readyz").status == 503);
    assert_string_equal(query_agent(""), "up 0%\n");
    assert_int_equal(http_get(admin_port, "/livez").status, 200);
    assert_int_equal(http_get(port, "/").status, 200);
}

static void endpoints_respond_with_many_idle_and_slow_clients(void **)
{
    /* With round-robin dispatch, each connection needs an iteration of the primary's event loop. */
    pid_t primary = start_with_endpoints("", "dispatch = round-robin");
    int before = count_process_fds(primary);
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .rate = 200, .new_connections = true });
    for (int i = 0; i < 1000; i++) {
        struct connection *idle = http_connect(i % 2 ? admin_port : agent_port),
                          *slow = http_connect(admin_port);
        /* Odd clients never complete the request; even clients never read the response. */
        http_send(slow, "GET /metrics HTTP/1.1\r\nHost: a\r\n%s", i % 2 ? "Host: sl" : "\r\n");
        assert_int_equal(idle->error + slow->error, 0);
    }
    WAIT_UNTIL(http_get(admin_port, "/readyz").status == 200);
    assert_int_equal(http_get(admin_port, "/metrics").status, 200);
    WAIT_UNTIL(strcmp(query_agent("web\n"), "up 100%\n") == 0);
    run_drover_ok("reload web");
    assert_no_requests_lost(traffic_finish(traffic));
    assert_in_range(count_process_fds(primary), before / 2, before + 90);
}

static void endpoints_move_on_sighup_and_survive_upgrade(void **)
{
    pid_t primary = start_with_endpoints("", "");
    int old_port = admin_port;
    admin_port = reserve_port();
    write_config("", "");
    kill(primary, SIGHUP);
    WAIT_UNTIL(http_get(admin_port, "/livez").status == 200);
    assert_int_equal(http_get(old_port, "/livez").error, ECONNREFUSED);

    run_drover_ok("upgrade");
    assert_true(parse_metric(http_get(admin_port, "/metrics").body, "drover_primary_upgrades_total") == 1);
    WAIT_UNTIL(strcmp(query_agent("web\n"), "up 100%\n") == 0);

    int working_port = admin_port;
    admin_port = reserve_port();
    AUTO_CLOSE int blocking_socket = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in occupied_address = { AF_INET, htons(admin_port), { htonl(INADDR_LOOPBACK) } };
    assert_int_equal(bind(blocking_socket, (struct sockaddr *)&occupied_address, sizeof occupied_address), 0);
    write_config("", "");
    kill(primary, SIGHUP);
    wait_for_log(format_text("admin: listen on 127.0.0.1:%d: Address already in use", admin_port));
    assert_int_equal(http_get(working_port, "/livez").status, 200);
}

static void failed_rebind_restores_endpoint_while_child_holds_old_socket(void **)
{
    struct primary_config working = {}, invalid = {};
    struct error err;
    admin_port = reserve_port();
    address_parse(format_text("127.0.0.1:%d", admin_port), &working.admin, &err);
    address_parse(get_temp_path("absent/admin.sock"), &invalid.admin, &err);
    assert_int_equal(endpoints_configure(&working, &err), 0);
    /* The child holds the old socket, as any child does between fork and exec. */
    pid_t child = fork();
    if (child == 0)
        _exit(pause());
    assert_int_equal(endpoints_configure(&invalid, &err), -ENOENT);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    assert_int_equal(http_connect(admin_port)->error, 0);
    endpoints_stop();
}

static void stale_admin_socket_is_replaced_after_primary_is_killed(void **)
{
    const char *address = format_text("unix:%s", get_temp_path("admin.sock"));
    pid_t primary = start_primary("'sleep 600' --admin %s", address);
    WAIT_UNTIL(http_get_at(address, "/livez").status == 200);
    kill(primary, SIGKILL);
    /* A worker that has not reached its exec still holds the socket briefly. */
    WAIT_UNTIL(http_get_at(address, "/livez").error == ECONNREFUSED);
    assert_true(file_exists("admin.sock"));
    setenv("DROVER_HOME", get_temp_path("home/second"), 1);
    primary = start_primary("'sleep 600' --admin %s", address);
    WAIT_UNTIL(http_get_at(address, "/livez").status == 200);
    stop_primary(primary);
    assert_false(file_exists("admin.sock"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(admin_endpoint_serves_only_read_only_paths),
        SYSTEM_TEST(readiness_and_agent_weight_follow_worker_health),
        SYSTEM_TEST(readiness_fails_for_unready_app_unless_it_is_stopped),
        SYSTEM_TEST(readiness_fails_while_app_serves_during_shutdown_delay),
        SYSTEM_TEST(endpoints_respond_with_many_idle_and_slow_clients),
        SYSTEM_TEST(endpoints_move_on_sighup_and_survive_upgrade),
        SYSTEM_TEST(failed_rebind_restores_endpoint_while_child_holds_old_socket),
        SYSTEM_TEST(stale_admin_socket_is_replaced_after_primary_is_killed),
    };
    return RUN_TESTS(tests, argc, argv);
}
