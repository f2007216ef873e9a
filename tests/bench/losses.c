/* The L rows: requests that a client without retries loses to a deploy or a fault. */
#include "tests/bench/bench.h"

enum { PEER, DROVER, SIDE_COUNT };

static struct traffic *start_load(const struct server *server, struct load_options load)
{
    load.timeout = 5000;
    load.rate = load.rate ? load.rate : 1000;
    return traffic_start(server->port, load);
}

static void reload_server(const struct server *server)
{
    if (server->cli)
        assert_int_equal(run_server_command(server, "reload web").status, 0);
    else
        kill(server->primary, SIGHUP);
}

/* The reloads are spread over the load, which goes on until the last has returned. */
static double count_reload_losses(const struct server *server, struct load_options load, int reload_count,
                                  int64_t requests)
{
    struct traffic *traffic = start_load(server, load);
    for (int i = 1; i <= reload_count + 1; i++) {
        SPIN_UNTIL(load_get_success_count(traffic->client) + load_get_lost_count(traffic->client) >=
                   requests * i / (reload_count + 1));
        if (i <= reload_count)
            reload_server(server);
    }
    return (double)traffic_finish(traffic).lost_count;
}

static void compare_reloads(struct row row, const struct server servers[SIDE_COUNT], struct load_options load,
                            int reload_count, int64_t requests)
{
    struct series lost[SIDE_COUNT];
    FOR_EACH_ROUND (round)
        for (int side = 0; side < SIDE_COUNT; side++)
            record_sample(&lost[side], round,
                          count_reload_losses(&servers[side], load, round < 0 ? 0 : reload_count,
                                              round < 0 ? 500 : requests));
    row.peer = &lost[PEER];
    row.drover = &lost[DROVER];
    row.target_type = WORST_AT_MOST;
    report_row(row);
}

void L1_reloads_kept_alive(void **)
{
    const struct server servers[] = { start_pm2(2, get_fixture_path("server.js"), ""),
                                      start_drover(2, get_fixture_path("server.js")) };
    compare_reloads((struct row){ "L1", "Lost of 8,000 to 3 reloads, keep-alive, 20 ms handler", "PM2",
                                  .is_headline = true },
                    servers, (struct load_options){ .path = "/slow?ms=20" }, 3, 8000);
}

void L1_a_hundred_reloads(void **)
{
    struct server server =
        start_drover(2, format_text("%s --probation 100ms", get_fixture_path("server.js")));
    struct series lost;
    for (int round = 0; round < ROUND_COUNT; round++)
        record_sample(&lost, round,
                      count_reload_losses(&server, (struct load_options){ .path = "/slow?ms=20" },
                                          100 / ROUND_COUNT, 1000));
    report_row((struct row){ "L1", "Lost to 100 reloads, 20 a round", .drover = &lost, WORST_AT_MOST, 0 });
}

void L2_reloads_new_connections(void **)
{
    const struct server servers[] = { start_pm2(2, get_fixture_path("server.js"), ""),
                                      start_drover(2, get_fixture_path("server.js")) };
    compare_reloads((struct row){ "L2", "Lost of 8,000 to 3 reloads, a connection per request", "PM2" },
                    servers, (struct load_options){ .path = "/slow?ms=20", .new_connections = true }, 3,
                    8000);
}

void L2_plain_program(void **)
{
    write_file("wsgi.py", "import os\n\ndef app(environ, respond):\n    body = b'%%d\\n' %% os.getpid()\n"
                          "    respond('200 OK', [('Content-Length', str(len(body)))])\n    return [body]\n");
    const struct server servers[] = {
        start_gunicorn(2),
        start_drover(2, "--probation 200ms '/usr/bin/gunicorn -b 127.0.0.1:$PORT wsgi:app'")
    };
    compare_reloads(
        (struct row){ "L2", "Lost of 4,000 to 3 reloads of a plain program (gunicorn)", "its own SIGHUP" },
        servers, (struct load_options){ .new_connections = true }, 3, 4000);
}

void L3_reloads_at_speed(void **)
{
    const struct server servers[] = {
        start_nginx(2), start_drover(2, format_text("%s --probation 200ms", get_build_path("drover-demo")))
    };
    compare_reloads((struct row){ "L3", "Lost of 100,000 to 10 reloads at 20,000 a second", "nginx" },
                    servers, (struct load_options){ .rate = 20000 }, 10, 100000);
}

void L4_broken_release(void **)
{
    const char *good = format_text("require('%s');\n", get_fixture_path("server.js"));
    struct series lost[SIDE_COUNT], succeeded[SIDE_COUNT];
    for (int round = 0; round < ROUND_COUNT; round++) {
        for (int side = 0; side < SIDE_COUNT; side++) {
            write_file("app.js", "%s", good);
            struct server server = side == PEER ? start_pm2(2, "app.js", "") : start_drover(2, "app.js");
            struct traffic *traffic =
                start_load(&server, (struct load_options){ .rate = 200, .max_requests = 2000 });
            traffic_wait(traffic, 100);
            write_file("app.js", "throw new Error('broken release');\n");
            record_sample(&succeeded[side], round, run_server_command(&server, "reload web").status == 0);
            SPIN_UNTIL(load_is_done(traffic->client));
            record_sample(&lost[side], round, (double)traffic_finish(traffic).lost_count);
            stop_server(&server);
        }
    }
    report_row((struct row){ "L4", "Lost of 2,000 to a release that throws on load", "PM2", &lost[PEER],
                             &lost[DROVER], WORST_AT_MOST, 0, .is_headline = true });
    report_row((struct row){ "L4", "The reload to it exits 0 (1 is yes)", "PM2", &succeeded[PEER],
                             &succeeded[DROVER], WORST_AT_MOST, 0 });
}

