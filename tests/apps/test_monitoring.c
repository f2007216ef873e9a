/* drover with the real prom-client, Prometheus and HAProxy, and the files in conf/. */
#include <limits.h>
#include <math.h>

#include "tests/harness/harness.h"

static int port, admin_port, agent_port;

static const char *get_repository_path(const char *name)
{
    char path[PATH_MAX];
    assert_non_null(realpath(name, path));
    return format_text("%s", path);
}

static pid_t start_app(int worker_count)
{
    port = reserve_port();
    admin_port = reserve_port();
    agent_port = reserve_port();
    setenv("NODE_PATH", get_build_path("apps/monitoring/node_modules"), 1);
    pid_t pid =
        start_primary("%s --name web --workers %d --listen 127.0.0.1:%d --admin 127.0.0.1:%d "
                      "--agent 127.0.0.1:%d --probation 0 --shutdown-delay 60s",
                      get_fixture_path("instrumented.js"), worker_count, port, admin_port, agent_port);
    wait_for_serving("web", worker_count);
    return pid;
}

static void app_counters_are_merged_and_monotonic_across_worker_changes(void **)
{
    start_app(4);
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .rate = 300, .new_connections = true });
    WAIT_UNTIL(get_metric("kitchens{app=\"web\"}") == 4 && get_metric("orders_total") > 0);
    double previous_total = 0;
    static const char *const commands[] = { "reload web", "upgrade", "scale web 2" };
    for (size_t i = 0; i < countof(commands); i++) {
        pid_t command_pid = start_background("drover %s", commands[i]);
        do {
            struct response scrape = http_get(admin_port, "/metrics");
            if (scrape.status != 200 && i == 1) /* The upgrade closes a scrape in progress. */
                continue;
            assert_true(parse_metric(scrape.body, "orders_total") >= previous_total);
            previous_total = parse_metric(scrape.body, "orders_total");
            sleep_ms(20);
        } while (is_process_alive(command_pid));
        assert_int_equal(wait_for_exit(command_pid).status, 0);
    }
    struct load_summary summary = traffic_finish(traffic);
    assert_no_requests_lost(summary);
    WAIT_UNTIL(get_metric("orders_total") == summary.sent_count && get_metric("kitchens") == 2);
    assert_true(get_metric("order_size_bytes_bucket{le=\"100\"}") == summary.sent_count);
    assert_true(get_metric("drover_app_dropped_series_total") == 0);

    struct pid_list workers = get_worker_pids("web", "serving");
    kill(workers.pid[0], SIGSTOP);
    kill(workers.pid[1], SIGKILL);
    for (int i = 0; i < 5; i++)
        assert_true(get_metric("orders_total") == summary.sent_count);
}

static void scrape_includes_100000_series_across_upgrade(void **)
{
    start_app(1);
    assert_int_equal(http_get(port, "/series?100000").status, 200);
    WAIT_UNTIL(parse_metric(http_get(admin_port, "/metrics").body, "items_total") == 100000);
    run_drover_ok("upgrade");
    assert_int_equal(http_get(port, "/series?10").status, 200);
    WAIT_UNTIL(get_metric("items_total") == 100010);
}

static void promtool_accepts_metrics_and_alert_rules(void **)
{
    start_app(2);
    assert_int_equal(http_get(port, "/").status, 200);
    WAIT_UNTIL(get_metric("orders_total") == 1);
    run_shell_ok("drover metrics >scrape && promtool check metrics <scrape");
    run_shell_ok("promtool check config %s", get_repository_path("conf/prometheus.yml"));
    run_shell_ok("promtool test rules %s", get_repository_path("tests/apps/alerts.yml"));

    const char *scrape = read_file("scrape");
    const char *names =
        run_shell_ok("grep -oE 'drover_[a-z_]+' %s | sort -u", get_repository_path("conf/alerts.yml"));
    for (const char *name = names, *end; (end = strchr(name, '\n')); name = end + 1)
        if (isnan(parse_metric(scrape, format_text("%.*s", (int)(end - name), name))))
            FAIL("an alert uses %.*s, which a scrape lacks", (int)(end - name), name);
}

/* Returns true if `query`, which may contain Grafana variables, has a result. */
static bool has_data(int prometheus_port, const char *query)
{
    write_file("query", "%s", query);
    struct command_result response =
        run_shell("sed 's/$instance/.*/g; s/$app/web/g; s/$__rate_interval/1m/g' query | "
                  "curl -sf --noproxy '*' --data-urlencode query@- http://127.0.0.1:%d/api/v1/query",
                  prometheus_port);
    return strstr(response.out, "\"value\":");
}

