/* The S rows that serve requests. */
#include "tests/bench/bench.h"

void S1_S2_new_connections(void **)
{
    enum { PM2, CLUSTER, BARE, REUSEPORT, ROUND_ROBIN, SERVER_COUNT };
    const struct server servers[SERVER_COUNT] = {
        start_pm2(2, get_fixture_path("server.js"), ""),
        start_node_cluster(2),
        start_bare_node(2),
        start_drover(2, get_fixture_path("server.js")),
        start_drover(2, format_text("%s --dispatch round-robin", get_fixture_path("server.js"))),
    };
    struct series rate[SERVER_COUNT], cost[SERVER_COUNT];
    FOR_EACH_ROUND (round) {
        double before[SERVER_COUNT];
        struct throughput results[SERVER_COUNT];
        for (int i = 0; i < SERVER_COUNT; i++)
            before[i] = get_supervisor_cpu_us(&servers[i]);
        run_wrk_interleaved(servers, SERVER_COUNT, "/", "-H 'Connection: close'", results);
        for (int i = 0; i < SERVER_COUNT; i++) {
            record_sample(&rate[i], round, results[i].per_second);
            record_sample(&cost[i], round,
                          (get_supervisor_cpu_us(&servers[i]) - before[i]) / results[i].request_count);
        }
    }
    const char *measure = "Node, new connections a second, `reuseport`";
    report_row((struct row){ "S1", measure, "PM2", &rate[PM2], &rate[REUSEPORT], RATIO_AT_LEAST, 2.3,
                             .is_headline = true });
    report_row(
        (struct row){ "S1", measure, "no supervisor", &rate[BARE], &rate[REUSEPORT], RATIO_AT_LEAST, 0.97 });
    report_row((struct row){ "S1", measure, "Node `cluster`", &rate[CLUSTER], &rate[REUSEPORT], NO_TARGET });
    report_row((struct row){ "S2", "Node, `round-robin`: the primary's µs of CPU per connection", "PM2",
                             &cost[PM2], &cost[ROUND_ROBIN], TIMES_FASTER, 7 });
    report_row((struct row){ "S2", "Node, new connections a second, `round-robin`", "PM2", &rate[PM2],
                             &rate[ROUND_ROBIN], RATIO_AT_LEAST, 2 });
}

void S3_S9_kept_alive(void **)
{
    enum { PM2, BARE, DROVER, SERVER_COUNT };
    const struct server servers[SERVER_COUNT] = { start_pm2(2, get_fixture_path("server.js"), ""),
                                                  start_bare_node(2),
                                                  start_drover(2, get_fixture_path("server.js")) };
    struct series rate[SERVER_COUNT], size[SERVER_COUNT];
    for (int round = 0; round < ROUND_COUNT; round++)
        for (int i = 0; i < SERVER_COUNT; i++)
            record_sample(&size[i], round, get_rss_mb(wait_for_responding_pid(&servers[i])));
    report_row(
        (struct row){ "S9", "A Node worker's RSS, MB", "PM2", &size[PM2], &size[DROVER], RATIO_AT_MOST, 1 });
    report_row(
        (struct row){ "S9", "A Node worker's RSS, MB", "bare Node", &size[BARE], &size[DROVER], NO_TARGET });

    measure_request_rates(servers, SERVER_COUNT, "/", "", rate);
    for (int round = 0; round < ROUND_COUNT; round++)
        for (int i = 0; i < SERVER_COUNT; i++)
            record_sample(&size[i], round, get_rss_mb(wait_for_responding_pid(&servers[i])));
    report_row(
        (struct row){ "S9", "The same after the load of S3", "PM2", &size[PM2], &size[DROVER], NO_TARGET });
    const char *measure = "Node, keep-alive requests a second, all metrics on";
    report_row((struct row){ "S3", measure, "bare Node", &rate[BARE], &rate[DROVER], RATIO_AT_LEAST, 0.97 });
    report_row((struct row){ "S3", measure, "PM2", &rate[PM2], &rate[DROVER], NO_TARGET });
}

