/* Real, unmodified frameworks and package managers. tests/apps/setup-node installs them. */
#include "tests/harness/harness.h"

static int port;

static const char *get_app_path(const char *name)
{
    return get_build_path(format_text("apps/node/%s", name));
}

static pid_t start_app(const char *command, int worker_count, const char *flags)
{
    port = reserve_ports(worker_count);
    setenv("PORT", format_text("%d", port), 1);
    setenv("PATH", format_text("%s:%s", get_app_path("node_modules/.bin"), getenv("PATH")), 1);
    setenv("NEXT_TELEMETRY_DISABLED", "1", 1);
    setenv("npm_config_update_notifier", "false", 1);
    return start_primary("'%s' --name web --cwd %s -i %d --probation 100ms %s", command, get_app_path(""),
                         worker_count, flags);
}

/* A wrapper process may be considered ready before its server listens. */
static struct pid_list wait_until_both_slots_respond(const char *path)
{
    for (int slot = 0; slot < 2; slot++)
        WAIT_UNTIL(get_serving_pid("web", slot) && http_get(port, path).pid == get_serving_pid("web", slot));
    return wait_for_serving("web", 2);
}

static void assert_app_survives_kill_and_reload(const char *command, const char *path, const char *flags)
{
    pid_t primary = start_app(command, 2, flags);
    struct pid_list old_workers = wait_until_both_slots_respond(path);

    kill(old_workers.pid[0], SIGKILL);
    WAIT_UNTIL(!is_process_alive(old_workers.pid[0]));
    for (int request = 0; request < 20; request++)
        assert_int_equal(http_get(port, path).status, 200);
    wait_until_both_slots_respond(path);

    struct traffic *keep_alive_traffic =
        traffic_start(port, (struct load_options){ .rate = 100, .max_connections = 8, .path = path });
    struct traffic *new_connection_traffic =
        traffic_start(port, (struct load_options){ .rate = 50, .new_connections = true, .path = path });
    run_drover_ok("reload web");
    struct pid_list new_workers = wait_until_both_slots_respond(path);
    assert_false(pid_list_contains(&new_workers, old_workers.pid[1]));
    assert_no_requests_lost(traffic_finish(keep_alive_traffic));
    assert_no_requests_lost(traffic_finish(new_connection_traffic));

    stop_primary(primary);
    assert_false(is_process_alive(new_workers.pid[0]) || is_process_alive(new_workers.pid[1]));
    assert_not_contains(get_process_output(primary), "disabled in this worker");
    assert_not_contains(get_process_output(primary), "(kill_timeout)");
}

static void express_runs_in_every_dispatch_mode(void **)
{
    assert_app_survives_kill_and_reload("node express.js", "/", "--dispatch reuseport");
    assert_app_survives_kill_and_reload("node express.js", "/", "--dispatch round-robin");
    assert_app_survives_kill_and_reload("node express.js", "/", "--dispatch shared");
}

static void fastify_runs_with_its_own_sigterm_handler(void **)
{
    assert_app_survives_kill_and_reload("node fastify.mjs", "/", "");
}

static void next_production_build_runs_through_npm(void **)
{
    assert_app_survives_kill_and_reload("npm run next", "/api/pid", "");
}

static void yarn_and_pnpm_run_simple_and_compound_scripts(void **)
{
    assert_app_survives_kill_and_reload("yarn start", "/", "");
    assert_app_survives_kill_and_reload("yarn run compound", "/", "");
    assert_app_survives_kill_and_reload("pnpm run compound", "/", "");
}

static void tsx_runs_typescript(void **)
{
    assert_app_survives_kill_and_reload("tsx typed.mts", "/", "");
}

static void npm_script_runs_when_it_sets_node_options(void **)
{
    assert_app_survives_kill_and_reload("npm run options", "/", "");
    assert_app_survives_kill_and_reload("npm run assigned", "/", "");
}

static void custom_prom_client_registry_is_exported_across_reload(void **)
{
    start_app("node express.js", 2, "--listen 127.0.0.1:$PORT");
    struct pid_list old = wait_for_serving("web", 2);
    for (int request = 0; request < 30; request++)
        assert_int_equal(http_get(port, "/").status, 200);
    run_drover_ok("reload web");
    WAIT_UNTIL(!is_process_alive(old.pid[0]) && !is_process_alive(old.pid[1]));
    assert_true(get_metric("shop_visits_total") == 30);
}