static void prometheus_has_data_for_every_dashboard_panel(void **)
{
    start_app(2);
    int prometheus_port = reserve_port();
    traffic_start(port, (struct load_options){ .rate = 50 });
    run_shell_ok("cp %s . && sed 's/:9615/:%d/; s/15s/500ms/' %s >prometheus.yml",
                 get_repository_path("conf/alerts.yml"), admin_port,
                 get_repository_path("conf/prometheus.yml"));
    start_background(
        "prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:%d",
        prometheus_port);
    WAIT_UNTIL_WITHIN(3 * DEFAULT_TIMEOUT_MS, has_data(prometheus_port, "up{job=\"drover\"} == 1"));
    WAIT_UNTIL(has_data(prometheus_port, "orders_total{note=\"a \\\"quoted\\\"\\nnote\"} > 0"));

    AUTO_JSON json_t *dashboard = json_load_file("conf/grafana.json", 0, nullptr);
    const json_t *panel, *target;
    size_t i, j;
    assert_true(json_array_size(json_object_get(dashboard, "panels")) > 0);
    json_array_foreach (json_object_get(dashboard, "panels"), i, panel)
        json_array_foreach (json_object_get(panel, "targets"), j, target)
            WAIT_UNTIL(has_data(prometheus_port, json_get_string(target, "expr")));
}

static const char *run_haproxy_command(const char *command)
{
    struct connection *socket =
        http_connect_at(format_text("unix:%s", get_temp_path("haproxy.sock")), nullptr);
    http_send(socket, "%s\n", command);
    const char *output = http_read_to_end(socket);
    http_close(socket);
    return output;
}

/* `expected` is the server's status and weight, such as "UP,100". */
static bool has_haproxy_status(const char *expected)
{
    const char *row = strstr(run_haproxy_command("show stat"), "\nweb,one,");
    return row && memmem(row, strcspn(row + 1, "\n"), format_text(",%s,", expected), strlen(expected) + 2);
}

static void start_haproxy(void)
{
    write_file("haproxy.cfg",
               "global\n stats socket %s level admin\n maxconn 100\n"
               "defaults\n mode http\n timeout connect 5s\n timeout client 5s\n timeout server 5s\n"
               "listen web\n bind 127.0.0.1:%d\n"
               " server one 127.0.0.1:%d weight 100 check agent-check agent-port %d agent-inter 200ms "
               "agent-send \"web\\n\"\n",
               get_temp_path("haproxy.sock"), reserve_port(), port, agent_port);
    start_background("haproxy -db -f haproxy.cfg");
}

static void haproxy_weight_follows_agent_check(void **)
{
    pid_t primary = start_app(2);
    start_haproxy();
    struct pid_list workers = get_worker_pids("web", "serving");
    kill(workers.pid[0], SIGSTOP);
    WAIT_UNTIL(has_haproxy_status("UP,50"));
    kill(workers.pid[1], SIGSTOP);
    WAIT_UNTIL(has_haproxy_status("DOWN (agent),0"));
    kill(workers.pid[0], SIGCONT);
    kill(workers.pid[1], SIGCONT);
    WAIT_UNTIL(has_haproxy_status("UP,100"));
    kill(primary, SIGTERM);
    WAIT_UNTIL(has_haproxy_status("UP,0"));
    kill(primary, SIGTERM);
    wait_for_exit(primary);
    start_primary("drover-demo --name web --listen 127.0.0.1:%d --agent 127.0.0.1:%d", port, agent_port);
    WAIT_UNTIL(has_haproxy_status("UP,100"));
}

static void agent_check_keeps_operator_drain(void **)
{
    start_app(2);
    start_haproxy();
    WAIT_UNTIL(has_haproxy_status("UP,100"));
    run_haproxy_command("set server web/one state drain");
    /* The new weight shows that HAProxy has applied a later response. Its status text names the agent for any
     * drain. */
    kill(get_serving_pid("web", 0), SIGSTOP);
    WAIT_UNTIL(has_haproxy_status("DRAIN (agent),50"));
    run_haproxy_command("set server web/one state ready");
    WAIT_UNTIL(has_haproxy_status("UP,50"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(app_counters_are_merged_and_monotonic_across_worker_changes),
        SYSTEM_TEST(scrape_includes_100000_series_across_upgrade),
        SYSTEM_TEST(promtool_accepts_metrics_and_alert_rules),
        SYSTEM_TEST(prometheus_has_data_for_every_dashboard_panel),
        SYSTEM_TEST(haproxy_weight_follows_agent_check),
        SYSTEM_TEST(agent_check_keeps_operator_drain),
    };
    return RUN_TESTS(tests, argc, argv);
}
