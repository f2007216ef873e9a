/* The G rows: each workload beside one a tenth of its size, or large inputs beside a peer. */
#include "tests/bench/bench.h"

enum { SMALL, LARGE, SIZE_COUNT };

/* The largest accepted ratio for ten times the work, with a margin for noise. */
constexpr double MAX_SCALING_RATIO = 12;

static double measure_command_ms(const struct server *server, const char *arguments)
{
    double start_time = get_time_us();
    struct command_result result = run_server_command(server, "%s", arguments);
    if (result.status != 0)
        FAIL("%s: %s", arguments, result.err);
    return (get_time_us() - start_time) / 1000;
}

static void compare_sizes(const char *id, const char *const files[SIZE_COUNT], const char *small_name,
                          const char *large_name)
{
    static const char *const steps[] = { "status", "metrics", "reload all", "upgrade", "stop all" };
    struct series start[SIZE_COUNT], size[SIZE_COUNT], time[countof(steps)][SIZE_COUNT];
    for (int round = 0; round < ROUND_COUNT; round++) {
        for (int i = 0; i < SIZE_COUNT; i++) {
            struct server server = start_drover_daemon();
            record_sample(&start[i], round, measure_command_ms(&server, format_text("start %s", files[i])));
            record_sample(&size[i], round, get_rss_mb(get_event_loop_pid(&server)));
            for (size_t step = 0; step < countof(steps); step++)
                record_sample(&time[step][i], round, measure_command_ms(&server, steps[step]));
            stop_server(&server);
        }
    }
    report_row((struct row){ id, format_text("%s: the primary's RSS, MB", large_name), small_name,
                             &size[SMALL], &size[LARGE], RATIO_AT_MOST, MAX_SCALING_RATIO });
    report_row((struct row){ id, "`start`, ms", small_name, &start[SMALL], &start[LARGE], RATIO_AT_MOST,
                             MAX_SCALING_RATIO });
    for (size_t step = 0; step < countof(steps); step++)
        report_row((struct row){ id, format_text("`%s`, ms", steps[step]), small_name, &time[step][SMALL],
                                 &time[step][LARGE], RATIO_AT_MOST, MAX_SCALING_RATIO });
}

static const char *write_apps(const char *name, int apps, int workers)
{
    AUTO_BUFFER struct buffer text = {};
    for (int app = 0, port = reserve_ports(apps); app < apps; app++)
        buffer_printf(&text,
                      "[app web%d]\ncommand = %s\nworkers = %d\nlisten = 127.0.0.1:%d\nprobation = 0\n", app,
                      get_build_path("drover-demo"), workers, port + app);
    return write_file(name, "%s", buffer_get_text(&text));
}

void G1_many_workers(void **)
{
    compare_sizes("G1", (const char *[]){ write_apps("small.ini", 1, 100), write_apps("large.ini", 1, 1000) },
                  "100 workers:", "1,000 workers");
    struct series stop[SIZE_COUNT];
    for (int round = 0; round < ROUND_COUNT; round++) {
        record_sample(&stop[SMALL], round, measure_bare_stop_ms(100));
        record_sample(&stop[LARGE], round, measure_bare_stop_ms(1000));
    }
    report_row((struct row){ "G1", "Stopping as many with no supervisor, ms", "100 workers:", &stop[SMALL],
                             &stop[LARGE], NO_TARGET });
}

void G2_many_apps(void **)
{
    compare_sizes("G2", (const char *[]){ write_apps("small.ini", 20, 1), write_apps("large.ini", 200, 1) },
                  "20 apps:", "200 apps");
}

static void compare_with_pm2(const char *id, const char *measure, const struct server servers[2],
                             const char *options)
{
    struct series rate[2];
    measure_request_rates(servers, 2, "/", options, rate);
    report_row((struct row){ id, measure, "PM2", &rate[0], &rate[1], NO_TARGET });
}

