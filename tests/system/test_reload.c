/* Reloads that succeed. */
#include "tests/harness/app_variants.h"

static void assert_all_replaced(const struct pid_list *before)
{
    struct pid_list after = wait_for_serving("web", before->count);
    for (int i = 0; i < after.count; i++)
        assert_false(pid_list_contains(before, after.pid[i]));
}

static void check_reload_under_load(struct test_app *app)
{
    struct pid_list before = test_app_run(app, 2, "--probation 100ms");
    struct traffic *keep_alive_traffic =
        traffic_start(app->port, (struct load_options){ .rate = 500, .path = "/slow?ms=20" });
    struct traffic *new_connection_traffic =
        traffic_start(app->port, (struct load_options){ .rate = 300, .new_connections = true });
    run_drover_ok("reload web");
    run_drover_ok("reload web");
    assert_no_requests_lost(traffic_finish(keep_alive_traffic));
    assert_no_requests_lost(traffic_finish(new_connection_traffic));
    assert_all_replaced(&before);
}

static void reload_loses_no_request(void **)
{
    for_each_test_app_with_shared(check_reload_under_load);
}

static void check_long_request_finishes(struct test_app *app)
{
    pid_t old = test_app_run(app, 1, "--probation 0").pid[0];
    struct connection *busy = http_connect(app->port), *idle = http_connect(app->port);
    http_request(busy, "/");
    http_request(idle, "/");
    http_send_get(busy, "/slow?ms=1200");
    run_drover_ok("reload web");
    assert_int_equal(count_responses_from(app->port, 20, old), 0);
    struct response migrated;
    WAIT_UNTIL((migrated = http_request(idle, "/")).pid != old);
    assert_int_equal(migrated.status, 200);
    assert_int_equal(http_read(busy).pid, old);
    WAIT_UNTIL(!is_process_alive(old));
}

static void old_worker_finishes_requests_and_gets_no_new_ones(void **)
{
    for_each_test_app(check_long_request_finishes);
}

static void old_worker_serves_while_replacement_starts(void **)
{
    struct test_app app = { "node", "reuseport", reserve_port() };
    start_primary("%s --name web -i 1 --runtime node --probation 0 --min-uptime 100ms --listen 127.0.0.1:%d",
                  test_app_get_gated_program(&app), app.port);
    pid_t old = wait_for_serving("web", 1).pid[0];
    write_file("gate", "closed");
    pid_t reload = start_background("drover reload web");
    wait_for_workers("web", "starting", 1);
    sleep_ms(300);
    assert_int_equal(count_responses_from(app.port, 5, old), 5);
    run_shell_ok("rm gate");
    assert_int_equal(wait_for_exit(reload).status, 0);
}

static const char *get_process_environment(pid_t pid)
{
    return run_shell_ok("tr '\\0' '\\n' < /proc/%d/environ", pid);
}

static void reload_applies_every_config_change(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    test_app_run_ini(&app, 1, "probation = 0\nenv.GONE = 1");
    struct traffic *traffic =
        traffic_start(app.port, (struct load_options){ .rate = 300, .new_connections = true });
    app.runtime = "node";
    app.dispatch = "round-robin";
    test_app_write_ini(&app, 2, "probation = 0\nenv.ADDED = 2");
    run_drover_ok("reload web");
    assert_no_requests_lost(traffic_finish(traffic));
    const char *environment = get_process_environment(wait_for_serving("web", 2).pid[0]);
    assert_contains(environment, "ADDED=2");
    assert_not_contains(environment, "GONE=");
    assert_string_equal(get_app_string("web", "runtime"), "node");

    int old_port = app.port;
    app.port = reserve_port();
    test_app_write_ini(&app, 2, "probation = 0");
    run_drover_ok("reload web");
    assert_int_equal(http_get(app.port, "/").status, 200);
    WAIT_UNTIL(http_get(old_port, "/").error == ECONNREFUSED);
}

