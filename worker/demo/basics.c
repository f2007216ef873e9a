/* Routes that respond immediately, after a timer, or after blocking the loop. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <uv.h>

#include "worker/demo/demo.h"

long demo_get_number(const struct drover_request *request, const char *name, long fallback, long limit)
{
    char text[24];
    if (drover_parameter(request, name, text, sizeof text) < 0)
        return fallback;
    long number = strtol(text, nullptr, 10);
    return number < 0 ? 0 : number > limit ? limit : number;
}

void demo_respond_with_pid(struct drover_request *request, int status)
{
    static char line[16];
    static int length;
    if (length == 0)
        length = snprintf(line, sizeof line, "%d\n", getpid());
    drover_respond(request, status, line, length);
}

void demo_respond_printf(struct drover_request *request, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        drover_fail(request, 503);
        return;
    }
    drover_add_header(request, "Content-Type", "text/plain");
    drover_respond(request, 200, text, length);
    free(text);
}

/* Not inlined, so that a backtrace names it. */
__attribute__((noinline)) void build_monthly_report(double ms)
{
    for (uint64_t end = uv_hrtime() + (uint64_t)(ms * 1e6); uv_hrtime() < end;)
        continue;
}

void handle_root(struct drover_request *request, void *)
{
    demo_respond_with_pid(request, 200);
}

void demo_free_handle(uv_handle_t *handle)
{
    free(handle);
}

static void on_slow_timer(uv_timer_t *timer)
{
    demo_respond_with_pid(timer->data, 200);
    uv_close((uv_handle_t *)timer, demo_free_handle);
}

void handle_slow(struct drover_request *request, void *)
{
    uv_timer_t *timer = malloc(sizeof *timer);
    if (!timer) {
        drover_fail(request, 503);
        return;
    }
    uv_timer_init(drover_loop(), timer);
    timer->data = request;
    uv_timer_start(timer, on_slow_timer, demo_get_number(request, "ms", 0, DEMO_MAX_MS), 0);
}

void handle_block(struct drover_request *request, void *context)
{
    build_monthly_report(demo_get_number(request, "ms", 0, DEMO_MAX_MS));
    handle_root(request, context);
}

void handle_log(struct drover_request *request, void *context)
{
    const char *query = drover_query(request);
    printf("GET /log%s%s from %d\n", *query ? "?" : "", query, getpid());
    fflush(stdout);
    handle_root(request, context);
}

void handle_status(struct drover_request *request, void *)
{
    demo_respond_with_pid(request, demo_get_number(request, "code", 200, 999));
}

void handle_echo(struct drover_request *request, void *)
{
    size_t size;
    const char *body = drover_body(request, &size);
    drover_add_header(request, "Content-Type", "application/octet-stream");
    drover_respond(request, 200, body, size);
}