static double measure_idle_connection_bytes(const char *program)
{
    enum { CONNECTIONS = 10000 };
    static struct connection *connections[CONNECTIONS];
    struct server server = start_drover(1, program);
    pid_t worker = wait_for_responding_pid(&server);
    double before = get_rss_mb(worker);
    for (int i = 0; i < CONNECTIONS; i++)
        assert_int_equal(http_request(connections[i] = http_connect(server.port), "/").status, 200);
    double rss_increase = get_rss_mb(worker) - before;
    for (int i = 0; i < CONNECTIONS; i++)
        http_close(connections[i]);
    stop_server(&server);
    return rss_increase * 1e6 / CONNECTIONS;
}

void S6_idle_connections(void **)
{
    struct series node, native;
    for (int round = 0; round < ROUND_COUNT; round++) {
        record_sample(&node, round, measure_idle_connection_bytes(get_fixture_path("server.js")));
        record_sample(&native, round, measure_idle_connection_bytes(get_build_path("drover-demo")));
    }
    report_row((struct row){ "S6", "A native worker's bytes per idle connection, at 10,000", "Node", &node,
                             &native, VALUE_AT_MOST, 600 });
}

static double measure_respawn_ms(const struct server *server)
{
    double times[15];
    for (size_t i = 0; i < countof(times); i++) {
        pid_t worker = wait_for_responding_pid(server);
        sleep_ms(20);
        double start_time = get_time_us();
        kill(worker, SIGKILL);
        for (pid_t pid = 0; pid == 0 || pid == worker;)
            pid = http_get(server->port, "/").pid;
        times[i] = (get_time_us() - start_time) / 1000;
    }
    return compute_median(times, countof(times));
}

void S7_respawn(void **)
{
    /* Without min_uptime, kills this close together would count as a crash loop. */
    const struct server servers[] = {
        start_nginx(1), start_drover(1, format_text("%s --min-uptime 0", get_build_path("drover-demo")))
    };
    struct series time[2];
    FOR_EACH_ROUND (round)
        for (int i = 0; i < 2; i++)
            record_sample(&time[i], round, measure_respawn_ms(&servers[i]));
    report_row((struct row){ "S7", "Native worker, `kill -9` to first response, ms", "nginx", &time[0],
                             &time[1], RATIO_AT_MOST, 1 });
}

static double measure_imbalance(const struct server *server)
{
    sleep_ms(2000);
    AUTO_JSON json_t *status = json_loads(run_server_command(server, "status --json").out, 0, nullptr);
    json_t *workers = json_object_get(json_array_get(json_object_get(status, "apps"), 0), "workers"), *worker;
    json_int_t max_connections = 0, total = 0;
    size_t i;
    json_array_foreach (workers, i, worker) {
        max_connections = MAX(max_connections, json_get_integer(worker, "connections"));
        total += json_get_integer(worker, "connections");
    }
    return (double)max_connections * 4 / (double)total;
}

void S14_balance(void **)
{
    const char *programs[][2] = { { "Node", get_fixture_path("server.js") },
                                  { "native", get_build_path("drover-demo") } };
    for (size_t i = 0; i < countof(programs); i++) {
        struct series worst;
        for (int round = 0; round < ROUND_COUNT; round++) {
            struct server server = start_drover(4, format_text("%s --probation 200ms", programs[i][1]));
            struct traffic *traffic = traffic_start(server.port, (struct load_options){ .rate = 1000 });
            double started = measure_imbalance(&server);
            run_server_command(&server, "reload web");
            double reloaded = measure_imbalance(&server);
            run_server_command(&server, "scale web 2");
            run_server_command(&server, "scale web 4");
            double scaled = measure_imbalance(&server);
            record_sample(&worst, round, MAX(started, MAX(reloaded, scaled)));
            assert_no_requests_lost(traffic_finish(traffic));
            stop_server(&server);
        }
        report_row((struct row){
            "S14",
            format_text("Busiest of 4 workers over the mean, worst of a start, reload and scale-up: %s",
                        programs[i][0]),
            .drover = &worst, WORST_AT_MOST, 1.25 });
    }
}