static void sighup_adds_and_removes_apps_of_config_file(void **)
{
    const char *section = "command = sleep 600\nmin_uptime = 0\n";
    write_file("app.ini", "[app a]\n%s[app b]\n%s", section, section);
    pid_t primary = start_primary("app.ini");
    pid_t worker_a = wait_for_serving("a", 1).pid[0], worker_b = wait_for_serving("b", 1).pid[0];

    write_file("app.ini", "[app a]\nworkres = 2\n");
    kill(primary, SIGHUP);
    wait_for_log("nothing was changed");
    assert_true(get_serving_pid("a", 0) == worker_a && get_serving_pid("b", 0) == worker_b);

    write_file("app.ini", "[app a]\n%s[app c]\n%s", section, section);
    kill(primary, SIGHUP);
    wait_for_serving("c", 1);
    WAIT_UNTIL(!get_app_json("b"));
    wait_for_replacement("a", 0, worker_a);
}

static const char *get_release_name(pid_t pid)
{
    return strrchr(run_shell_ok("printf %%s $(readlink /proc/%d/cwd)", pid), '/') + 1;
}

static void symlink_is_resolved_at_reload_but_not_at_respawn(void **)
{
    run_shell_ok("mkdir one two && ln -s one current");
    struct test_app app = { "native", "reuseport", reserve_port() };
    pid_t first = test_app_run_ini(&app, 1, "cwd = current\nprobation = 0").pid[0];
    run_shell_ok("ln -sfn two current");
    kill(first, SIGKILL);
    WAIT_UNTIL(get_app_number("web", "restarts") == 1);
    assert_string_equal(get_release_name(wait_for_serving("web", 1).pid[0]), "one");
    run_drover_ok("reload web");
    pid_t second = wait_for_serving("web", 1).pid[0];
    assert_string_equal(get_release_name(second), "two");
    kill(second, SIGKILL);
    WAIT_UNTIL(get_app_number("web", "restarts") == 3);
    assert_string_equal(get_release_name(wait_for_serving("web", 1).pid[0]), "two");
}

static void reload_without_overlap_never_runs_two_workers_per_slot(void **)
{
    int port = reserve_port();
    write_file("alone", "#!/bin/sh\nexec 8> lock$DROVER_SLOT\nflock -n 8 || echo > clash\nexec %s\n",
               get_build_path("drover-demo"));
    start_primary("./alone --name web --runtime native -i 2 --overlap=false --listen 127.0.0.1:%d", port);
    struct pid_list before = wait_for_serving("web", 2);
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .rate = 500, .path = "/slow?ms=20" });
    run_drover_ok("reload web");
    run_drover_ok("restart web");
    assert_no_requests_lost(traffic_finish(traffic));
    assert_all_replaced(&before);
    assert_false(file_exists("clash"));
}

static void concurrent_commands_converge_on_last_request(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    test_app_run_ini(&app, 3, "probation = 5m");
    struct traffic *traffic = traffic_start(app.port, (struct load_options){ .rate = 500 });
    pid_t first = start_background("drover reload web");
    wait_for_serving("web", 4);
    test_app_write_ini(&app, 3, "probation = 300ms\nenv.RELEASE = last");
    pid_t second = start_background("drover reload web");
    WAIT_UNTIL(count_occurrences(read_primary_log(), "reloading") == 2);
    run_drover_ok("scale web 2");
    assert_int_equal(wait_for_exit(first).status, 0);
    assert_int_equal(wait_for_exit(second).status, 0);
    assert_no_requests_lost(traffic_finish(traffic));
    struct pid_list workers = wait_for_workers("web", nullptr, 2);
    assert_contains(get_process_environment(workers.pid[0]), "RELEASE=last");
    assert_contains(get_process_environment(workers.pid[1]), "RELEASE=last");

    test_app_write_ini(&app, 3, "probation = 5m");
    pid_t third = start_background("drover reload web");
    wait_for_serving("web", 3);
    run_drover_ok("stop web");
    assert_int_equal(wait_for_exit(third).status, 1);
    assert_int_equal(get_worker_pids("web", nullptr).count, 0);
}

