/* The route table and entry point of drover-demo. */
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "worker/demo/demo.h"

static const struct route {
    const char *path;
    drover_handler *handler;
} routes[] = {
    { "/", handle_root },         { "/slow", handle_slow },           { "/block", handle_block },
    { "/log", handle_log },       { "/status", handle_status },       { "/echo", handle_echo },
    { "/sliced", handle_sliced }, { "/offload", handle_offload },     { "/hash", handle_hash },
    { "/file", handle_file },     { "/rows", handle_rows },           { "/events", handle_events },
    { "/upload", handle_upload }, { "/broadcast", handle_broadcast }, { "/heard", handle_last_broadcast },
    { "/ticks", handle_ticks },   { "/order", handle_order },
};

/* An unknown path is handled like /. */
static void route_request(struct drover_request *request, void *context)
{
    const struct route *found = routes;
    for (size_t i = 0; i < sizeof routes / sizeof *routes; i++) {
        if (strcmp(routes[i].path, drover_path(request)) == 0) {
            found = &routes[i];
            break;
        }
    }
    found->handler(request, context);
}

static void handle_head(struct drover_request *request, void *context)
{
    if (strcmp(drover_path(request), "/upload") == 0)
        handle_upload(request, context);
}

static long get_env_number(const char *name, long fallback)
{
    const char *text = getenv(name);
    long number = text ? strtol(text, nullptr, 10) : 0;
    return number > 0 ? number : fallback;
}

static void on_boot_timer(uv_timer_t *timer)
{
    if (drover_listen_default(timer->data, "127.0.0.1:8080") == 0)
        drover_ready();
}

int main(void)
{
    static uv_timer_t boot_timer;
    struct drover_server *server = drover_http_server(route_request, nullptr);
    if (!server)
        return EXIT_FAILURE;
    drover_on_head(server, handle_head);
    drover_offload_limits(get_env_number("UV_THREADPOOL_SIZE", 7), get_env_number("JOB_QUEUE", 20));
    cluster_start();

    /* BOOT_MS delays listening, as loading a large app would. */
    drover_defer_ready();
    uv_timer_init(drover_loop(), &boot_timer);
    boot_timer.data = server;
    uv_timer_start(&boot_timer, on_boot_timer, get_env_number("BOOT_MS", 0), 0);
    return drover_run();
}