void L5_only_worker_killed(void **)
{
    const char *slow_boot =
        format_text("%s --env BOOT_MS=1000 --min-uptime 2s", get_fixture_path("server.js"));
    const struct server servers[] = { start_pm2(1, get_fixture_path("server.js"), "BOOT_MS=1000"),
                                      start_drover(1, slow_boot),
                                      start_drover(1, format_text("%s --spares 1", slow_boot)) };
    struct series lost[countof(servers)], response_gap[countof(servers)];
    FOR_EACH_ROUND (round) {
        for (size_t i = 0; i < countof(servers); i++) {
            pid_t worker = wait_for_responding_pid(&servers[i]);
            struct traffic *traffic = start_load(
                &servers[i], (struct load_options){ .new_connections = true, .max_requests = 2500 });
            traffic_wait(traffic, 300);
            kill(worker, SIGKILL);
            SPIN_UNTIL(load_is_done(traffic->client));
            struct load_summary summary = traffic_finish(traffic);
            record_sample(&lost[i], round, (double)summary.lost_count);
            record_sample(&response_gap[i], round, (double)summary.max_response_gap_us / 1000);
        }
    }
    /* At this rate a worker has a connection or two open at any moment. */
    report_row((struct row){ "L5", "Lost to `kill -9` of the only worker, which boots in 1 s", "PM2",
                             &lost[0], &lost[1], WORST_AT_MOST, 2 });
    report_row((struct row){ "L5", "Longest gap between responses with a spare, ms", "PM2", &response_gap[0],
                             &response_gap[2], TIMES_FASTER, 50 });
}

/* One connection may have gone to the worker just before it blocked. */
static double get_second_longest_latency_ms(const struct trace *trace)
{
    uint32_t longest = 0, second = 0;
    for (size_t i = 0; i < trace->count; i++) {
        second = MAX(second, MIN(longest, trace->samples[i].latency_us));
        longest = MAX(longest, trace->samples[i].latency_us);
    }
    return second / 1000.0;
}

void L6_blocked_worker(void **)
{
    const char *names[] = { nullptr, "Node, reuseport", "Node, round-robin", "native, reuseport" };
    const struct server servers[] = {
        start_pm2(2, get_fixture_path("server.js"), ""), start_drover(2, get_fixture_path("server.js")),
        start_drover(2, format_text("%s --dispatch round-robin", get_fixture_path("server.js"))),
        start_drover(2, get_build_path("drover-demo"))
    };
    struct series delayed_counts[countof(servers)], latencies[countof(servers)];
    FOR_EACH_ROUND (round) {
        for (size_t i = 0; i < countof(servers); i++) {
            struct traffic *traffic =
                start_load(&servers[i], (struct load_options){ .new_connections = true });
            traffic_wait(traffic, 200);
            assert_int_equal(http_get(servers[i].port, round < 0 ? "/block?ms=0" : "/block?ms=2000").status,
                             200);
            traffic_finish(traffic);
            record_sample(&delayed_counts[i], round,
                          (double)trace_count_slower_than(&traffic->trace, 100000));
            record_sample(&latencies[i], round, get_second_longest_latency_ms(&traffic->trace));
        }
    }
    for (size_t i = 1; i < countof(servers); i++)
        report_row((struct row){
            "L6", format_text("Waiting over 100 ms while a worker blocks for 2 s: %s", names[i]), "PM2",
            &delayed_counts[0], &delayed_counts[i], VALUE_AT_MOST, 1 });
    for (size_t i = 1; i < countof(servers); i++)
        report_row((struct row){ "L6", format_text("Second-longest latency, ms: %s", names[i]), "PM2",
                                 &latencies[0], &latencies[i], VALUE_AT_MOST, 25 });
}

void L7_upgrade(void **)
{
    const struct server servers[] = { start_pm2(2, get_fixture_path("server.js"), ""),
                                      start_drover(2, get_fixture_path("server.js")) };
    struct series lost[SIDE_COUNT], restarted[SIDE_COUNT];
    FOR_EACH_ROUND (round) {
        for (int side = 0; side < SIDE_COUNT; side++) {
            pid_t worker = wait_for_responding_pid(&servers[side]);
            struct traffic *traffic = start_load(&servers[side], (struct load_options){});
            traffic_wait(traffic, 300);
            assert_int_equal(run_server_command(&servers[side], side == PEER ? "update" : "upgrade").status,
                             0);
            traffic_wait(traffic, 300);
            record_sample(&lost[side], round, (double)traffic_finish(traffic).lost_count);
            record_sample(&restarted[side], round, !is_process_alive(worker));
        }
    }
    report_row((struct row){ "L7", "Lost to an upgrade of the supervisor", "PM2", &lost[PEER], &lost[DROVER],
                             WORST_AT_MOST, 0 });
    report_row((struct row){ "L7", "It restarts the workers (1 is yes)", "PM2", &restarted[PEER],
                             &restarted[DROVER], WORST_AT_MOST, 0 });
}
