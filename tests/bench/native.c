/* drover-demo beside nginx. A bare epoll loop and wrk's own CPU use show the upper limit for any server. */
#include "tests/bench/bench.h"

enum { NGINX, DROVER, BARE, SERVER_COUNT, WORKERS = 2 };

struct measured_server wrap_server(struct server server)
{
    return (struct measured_server){ server.port, { server.primary } };
}

static struct measured_server start_demo(void)
{
    return wrap_server(start_drover(WORKERS, get_build_path("drover-demo")));
}

static struct measured_server start_bare_loop(void)
{
    struct measured_server bare = { reserve_port() };
    for (int i = 0; i < WORKERS; i++) {
        bare.root_pids[i] = start_background("env PORT=%d %s", bare.port, get_fixture_path("bare_loop"));
        WAIT_UNTIL(http_get(bare.port, "/").pid == bare.root_pids[i]);
    }
    return bare;
}

static double get_server_cpu_us(const struct measured_server *server)
{
    double total = 0;
    for (int i = 0; i < WORKERS && server->root_pids[i]; i++)
        total += get_cpu_us_with_children(server->root_pids[i]);
    return total;
}

void measure_servers(struct measured_server *servers, int count, const char *path, const char *options)
{
    FOR_EACH_ROUND (round) {
        struct server endpoints[MAX_INTERLEAVED_SERVERS];
        struct throughput results[MAX_INTERLEAVED_SERVERS];
        double initial_cpu_us[MAX_INTERLEAVED_SERVERS];
        for (int i = 0; i < count; i++) {
            endpoints[i] = (struct server){ servers[i].port };
            initial_cpu_us[i] = get_server_cpu_us(&servers[i]);
        }
        run_wrk_interleaved(endpoints, count, path, options, results);
        for (int i = 0; i < count; i++) {
            record_sample(&servers[i].rate, round, results[i].per_second);
            record_sample(&servers[i].cost, round,
                          (get_server_cpu_us(&servers[i]) - initial_cpu_us[i]) / results[i].request_count);
            record_sample(&servers[i].wrk_share, round, results[i].client_cpu_percent);
        }
    }
}

void S4_native_kept_alive(void **)
{
    struct measured_server servers[SERVER_COUNT] = { wrap_server(start_nginx(WORKERS)), start_demo(),
                                                     start_bare_loop() };
    const struct measured_server *nginx = &servers[NGINX], *drover = &servers[DROVER], *bare = &servers[BARE];
    measure_servers(servers, SERVER_COUNT, "/", "");
    const char *rate = "`drover-demo`, keep-alive requests a second", *cost = "Its µs of CPU per request",
               *share = "wrk's own CPU meanwhile, % of a core";
    report_row((struct row){ "S4", rate, "nginx", &nginx->rate, &drover->rate, NO_TARGET });
    report_row(
        (struct row){ "S4", rate, "bare epoll loop", &bare->rate, &drover->rate, RATIO_AT_LEAST, 0.97 });
    report_row((struct row){ "S4", cost, "nginx", &nginx->cost, &drover->cost, RATIO_AT_MOST, 1 });
    report_row((struct row){ "S4", cost, "bare epoll loop", &bare->cost, &drover->cost, NO_TARGET });
    report_row((struct row){ "S4", share, "nginx", &nginx->wrk_share, &drover->wrk_share, NO_TARGET });
    report_row(
        (struct row){ "S4", share, "bare epoll loop", &bare->wrk_share, &drover->wrk_share, NO_TARGET });
}

void S5_native_pipelined(void **)
{
    struct measured_server servers[] = { wrap_server(start_nginx(WORKERS)), start_demo() };
    write_file("pipeline.lua", "init = function() batch = string.rep(wrk.format(), 16) end\n"
                               "request = function() return batch end\n");
    measure_servers(servers, 2, "/", "-s pipeline.lua");
    report_row((struct row){ "S5", "`drover-demo`, requests a second, 16 pipelined", "nginx",
                             &servers[NGINX].rate, &servers[DROVER].rate, RATIO_AT_LEAST, 6 });
}

static void report_large_body_rows(const char *measure, const struct measured_server servers[2])
{
    report_row(
        (struct row){ "G8", measure, "nginx", &servers[NGINX].rate, &servers[DROVER].rate, NO_TARGET });
    report_row((struct row){ "G8", "Its µs of CPU for each", "nginx", &servers[NGINX].cost,
                             &servers[DROVER].cost, NO_TARGET });
}

void G8_native_large_bodies(void **)
{
    struct server nginx = start_nginx(WORKERS);
    setenv("DEMO_FILE", create_nginx_file(&nginx, 1 << 20), true);
    struct measured_server servers[] = { wrap_server(nginx), start_demo() };
    measure_servers(servers, 2, "/file", "");
    report_large_body_rows("`drover-demo`, 1 MB files a second", servers);
    write_file("upload.lua", "wrk.method = 'POST'\nwrk.body = string.rep('x', 1048576)\n");
    measure_servers(servers, 2, "/upload", "-s upload.lua");
    report_large_body_rows("`drover-demo`, 1 MB uploads a second", servers);
}