static void reloads_leak_no_descriptor(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    test_app_run(&app, 1, "--probation 0");
    run_drover_ok("reload web");
    pid_t worker = wait_for_workers("web", nullptr, 1).pid[0];
    int primary_fds = count_process_fds(app.primary_pid), worker_fds = count_process_fds(worker);
    for (int i = 0; i < 50; i++)
        run_drover_ok("reload web");
    worker = wait_for_workers("web", nullptr, 1).pid[0];
    WAIT_UNTIL(count_process_fds(app.primary_pid) <= primary_fds && count_process_fds(worker) <= worker_fds);
}

static void check_posts_through_nginx(struct test_app *app)
{
    int proxy_port = reserve_port();
    test_app_run(app, 2, "--probation 100ms");
    write_file(
        "nginx.conf",
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        "http { access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;\n"
        "  uwsgi_temp_path .; scgi_temp_path .;\n"
        "  upstream web { server 127.0.0.1:%d; keepalive 32; }\n"
        "  server { listen 127.0.0.1:%d; location / { proxy_pass http://web; proxy_next_upstream off;\n"
        "    proxy_http_version 1.1; proxy_set_header Connection ''; } } }\n",
        app->port, proxy_port);
    pid_t nginx =
        start_background("env PATH=$PATH:/usr/sbin nginx -e stderr -p %s -c nginx.conf", get_temp_path(""));
    WAIT_UNTIL(http_get(proxy_port, "/").status == 200);
    struct traffic *traffic = traffic_start(
        proxy_port,
        (struct load_options){
            .rate = 400, .method = "POST", .path = "/slow?ms=10", .body = "order=1", .body_size = 7 });
    run_drover_ok("reload web");
    assert_no_requests_lost(traffic_finish(traffic));
    kill(nginx, SIGTERM);
    wait_for_exit(nginx);
}

static void reload_loses_no_post_on_nginx_keep_alive_connections(void **)
{
    for_each_test_app(check_posts_through_nginx);
}

static void failed_sighup_deletes_no_app(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    pid_t worker = test_app_run_ini(&app, 1, "").pid[0];
    run_shell_ok("sed -i 's/app web/app www/' app.ini");
    kill(app.primary_pid, SIGHUP);
    wait_for_log("the app web has that port");
    assert_int_equal(count_responses_from(app.port, 3, worker), 3);
}

static void socket_file_is_restored_when_app_removes_it(void **)
{
    write_file(
        "app.js",
        "const remove = () => require('fs').rmSync('web.sock', { force: true });\nremove();\n"
        "if (require('fs').existsSync('broken')) throw new Error('broken');\nprocess.on('exit', remove);\n"
        "process.on('SIGTERM', () => process.exit());\n"
        "require('http').createServer((_, response) => response.end()).listen('web.sock');\n");
    pid_t primary = start_primary("app.js --name web -i 1 --probation 0");
    WAIT_UNTIL(http_get_at(get_temp_path("web.sock"), "/").status == 200);
    run_drover_ok("reload web");
    wait_for_workers("web", nullptr, 1);
    WAIT_UNTIL(http_get_at(get_temp_path("web.sock"), "/").status == 200);
    write_file("broken", "yes");
    assert_int_equal(run_drover("reload web").status, 1);
    WAIT_UNTIL(http_get_at(get_temp_path("web.sock"), "/").status == 200);
    stop_primary(primary);
    assert_not_contains(run_shell_ok("ls -A"), "sock");
}

static void late_opened_port_queues_connections_during_restart(void **)
{
    int port = reserve_ports(2);
    write_file("app.js",
               "const serve = (port) => require('http').createServer((_, response) => "
               "response.end()).listen(port);\n"
               "serve(%d);\nsetTimeout(serve, 300, %d);\n",
               port, port + 1);
    start_primary("app.js --name web");
    WAIT_UNTIL(http_get(port + 1, "/").status == 200);
    struct traffic *traffic =
        traffic_start(port + 1, (struct load_options){ .rate = 200, .new_connections = true });
    run_drover_ok("restart web");
    assert_no_requests_lost(traffic_finish(traffic));
}

