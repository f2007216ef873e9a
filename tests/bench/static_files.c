/* `drover serve` beside nginx and `pm2 serve`. */
#include "tests/bench/bench.h"

enum { NGINX, DROVER, PM2, WORKER_COUNT = 2 };

/* Starts nginx and drover on one directory, whose only file has `file_size` bytes. */
static void start_file_servers(struct measured_server *servers, size_t file_size)
{
    struct server nginx = start_nginx(WORKER_COUNT);
    create_nginx_file(&nginx, file_size);
    setenv("PM2_SERVE_PATH", nginx.home, true);
    setenv("PM2_SERVE_HOST", "127.0.0.1", true);
    int port = reserve_port();
    servers[NGINX] = wrap_server(nginx);
    servers[DROVER] =
        wrap_server(start_drover(WORKER_COUNT, format_text("'drover-serve %s %d'", nginx.home, port)));
    servers[DROVER].port = port;
}

static void report_nginx_rows(const char *size_name, const struct measured_server *servers)
{
    report_row((struct row){ "S17", format_text("`drover serve`, %s files a second", size_name), "nginx",
                             &servers[NGINX].rate, &servers[DROVER].rate, RATIO_AT_LEAST, 0.9 });
    report_row((struct row){ "S17", "Its µs of CPU for each", "nginx", &servers[NGINX].cost,
                             &servers[DROVER].cost, RATIO_AT_MOST, 1.1 });
}

static void compare_with_nginx(const char *size_name, size_t file_size)
{
    struct measured_server servers[2];
    start_file_servers(servers, file_size);
    measure_servers(servers, countof(servers), "/file", "");
    report_nginx_rows(size_name, servers);
}

void S17_serve_4_kb(void **)
{
    struct measured_server servers[3];
    start_file_servers(servers, 4 << 10);
    struct server pm2 = start_pm2_daemon();
    assert_int_equal(
        run_server_command(&pm2, "serve \"$PM2_SERVE_PATH\" %d -i %d", pm2.port, WORKER_COUNT).status, 0);
    WAIT_UNTIL(http_get(pm2.port, "/file").status == 200);
    servers[PM2] = wrap_server(pm2);
    measure_servers(servers, countof(servers), "/file", "");
    report_row((struct row){ "S17", "`drover serve`, 4 KB files a second", "PM2", &servers[PM2].rate,
                             &servers[DROVER].rate, RATIO_AT_LEAST, 5 });
    report_nginx_rows("4 KB", servers);
}

void S17_serve_70_kb(void **)
{
    compare_with_nginx("70 KB", 70'000);
}

void S17_serve_1_mb(void **)
{
    compare_with_nginx("1 MB", 1 << 20);
}
