/* Features that involve the other workers: broadcasts, periodic tasks and metrics. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "worker/demo/demo.h"

constexpr uint64_t TICK_INTERVAL_MS = 1000;

static char last_broadcast[256];
static long tick_count, single_worker_tick_count;

static void on_broadcast(const char *bytes, size_t size, void *)
{
    snprintf(last_broadcast, sizeof last_broadcast, "%.*s", bytes ? (int)size : 0, bytes ? bytes : "");
}

void handle_broadcast(struct drover_request *request, void *)
{
    char text[sizeof last_broadcast];
    if (drover_parameter(request, "text", text, sizeof text) < 0)
        drover_fail(request, 400);
    else
        demo_respond_with_pid(request, drover_broadcast("news", text, strlen(text)) < 0 ? 503 : 200);
}

void handle_last_broadcast(struct drover_request *request, void *)
{
    demo_respond_printf(request, "%d heard: %s\n", getpid(), last_broadcast);
}

static void on_tick(struct drover_task *task, void *count)
{
    ++*(long *)count;
    drover_task_done(task);
}

void handle_ticks(struct drover_request *request, void *)
{
    demo_respond_printf(request, "%d ticked %ld times, and %ld times for all workers\n", getpid(), tick_count,
                        single_worker_tick_count);
}

void handle_order(struct drover_request *request, void *)
{
    static const double bounds[] = { 10, 100, 1000 };
    long euros = demo_get_number(request, "euros", 0, 1000000);
    struct drover_metric *orders = drover_counter("demo_orders_total", "Orders taken.");
    drover_add(drover_label(orders, "size", euros < 100 ? "small" : "large"), 1);
    drover_set(drover_gauge("demo_last_order_euros", "The latest order of each worker."), euros);
    drover_observe(drover_histogram("demo_order_euros", "Order values.", bounds, 3), euros);
    demo_respond_with_pid(request, 200);
}

void cluster_start(void)
{
    drover_subscribe("news", on_broadcast, nullptr);
    drover_every(TICK_INTERVAL_MS, DROVER_EVERY_WORKER, on_tick, &tick_count);
    drover_every(TICK_INTERVAL_MS, DROVER_ONE_WORKER, on_tick, &single_worker_tick_count);
}