static void reload_succeeds_when_slot_never_listened(void **)
{
    int port = reserve_port();
    write_file("app.js",
               "if (process.env.NODE_APP_INSTANCE === '0') require('net').createServer().listen(%d);\n"
               "setInterval(() => {}, 1000);\n",
               port);
    start_primary("app.js --name web --min-uptime 200ms --probation 0");
    WAIT_UNTIL(http_connect(port)->fd >= 0);
    run_drover_ok("scale web 2");
    run_drover_ok("reload web");
    run_drover_ok("restart web");
}

static void reload_loses_no_request_when_host_becomes_wildcard(void **)
{
    int port = reserve_port();
    const char *section =
        format_text("[app web]\ncommand = %s\nprobation = 0", get_build_path("drover-demo"));
    write_file("app.ini", "%s\nlisten = 127.0.0.1:%d\n", section, port);
    start_primary("app.ini");
    wait_for_serving("web", 1);
    struct connection *busy = http_connect(port);
    http_request(busy, "/");
    http_send_get(busy, "/slow?ms=1000");
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .rate = 200, .new_connections = true });
    write_file("app.ini", "%s\nlisten = 0.0.0.0:%d\n", section, port);
    run_drover_ok("reload web");
    assert_no_requests_lost(traffic_finish(traffic));
    assert_int_equal(http_read(busy).status, 200);
}

/* Reloads 100 times while two clients connect as fast as they are served, so that some connection arrives
 * just as the more specific listener closes. */
static void superseded_listener_closes_without_reset(void **)
{
    run_unprivileged();
    int port = reserve_port();
    const char *section =
        format_text("[app web]\ncommand = %s\nworkers = 1\nprobation = 0", get_build_path("drover-demo"));
    write_file("app.ini", "%s\nlisten = 0.0.0.0:%d\n", section, port);
    pid_t primary = start_primary("app.ini");
    wait_for_serving("web", 1);
    int fd_count = count_process_fds(primary);
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .max_connections = 2, .new_connections = true });
    for (int i = 0; i < 100; i++) {
        TEST_CASE("reload %d", i);
        write_file("app.ini", "%s\nlisten = %s:%d\n", section, i % 2 ? "0.0.0.0" : "127.0.0.1", port);
        run_drover_ok("reload web");
    }
    assert_no_requests_lost(traffic_finish(traffic));
    /* The wildcard listener's socket pool may have grown by one or two sockets. */
    WAIT_UNTIL(count_process_fds(primary) <= fd_count + 3);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(reload_loses_no_request),
        SYSTEM_TEST(old_worker_finishes_requests_and_gets_no_new_ones),
        SYSTEM_TEST(old_worker_serves_while_replacement_starts),
        SYSTEM_TEST(reload_applies_every_config_change),
        SYSTEM_TEST(sighup_adds_and_removes_apps_of_config_file),
        SYSTEM_TEST(symlink_is_resolved_at_reload_but_not_at_respawn),
        SYSTEM_TEST(reload_without_overlap_never_runs_two_workers_per_slot),
        SYSTEM_TEST(concurrent_commands_converge_on_last_request),
        SYSTEM_TEST(failed_sighup_deletes_no_app),
        SYSTEM_TEST(socket_file_is_restored_when_app_removes_it),
        SYSTEM_TEST(late_opened_port_queues_connections_during_restart),
        SYSTEM_TEST(reload_succeeds_when_slot_never_listened),
        SYSTEM_TEST(reload_loses_no_request_when_host_becomes_wildcard),
        SYSTEM_TEST(superseded_listener_closes_without_reset),
        SYSTEM_TEST(reloads_leak_no_descriptor),
        SYSTEM_TEST(reload_loses_no_post_on_nginx_keep_alive_connections),
    };
    return RUN_TESTS(tests, argc, argv);
}