void G3_large_bodies(void **)
{
    write_file(
        "app.js",
        "const body = Buffer.alloc(1 << 20);\n"
        "require('http').createServer((request, response) => request.resume().on('end', () =>\n"
        "  response.end(request.method === 'GET' ? body : 'ok'))).listen(process.env.PORT, '127.0.0.1');\n");
    write_file("upload.lua", "wrk.method = 'POST'\nwrk.body = string.rep('x', 1048576)\n");
    const struct server servers[] = { start_pm2(2, "app.js", ""), start_drover(2, "app.js") };
    compare_with_pm2("G3", "Node, 1 MB responses a second", servers, "");
    compare_with_pm2("G3", "Node, 1 MB uploads a second", servers, "-s upload.lua");
}

void G4_tls(void **)
{
    run_shell_ok("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost "
                 "-keyout key -out cert");
    write_file("app.js",
               "const read = require('fs').readFileSync;\n"
               "require('https').createServer({ key: read('key'), cert: read('cert') }, (_, response) =>\n"
               "  response.end('ok')).listen(process.env.PORT, '127.0.0.1');\n");
    struct server servers[] = { start_pm2_daemon(), start_drover(2, "app.js") };
    assert_int_equal(run_server_command(&servers[0], "start app.js -i 2").status, 0);
    WAIT_UNTIL(run_shell("curl -sk https://127.0.0.1:%d/", servers[0].port).status == 0);
    struct series rate[2];
    FOR_EACH_ROUND (round)
        FOR_EACH_SERVER (i, round, 2)
            record_sample(
                &rate[i], round,
                run_wrk_at(format_text("https://127.0.0.1:%d/", servers[i].port), "-H 'Connection: close'")
                    .per_second);
    report_row(
        (struct row){ "G4", "Node, new TLS connections a second", "PM2", &rate[0], &rate[1], NO_TARGET });
}

void G5_many_series(void **)
{
    run_shell_ok("ln -s %s node_modules", get_build_path("peers/node_modules"));
    write_file("app.js",
               "const hits = new (require('prom-client').Counter)({ name: 'hits_total', help: 'Hits.', "
               "labelNames: ['key'] });\n"
               "for (let key = 0; key < process.env.SERIES; key++) hits.inc({ key });\nrequire('%s');\n",
               get_fixture_path("server.js"));
    int admin = reserve_ports(SIZE_COUNT);
    const struct server servers[] = {
        start_drover(2, format_text("app.js --env SERIES=10000 --admin 127.0.0.1:%d", admin + SMALL)),
        start_drover(2, format_text("app.js --env SERIES=100000 --admin 127.0.0.1:%d", admin + LARGE))
    };
    struct series time[SIZE_COUNT], scrape[SIZE_COUNT], size[SIZE_COUNT];
    WAIT_UNTIL(strstr(run_server_command(&servers[LARGE], "metrics").out, "key=\"99999\""));
    FOR_EACH_ROUND (round) {
        for (int i = 0; i < SIZE_COUNT; i++) {
            sleep_ms(1000);
            record_sample(&time[i], round, measure_command_ms(&servers[i], "metrics > /dev/null"));
            sleep_ms(1000);
            record_sample(
                &scrape[i], round,
                measure_command_ms(&(struct server){ .cli = "curl" },
                                   format_text("-sf -o /dev/null 127.0.0.1:%d/metrics", admin + i)));
            record_sample(&size[i], round, get_rss_mb(get_event_loop_pid(&servers[i])));
        }
    }
    report_row((struct row){ "G5", "100,000 series from each of 2 workers: `metrics`, ms",
                             "10,000:", &time[SMALL], &time[LARGE], RATIO_AT_MOST, MAX_SCALING_RATIO });
    report_row((struct row){ "G5", "`/metrics`, ms", "10,000:", &scrape[SMALL], &scrape[LARGE], RATIO_AT_MOST,
                             MAX_SCALING_RATIO });
    report_row((struct row){ "G5", "The primary's RSS, MB", "10,000:", &size[SMALL], &size[LARGE],
                             RATIO_AT_MOST, MAX_SCALING_RATIO });
}