static void websocket_clients_receive_close_frame_on_reload(void **)
{
    start_app("node ws.js", 2, "--drain-timeout 1h --listen 127.0.0.1:$PORT");
    wait_for_serving("web", 2);
    pid_t clients = start_background("node %s 1000", get_app_path("ws.js"));
    WAIT_UNTIL(strstr(get_process_output(clients), "all echoed"));
    run_drover_ok("reload web");
    assert_contains(wait_for_exit(clients).out, "all closed");
}

/* With `listen` set, a worker is not ready until it listens. */
static pid_t start_chat(const char *flags)
{
    pid_t primary = start_app("node chat.js", 4, format_text("--listen 127.0.0.1:$PORT %s", flags));
    wait_for_serving("web", 4);
    return primary;
}

static void assert_chat_works(int client_port)
{
    assert_string_equal(run_shell_ok("timeout 30 node %s %d", get_app_path("chat-clients.js"), client_port),
                        "4 workers\n");
}

static void socket_io_polls_and_broadcasts_with_sticky(void **)
{
    static const char *const modes[] = { "reuseport", "round-robin" };
    for (size_t i = 0; i < countof(modes); i++) {
        pid_t primary = start_chat(format_text("--sticky --dispatch %s", modes[i]));
        assert_chat_works(port);
        stop_primary(primary);
    }
}

static void socket_io_works_through_nginx_with_the_shipped_config(void **)
{
    start_chat("--port-per-worker");
    int client_port = reserve_port();
    AUTO_FREE char *config_path = realpath("conf/nginx.conf", nullptr);
    run_shell_ok("sed 's/listen 80/listen 127.0.0.1:%d/; s/:3000 /:%d /; s/:3001 /:%d /; s/:3002 /:%d /; "
                 "s/:3003 /:%d /' %s >site.conf",
                 client_port, port, port + 1, port + 2, port + 3, config_path);
    write_file("nginx.conf",
               "daemon off; master_process off; pid nginx.pid; events {}\n"
               "http { access_log off; client_body_temp_path t; proxy_temp_path t;\n"
               "fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t; include site.conf; }\n");
    start_background("env PATH=\"$PATH:/usr/sbin\" nginx -e stderr -p %s -c nginx.conf", get_temp_path(""));
    WAIT_UNTIL(http_get(client_port, "/socket.io/").status == 400);
    assert_chat_works(client_port);
    run_drover_ok("reload web");
    wait_for_workers("web", nullptr, 4);
    assert_chat_works(client_port);
}

static void app_with_opentelemetry_and_signal_exit_stops_without_sigkill(void **)
{
    /* Otherwise the SDK contacts cloud metadata addresses and a collector. */
    static const char *const disabled_variables[] = { "OTEL_NODE_RESOURCE_DETECTORS", "OTEL_TRACES_EXPORTER",
                                                      "OTEL_METRICS_EXPORTER", "OTEL_LOGS_EXPORTER" };
    for (size_t i = 0; i < countof(disabled_variables); i++)
        setenv(disabled_variables[i], "none", 1);
    for (int has_handler = 0; has_handler < 2; has_handler++) {
        pid_t primary =
            start_app(has_handler ? "node telemetry.js sigint" : "node telemetry.js", 1, "--kill-timeout 1h");
        WAIT_UNTIL(http_get(port, "/").status == 200);
        stop_primary(primary);
        assert_contains(get_process_output(primary), "exit hook ran");
        assert_int_equal(count_occurrences(get_process_output(primary), "cleanup ran"), has_handler);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(express_runs_in_every_dispatch_mode),
        SYSTEM_TEST(fastify_runs_with_its_own_sigterm_handler),
        SYSTEM_TEST(next_production_build_runs_through_npm),
        SYSTEM_TEST(yarn_and_pnpm_run_simple_and_compound_scripts),
        SYSTEM_TEST(app_with_opentelemetry_and_signal_exit_stops_without_sigkill),
        SYSTEM_TEST(tsx_runs_typescript),
        SYSTEM_TEST(npm_script_runs_when_it_sets_node_options),
        SYSTEM_TEST(custom_prom_client_registry_is_exported_across_reload),
        SYSTEM_TEST(websocket_clients_receive_close_frame_on_reload),
        SYSTEM_TEST(socket_io_polls_and_broadcasts_with_sticky),
        SYSTEM_TEST(socket_io_works_through_nginx_with_the_shipped_config),
    };
    return RUN_TESTS(tests, argc, argv);
}