void G6_large_logs(void **)
{
    struct server server = start_drover_daemon();
    const char *const names[] = { "small", "large" }, *const sizes[] = { "5M", "5G" };
    struct series time[SIZE_COUNT];
    for (int i = 0; i < SIZE_COUNT; i++) {
        run_shell_ok("truncate -s %s %s.log && seq 100000 >> %s.log", sizes[i], names[i], names[i]);
        measure_command_ms(
            &server, format_text("start 'sleep 600' --name %s -o %s.log --log-max-size 0 --min-uptime 0",
                                 names[i], names[i]));
    }
    FOR_EACH_ROUND (round)
        for (int i = 0; i < SIZE_COUNT; i++)
            record_sample(
                &time[i], round,
                measure_command_ms(&server, format_text("logs %s --lines 1000 --nostream", names[i])));
    report_row((struct row){ "G6", "`logs --lines 1000` on a 5 GB file, ms", "5 MB:", &time[SMALL],
                             &time[LARGE], RATIO_AT_MOST, 2 });

    run_shell_ok(
        "for size in 100 1048576; do yes $(head -c 100 /dev/zero | tr '\\0' x) | tr -d '\\n' | head -c "
        "100M | fold -w $size > lines$size; done");
    FOR_EACH_ROUND (round)
        for (int i = 0; i < SIZE_COUNT; i++)
            record_sample(&time[i], round,
                          measure_command_ms(&(struct server){ .cli = "drover" },
                                             format_text("run 'cat lines%d' --no-autorestart > /dev/null",
                                                         i == SMALL ? 100 : 1048576)));
    report_row((struct row){ "G6", "100 MB of logs in lines of 1 MB, ms", "lines of 100 bytes:", &time[SMALL],
                             &time[LARGE], RATIO_AT_MOST, 2 });
}

void G7_large_config(void **)
{
    const struct server cli = { .cli = "drover" };
    struct series time[SIZE_COUNT];
    for (int i = 0, apps = 200; i < SIZE_COUNT; i++, apps *= 10)
        run_shell_ok("for app in $(seq %d); do printf '[app a%%d]\\ncommand = sleep 600\\n' $app; printf "
                     "'env.V%%d = x\\n' $(seq 20); done > %d.ini",
                     apps, i);
    FOR_EACH_ROUND (round)
        for (int i = 0; i < SIZE_COUNT; i++)
            record_sample(&time[i], round, measure_command_ms(&cli, format_text("check %d.ini", i)));
    report_row((struct row){ "G7", "`check` of 2,000 apps with 20 variables each, ms",
                             "200 apps:", &time[SMALL], &time[LARGE], RATIO_AT_MOST, MAX_SCALING_RATIO });
}

static double measure_median_probe_ms(int port)
{
    double times[101];
    for (size_t i = 0; i < countof(times); i++) {
        double start_time = get_time_us();
        assert_int_equal(http_get(port, "/livez").status, 200);
        times[i] = (get_time_us() - start_time) / 1000;
    }
    return compute_median(times, countof(times));
}

void G9_idle_clients(void **)
{
    enum { UNLOADED, LOADED, CLIENTS = 1000 };
    struct series status[2], probe[2];
    int admin = reserve_ports(2);
    const struct server servers[] = {
        start_drover(2,
                     format_text("%s --admin 127.0.0.1:%d", get_build_path("drover-demo"), admin + UNLOADED)),
        start_drover(2,
                     format_text("%s --admin 127.0.0.1:%d", get_build_path("drover-demo"), admin + LOADED)),
    };
    FOR_EACH_ROUND (round) {
        for (int i = 0; i < CLIENTS; i++) {
            http_send(http_connect(admin + LOADED), "%s", i % 2 ? "GET /metrics HT" : "");
            http_send(http_connect_at(format_text("%s/control.sock", servers[LOADED].home), nullptr), "%s",
                      i % 2 ? "{" : "");
        }
        FOR_EACH_SERVER (i, round, 2) {
            record_sample(&probe[i], round, measure_median_probe_ms(admin + i));
            record_sample(
                &status[i], round,
                measure_median_runtime_ms(101, format_text("DROVER_HOME=%s", servers[i].home),
                                          (char *[]){ (char *)get_build_path("drover"), "status", nullptr }));
        }
    }
    report_row((struct row){ "G9", "After 1,000 idle or slow clients on each socket: `status`, ms",
                             "none:", &status[UNLOADED], &status[LOADED], RATIO_AT_MOST, 2 });
    report_row(
        (struct row){ "G9", "`/livez`, ms", "none:", &probe[UNLOADED], &probe[LOADED], RATIO_AT_MOST, 2 });
}
